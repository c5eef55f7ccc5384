"""The paper's two measures of bias, as a fit reports them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_fairhet.core.groups import Groups
from pyg_fairhet.core.scaling import column_range
from pyg_fairhet.core.shard import Shard
from pyg_fairhet.core.wasserstein import wasserstein
from pyg_fairhet.edits.edges.adjacency import EditableGraph
from pyg_fairhet.edits.edges.propagation import Propagation, among_users
from pyg_fairhet.metrics.bias import (
    column_distances,
    mean_distance,
    sparse_structural_distances,
    sum_over_hops,
)

# Processes gather this many whole columns at a time.
GATHERED_COLUMNS = 16


@dataclass(frozen=True)
class Bias:
    """A graph's bias, as the functions in :mod:`pyg_fairhet.metrics` give it by default.

    Attributes:
        attribute: The attribute bias, averaged over pairs of groups.
        structural: The structural bias, averaged over pairs of groups.
        attribute_by_pair: Each pair's, in the order of ``itertools.combinations(groups, 2)``.
        structural_by_pair: Likewise.
    """

    attribute: float
    structural: float
    attribute_by_pair: tuple[float, ...]
    structural_by_pair: tuple[float, ...]

    @classmethod
    def of(cls, x: Tensor, graph: EditableGraph, groups: Groups) -> "Bias":
        """The mean distances over the columns of ``x`` that are in use."""
        attribute = distances(x, groups, graph.shard)
        structural = structural_distances(x, graph, groups)
        if not graph.shard.is_whole:
            x = graph.shard.concat(torch.stack(column_range(x)))
        first, second = (tuple(mean_distance(part, x).tolist()) for part in (attribute, structural))
        return cls(sum(first) / len(first), sum(second) / len(second), first, second)


UNMEASURED = Bias(math.nan, math.nan, (), ())


def structural_distances(x: Tensor, graph: EditableGraph, groups: Groups) -> Tensor:
    """Each column's structural bias on ``graph``, of shape ``[pairs, M]``."""
    if x.is_sparse and graph.num_nodes == len(x):
        found = sparse_structural_distances(x, graph.to_scipy(), groups)
        if found is not None:
            return found
    propagate = sum_over_hops(Propagation(among_users(graph, len(x))).__matmul__)
    return distances(x, groups, graph.shard, propagate)


def distances(
    x: Tensor, groups: Groups, shard: Shard, propagate: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """The :func:`column_distances` of all nodes, given the rows ``x`` of ``shard``.

    They are exact, since a sample's noise would outweigh the bias that a fit leaves. So the
    processes gather a few columns at a time, and share out the sorting.
    """
    if shard.is_whole:
        return column_distances(x, groups, propagate)
    found = []
    for part in x.split(GATHERED_COLUMNS, 1):
        norm = shard.sum(part.double().square().sum(0)).sqrt()
        part = (part / norm.where(norm > 0, 1)).to(x.dtype)
        columns = shard.whole(propagate(part) if propagate else part).split(1, 1)
        table = x.new_zeros(len(groups) * (len(groups) - 1) // 2, len(columns))
        for place in range(shard.rank, len(columns), len(shard.bounds) - 1):
            table[:, place] = wasserstein(columns[place], groups)[:, 0]
        found.append(shard.sum(table))
        del columns
    return torch.cat(found, 1)
