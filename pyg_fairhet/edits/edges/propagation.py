"""Propagation over an editable graph, and its gradient in the pairs of nodes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_fairhet.core.chunks import row_chunks
from pyg_fairhet.core.operator import gcn_scale, inverse_power
from pyg_fairhet.core.shard import Shard
from pyg_fairhet.edits.edges.adjacency import EditableGraph, Pairs


class Adjacency(Protocol):
    """A weighted adjacency matrix with self-loops."""

    @property
    def degree(self) -> Tensor:
        """The sum of each row."""

    def multiply(self, x: Tensor, transpose: bool = False) -> Tensor:
        """Its product, or that of its transpose, with ``x``."""


@dataclass(frozen=True)
class _SharedItems:
    """Users as neighbours of those who share their items: each item passes on its users' mean."""

    graph: EditableGraph
    num_users: int

    @property
    def degree(self) -> Tensor:
        return self.graph.degree[: self.num_users]

    def multiply(self, x: Tensor, transpose: bool = False) -> Tensor:
        sums = self.graph.gather(F.pad(x, (0, 0, 0, self.graph.num_nodes - len(x))))
        means = sums.mul_(inverse_power(self.graph.neighbour_weight)[:, None])
        return self.graph.gather(means)[: len(x)] + x


def among_users(graph: EditableGraph, num_users: int) -> Adjacency:
    """The graph of the first ``num_users`` nodes. It is ``graph`` itself unless that has items."""
    return graph if graph.num_rows == num_users else _SharedItems(graph, num_users)


@dataclass(frozen=True)
class Factors:
    """One term of a gradient in the adjacency matrix: ``left[i] . right[j] - shift[i]``."""

    left: Tensor
    right: Tensor
    shift: Tensor | None

    def gathered(self, shard: Shard) -> Iterator["Factors"]:
        """Terms for all nodes that add up to this one, which has the rows of ``shard``."""
        if shard.is_whole:
            yield self
            return
        shift = None if self.shift is None else shard.whole(self.shift)
        # Every process holds these in full, so they come a few columns at a time.
        for left, right in zip(self.left.split(4, 1), self.right.split(4, 1), strict=True):
            yield Factors(shard.whole(left), shard.whole(right), shift)
            shift = None


class Propagation:
    r""":math:`Z \mapsto D^{-1/2} A D^{-1/2} Z` as in GCN or, unnormalised, the sum of GIN.

    Each node takes the share ``alpha`` from that, and the rest from its own value.
    """

    def __init__(self, graph: Adjacency, normalize: bool = True, alpha: float = 1.0) -> None:
        self.graph, self.alpha = graph, alpha
        self.scale = gcn_scale(graph.degree)[:, None] if normalize else None

    def __matmul__(self, z: Tensor) -> Tensor:
        return self._finish_(self.graph.multiply(self._scaled(z)), z)

    def hops(self, z: Tensor, count: int) -> list[Tensor]:
        """``z``, and what it becomes at each of ``count`` hops."""
        out = [z]
        for _ in range(count):
            out.append(self @ out[-1])
        return out

    def backward(self, hops: list[Tensor], gradients: Iterable[Tensor]) -> Iterator[Factors]:
        r"""Factor a loss's gradient in the adjacency matrix, one hop at a time.

        Let a hop take :math:`Z` to :math:`Z'`, with total gradients :math:`G` and :math:`G'`
        through it, and let :math:`d` be the degrees. Its term in :math:`A_{ij}` is

        .. math::
            \frac{\alpha \, G'_i \cdot Z_j}{\sqrt{d_i d_j}}
            - \frac{G'_i \cdot Z'_i + G_i \cdot Z_i - 2 (1 - \alpha) G'_i \cdot Z_i}{2 d_i},

        since an edge into a node raises its degree, which damps all that it gets and sends.

        Args:
            hops: The output of :meth:`hops`.
            gradients: The loss's own gradient in each hop, from the last back to the first.
        """
        later: Tensor | None = None
        for hop, own in zip(range(len(hops) - 1, 0, -1), gradients, strict=True):
            total = own if later is None else own.add_(later)
            left, shift = self._scaled(total), None
            if hop > 1 or self.scale is not None:
                later = self._finish_(self.graph.multiply(left, transpose=True), total)
            if self.scale is not None and later is not None:
                shift = row_dots(total, hops[hop]).add_(row_dots(later, hops[hop - 1]))
                if self.alpha != 1:
                    shift.add_(row_dots(total, hops[hop - 1]), alpha=2 * (self.alpha - 1))
                shift *= self.scale[:, 0].square() / 2
            right = self._scaled(hops[hop - 1])
            yield Factors(left, right if self.alpha == 1 else right * self.alpha, shift)

    def _finish_(self, gathered: Tensor, own: Tensor) -> Tensor:
        if self.scale is not None:
            gathered *= self.scale
        return gathered if self.alpha == 1 else gathered.lerp_(own, 1 - self.alpha)

    def _scaled(self, z: Tensor) -> Tensor:
        return z if self.scale is None else z * self.scale


def row_dots(a: Tensor, b: Tensor) -> Tensor:
    """The dot product of each row of ``a`` with the same row of ``b``."""
    return torch.cat([(first * second).sum(1) for first, second in row_chunks(a, b)])


def score_pairs(terms: Iterable[Factors], candidates: Sequence[Pairs]) -> list[Tensor]:
    """The first-order change in the loss from adding each pair's weights to the graph.

    Returns:
        For each of ``candidates``, shape ``[2, pairs]``: the change from each direction.
    """
    scores = [pairs.forward.new_zeros(2, len(pairs.pattern.col)) for pairs in candidates]
    shift = candidates[0].forward.new_zeros(candidates[0].pattern.num_nodes)
    for term in terms:
        for (forward, backward), pairs in zip(scores, candidates, strict=True):
            pairs.pattern.add_sampled_(forward, term.left, term.right)
            pairs.pattern.add_sampled_(backward, term.right, term.left)
        if term.shift is not None:
            shift += term.shift
        del term  # Or two would be held while the next is made.
    for (forward, backward), pairs in zip(scores, candidates, strict=True):
        forward.sub_(shift.index_select(0, pairs.pattern.row)).mul_(pairs.forward)
        backward.sub_(shift.index_select(0, pairs.pattern.col)).mul_(pairs.backward)
    return scores
