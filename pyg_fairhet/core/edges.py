"""Pairs of nodes: as one number each, to sort and look up, and as an undirected graph."""

import numpy as np
import torch
from torch import Tensor


def edge_keys(row: Tensor, col: Tensor, num_nodes: int) -> Tensor:
    """One number for each ordered pair of nodes, ``row * num_nodes + col``."""
    return col.long().add(row, alpha=num_nodes)


def pair_keys(a: Tensor, b: Tensor, num_nodes: int) -> Tensor:
    """One number for each unordered pair of nodes: its :func:`edge_keys`, lower node first."""
    return torch.maximum(a, b).long().add_(torch.minimum(a, b), alpha=num_nodes)


def pair_nodes(keys: Tensor, num_nodes: int) -> Tensor:
    """The pairs behind ``keys``, of shape ``[2, pairs]``."""
    pairs = keys.new_empty(2, len(keys))
    torch.div(keys, num_nodes, rounding_mode="trunc", out=pairs[0])
    torch.sub(keys, pairs[0], alpha=num_nodes, out=pairs[1])
    return pairs


def contains(sorted_keys: Tensor, keys: Tensor) -> Tensor:
    """Which of ``keys`` are among ``sorted_keys``."""
    if len(sorted_keys) == 0:
        return torch.zeros_like(keys, dtype=torch.bool)
    place = torch.searchsorted(sorted_keys, keys).clamp_(max=len(sorted_keys) - 1)
    return sorted_keys.index_select(0, place) == keys


def both_ways(pairs: np.ndarray) -> Tensor:
    """The ``edge_index`` with each pair once in each direction, sorted and without self-loops."""
    # NumPy sorts several times as fast as the torch sort behind `to_undirected`.
    keys = np.left_shift(pairs, 32, dtype=np.int64)
    keys |= pairs[::-1]
    keys[:, pairs[0] == pairs[1]] = -1
    keys = keys.ravel()
    keys.sort()
    new = keys >= 0
    new[1:] &= keys[1:] != keys[:-1]
    edge_index = np.empty((2, np.count_nonzero(new)), np.int64)
    keys = keys[new]
    np.right_shift(keys, 32, out=edge_index[0])
    np.bitwise_and(keys, 2**32 - 1, out=edge_index[1])
    return torch.from_numpy(edge_index)
