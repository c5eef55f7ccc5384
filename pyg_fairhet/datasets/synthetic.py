"""Synthetic graphs at any size: those of the EDITS paper (sections 2, 5.1 and A.5), and one
with adjustable homophily.

The paper's edge probabilities are for 1,000 nodes. They are scaled to keep its mean degrees.
"""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np
import torch
from torch_geometric.data import Data, InMemoryDataset

from pyg_fairhet.core.checks import check_count, check_range
from pyg_fairhet.core.edges import both_ways
from pyg_fairhet.core.splits import random_split
from pyg_fairhet.datasets.base import SplitName, check_split

# Two sets of nodes, and the chance of an edge between them in a graph of 1,000.
_Block = tuple[np.ndarray, np.ndarray, float]


def biased_attributes(num_nodes: int = 1000, *, label_bias: float = 0.0, seed: int = 0) -> Data:
    """Two groups whose first two features have means -1.5 and 1.5, linked at random.

    Eight more features are uniform on [0, 1]. The half of the nodes with the highest noisy sum
    of the first two of those has label 1. The masks split each class 50/25/25.

    Args:
        num_nodes: The number of nodes.
        label_bias: How many standard deviations the last group's label score lies above the
            first's. It is 0 in the paper, where a model gains nothing by being unfair.
        seed: Fixes the graph and its masks.

    Example:
        >>> data = biased_attributes(200)
        >>> data.x.shape, data.sens.bincount().tolist()
        (torch.Size([200, 10]), [100, 100])
    """
    rng, sens = _start(num_nodes, 2, seed)
    biased = rng.normal(3 * sens[:, None] - 1.5, 1, (num_nodes, 2))
    x = np.hstack([biased, rng.random((num_nodes, 8))])
    nodes = np.arange(num_nodes)
    return _finish(x, sens, [(nodes, nodes, 2e-3)], label_bias, rng)


def biased_structure(num_nodes: int = 1000, *, label_bias: float = 0.0, seed: int = 0) -> Data:
    """Two groups with identically distributed features, which propagation pulls apart.

    The half of group 1 with the highest sum of the first two features forms one dense community,
    the half of group 0 with the lowest forms another, and the rest form a looser third. The
    other features, the labels and the arguments are as in :func:`biased_attributes`.
    """
    rng, sens = _start(num_nodes, 2, seed)
    x = np.hstack([rng.normal(size=(num_nodes, 2)), rng.random((num_nodes, 8))])
    order, size = x[:, :2].sum(1).argsort(), num_nodes // 4
    low, high = order[sens[order] == 0][:size], order[sens[order] == 1][-size:]
    rest = np.setdiff1d(order, np.concatenate([low, high]))
    blocks = [(low, low, 5e-2), (high, high, 5e-2), (rest, rest, 1e-2)]
    return _finish(x, sens, [*blocks, (low, rest, 2e-4), (high, rest, 2e-4)], label_bias, rng)


def three_groups(num_nodes: int = 1000, *, label_bias: float = 0.0, seed: int = 0) -> Data:
    """Three groups that each form a community, and differ in their first two features.

    Those have means -1, 0 and 1. Eight more are standard normal, and the last column is the
    group itself. The labels and the arguments are as in :func:`biased_attributes`.
    """
    rng, sens = _start(num_nodes, 3, seed)
    x = np.column_stack([rng.normal(size=(num_nodes, 10)), sens])
    x[:, :2] += sens[:, None] - 1
    members = [np.flatnonzero(sens == group) for group in range(3)]
    blocks = [(a, a, 5e-2) for a in members] + [(a, b, 2e-4) for a, b in combinations(members, 2)]
    return _finish(x, sens, blocks, label_bias, rng)


def homophily_graph(
    num_nodes: int = 1000,
    *,
    homophily: float = 0.5,
    num_classes: int = 5,
    num_features: int = 32,
    degree: float = 10.0,
    signal: float = 2.0,
    seed: int = 0,
) -> Data:
    """Classes of equal size, where a chosen share of the edges stays within a class.

    The other edges lead to any other class alike. The masks split each class 40/20/40.

    Args:
        num_nodes: The number of nodes.
        homophily: The share of edges within a class. ``1 / num_classes`` is chance.
        num_classes: The number of classes.
        num_features: The number of features, which are normal with unit variance.
        degree: The mean degree, before the few repeated edges are merged.
        signal: How far each class's mean lies from the origin, in a random direction.
        seed: Fixes the graph and its masks.

    Example:
        >>> data = homophily_graph(100, homophily=0.0)
        >>> bool((data.y[data.edge_index[0]] == data.y[data.edge_index[1]]).any())
        False
    """
    check_count(num_classes, "num_classes", 2)
    check_count(num_features, "num_features", 1)
    rng, y = _start(num_nodes, num_classes, seed)
    check_range(homophily, "homophily", 0, 1)
    check_range(degree, "degree", 0, num_nodes)
    check_range(signal, "signal", 0, 1e6)
    means = rng.normal(size=(num_classes, num_features))
    means *= signal / np.linalg.norm(means, axis=1, keepdims=True)
    x = rng.standard_normal((num_nodes, num_features), np.float32) + means.astype(np.float32)[y]

    # Nodes are drawn by their place within a class; an offset of at least 1 rules out loops.
    members, sizes = y.argsort(kind="stable"), np.bincount(y)
    starts, count = sizes.cumsum() - sizes, round(num_nodes * degree / 2)
    first = rng.integers(num_classes, size=count)
    shift = np.where(np.arange(count) < homophily * count, 0, rng.integers(1, num_classes, count))
    second = (first + shift) % num_classes
    place = rng.integers(sizes[first])
    other = (place + rng.integers(1, sizes[second])) % sizes[second]
    pairs = members[np.stack([starts[first] + place, starts[second] + other])]

    data = Data(torch.from_numpy(x), both_ways(pairs), y=torch.from_numpy(y))
    return data.update(random_split(data.y, 0.4, 0.2, seed=seed).as_dict())


class Synthetic(InMemoryDataset):
    """A generated graph as a dataset. Nothing is downloaded or stored.

    Args:
        generate: A function such as :func:`homophily_graph`.
        root: Not used, like ``force_reload``.
        transform: Applied at every access.
        pre_transform: Applied once.
        **settings: Passed to ``generate``, like ``seed``.
    """

    def __init__(
        self,
        generate: Callable[..., Data],
        root: object = None,
        transform: Callable | None = None,
        pre_transform: Callable | None = None,
        force_reload: bool = False,
        *,
        seed: int = 0,
        split: SplitName = "random",
        **settings: float,
    ) -> None:
        check_split(split, ("random",), "A generated graph")
        super().__init__(None, transform, pre_transform)
        data = generate(seed=seed, **settings)
        self.data, self.slices = self.collate([pre_transform(data) if pre_transform else data])


def _start(num_nodes: int, num_groups: int, seed: int) -> tuple[np.random.Generator, np.ndarray]:
    check_count(num_nodes, "num_nodes", 2 * num_groups)
    check_count(seed, "seed")
    rng = np.random.default_rng(seed)
    return rng, rng.permutation(num_nodes) % num_groups


def _finish(
    x: np.ndarray,
    sens: np.ndarray,
    blocks: list[_Block],
    label_bias: float,
    rng: np.random.Generator,
) -> Data:
    check_range(label_bias, "label_bias", -math.inf, math.inf)
    num_nodes, ends = len(x), []
    for a, b, chance in blocks:
        pairs = len(a) * len(b) / (2 if a is b else 1)
        count = rng.poisson(pairs * chance * 1000 / num_nodes)
        ends.append(np.stack([rng.choice(a, count), rng.choice(b, count)]))

    signal = x[:, 2] + x[:, 3]
    score = signal / signal.std() + rng.normal(0, 0.5, num_nodes) + label_bias * sens / sens.max()
    data = Data(
        x=torch.from_numpy(x).float(),
        edge_index=both_ways(np.concatenate(ends, 1)),
        y=torch.from_numpy(score > np.median(score)).long(),
        sens=torch.from_numpy(sens),
    )
    return data.update(random_split(data.y, seed=int(rng.integers(2**63))).as_dict())
