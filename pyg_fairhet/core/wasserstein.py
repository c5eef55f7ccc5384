"""The exact one-dimensional Wasserstein distance between groups, for all columns at once."""

from itertools import combinations

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pyg_fairhet.core.chunks import row_chunks
from pyg_fairhet.core.groups import Groups


def sort_rows(values: Tensor) -> Tensor:
    """Sort along the last dimension."""
    if values.is_cpu and not values.requires_grad:  # NumPy sorts about ten times as fast.
        return torch.from_numpy(np.sort(values.numpy()))
    return values.sort().values


def sorted_columns(values: Tensor, nodes: Tensor) -> Tensor:
    """The sorted values of ``nodes`` in each column, of shape ``[columns, nodes]``."""
    if values.requires_grad or not values.is_cpu:
        return sort_rows(values.index_select(0, nodes).T.contiguous())
    out = values.new_empty(values.size(1), len(nodes))
    for part, some in row_chunks(out.T, nodes):  # A transpose is quick only within the cache.
        part.copy_(values.index_select(0, some))
    out.numpy().sort()
    return out


def wasserstein(values: Tensor, groups: Groups) -> Tensor:
    r"""The Wasserstein-1 distance between each pair of groups, in each column of ``values``.

    It is the area between the quantile functions,
    :math:`\int_0^1 |F^{-1}(t) - G^{-1}(t)| \, dt`. Their steps depend only on the group sizes,
    so all columns share them, and only values need sorting. It is differentiable in ``values``.

    Returns:
        Distances of shape ``[pairs, columns]``, in the order of ``combinations(groups, 2)``.
    """
    samples = [sorted_columns(values, nodes) for nodes in groups.members()]
    return torch.stack([_between(a, b) for a, b in combinations(samples, 2)])


def sparse_wasserstein(matrix: csr_array, groups: Groups) -> Tensor:
    r""":func:`wasserstein` in single precision, in time that grows with the stored values alone.

    It is the area between the distribution functions, :math:`\int |F(v) - G(v)| \, dv`, which step
    at each stored value, and at 0 by the share of the zeros.
    """
    width, zero = matrix.shape[1], len(groups) + 1
    group = groups.index.numpy(force=True).astype(np.int8).repeat(np.diff(matrix.indptr))
    # Each column gets one more entry, of a group of its own, that stands for all its zeros.
    column, values, group = _sort_entries(
        np.concatenate([matrix.indices, np.arange(width)]),
        np.concatenate([matrix.data, np.zeros(width)], dtype=np.float32),
        np.concatenate([group, np.full(width, zero, np.int8)]),
    )
    starts, zeros = np.searchsorted(column, np.arange(width)), np.flatnonzero(group == zero)
    functions = []
    for g, size in enumerate(groups.sizes):
        steps = (group == g).astype(np.int32)
        steps[zeros] = size - np.add.reduceat(steps, starts)
        steps[starts[1:]] -= size  # Back to 0 for the next column.
        functions.append(steps.cumsum(dtype=np.int32).astype(np.float32) / size)
    # All functions end at 1, so the stretch from one column to the next adds nothing.
    lengths = np.diff(values, append=values[-1:])
    areas = [
        np.add.reduceat(np.abs(f - g) * lengths, starts) for f, g in combinations(functions, 2)
    ]
    return torch.from_numpy(np.stack(areas))


def _sort_entries(
    column: np.ndarray, values: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort by column and then by value. Packed in one integer, that is far faster."""
    keys = column << 37
    keys += np.left_shift(_flip_negative(values.view(np.int32)), 5, dtype=np.int64)
    keys += group
    keys.sort()
    values = _flip_negative((keys >> 5).astype(np.int32)).view(np.float32)
    return (keys + 2**36) >> 37, values, keys.astype(np.int8) & 31


def _flip_negative(bits: np.ndarray) -> np.ndarray:
    """The bits of floats as integers in the same order, and back again."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _between(a: Tensor, b: Tensor) -> Tensor:
    if a.size(1) < b.size(1):
        a, b = b, a
    n, m = a.size(1), b.size(1)
    # In units of 1 / (n m), value i of the larger sample covers [i m, (i + 1) m), so it meets
    # at most two values of the smaller one.
    total = a.new_zeros(len(a), dtype=torch.double)
    for part, start in row_chunks(a.T, torch.arange(n, device=a.device) * m):
        first = start // n
        overlap = ((first + 1) * n - start).clamp_(max=m)
        for index, width in ((first, overlap), ((first + 1).clamp_(max=m - 1), m - overlap)):
            gap = b.gather(1, index.expand(len(b), -1)).sub_(part.T).abs_()
            total += gap.mul_(width.to(a.dtype) / (n * m)).sum(1, dtype=torch.double)
    return total.to(a.dtype)
