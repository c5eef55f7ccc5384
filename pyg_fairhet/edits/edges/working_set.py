"""The entries of the adjacency matrix that the paper's algorithm is allowed to move."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_fairhet.core.edges import edge_keys, pair_keys, pair_nodes
from pyg_fairhet.core.operator import GraphOperator
from pyg_fairhet.edits.edges.adjacency import EditableGraph, Pairs
from pyg_fairhet.edits.edges.propagation import Factors, score_pairs

MAX_CANDIDATES = 2**26
# This many pairs are drawn for each candidate that is kept.
DRAWS = 8


class WorkingSet:
    """A symmetric matrix with a unit diagonal, and a weight for each of a set of pairs.

    Attributes:
        keys: The pairs, sorted: those of the graph, and the ``unlinked`` ones.
        linked: 1 for a pair of the graph, and 0 for another. The weights start there.
    """

    def __init__(self, graph: EditableGraph, unlinked: Tensor) -> None:
        size = graph.num_nodes
        self.keys, order = torch.cat([graph.keys, unlinked]).sort()
        self.linked = (order < len(graph.keys)).to(graph.degree.dtype)
        ones = torch.ones_like(self.linked)
        self.pairs = Pairs(GraphOperator.from_keys(self.keys, size, ones), ones, ones)
        low, high = pair_nodes(self.keys, size)
        entries, order = torch.cat([self.keys, edge_keys(high, low, size)]).sort()
        self._pair_of_entry = (order % max(len(self.keys), 1)).to(self.pairs.pattern.col.dtype)
        self._pattern = GraphOperator.from_keys(entries, size, ones)
        self.assign(self.linked)

    def assign(self, weights: Tensor) -> None:
        """Give each pair a new weight."""
        value = weights.index_select(0, self._pair_of_entry)
        self.weights = weights
        self._matrix = GraphOperator(self._pattern.rowptr, self._pattern.col, value)
        self.degree = self._matrix.degree().add_(1)

    def multiply(self, x: Tensor, transpose: bool = False) -> Tensor:
        """The product of the matrix, which is its own transpose, with ``x``."""
        return (self._matrix @ x).add_(x)


def count_candidates(graph: EditableGraph, share: float) -> int:
    """How many unlinked pairs ``share`` asks for, of those that there are."""
    unlinked = graph.num_nodes * (graph.num_nodes - 1) // 2 - len(graph.keys)
    count = int(min(share * max(len(graph.keys), 1), unlinked))
    if count > MAX_CANDIDATES:
        raise ValueError(f"'candidates' asks for {count:,} pairs; the limit is {MAX_CANDIDATES:,}")
    return count


def favoured_pairs(
    graph: EditableGraph, gradient: Sequence[Factors], count: int, generator: torch.Generator
) -> Tensor:
    """The keys of the ``count`` unlinked pairs, among those drawn, with the lowest ``gradient``."""
    size = graph.num_nodes
    if count + len(graph.keys) == size * (size - 1) // 2:
        low, high = torch.triu_indices(size, size, 1, device=graph.keys.device)
        keys = pair_keys(low, high, size)
        return keys[graph.can_add(keys)]
    keys, scores, drawn = graph.keys[:0], graph.degree[:0], 0
    while drawn < DRAWS * count:
        sample = graph.sample_pairs(generator)
        score = score_pairs(gradient, [sample])[0].sum(0)
        new = sample.keys_at(torch.arange(len(score), device=score.device))
        usable = graph.can_add(new)
        keys, copy_of = torch.cat([keys, new[usable]]).unique(return_inverse=True)
        scores = score.new_zeros(len(keys)).scatter_reduce_(
            0, copy_of, torch.cat([scores, score[usable]]), "amin", include_self=False
        )
        scores, best = scores.topk(min(count, len(keys)), largest=False, sorted=False)
        keys, drawn = keys[best], drawn + len(score)
    return keys
