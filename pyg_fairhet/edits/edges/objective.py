"""The loss that the default edge editor lowers, and what each flip would gain."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise

import torch
from torch import Tensor

from pyg_fairhet.edits.critic import Bins, Critic
from pyg_fairhet.edits.edges.adjacency import EditableGraph
from pyg_fairhet.edits.edges.propagation import score_pairs
from pyg_fairhet.edits.edges.views import slopes, views

# Where the degree tells the groups apart best, it counts as this many other columns. Where it tells
# little it counts as one, or keeping it level would take up every flip.
DEGREE_WEIGHT = 16.0
# The share of the earlier rounds in the histograms that choose flips. With none, all of a round's
# flips push the degrees one way, and the next round's push them back.
MOMENTUM = 0.3


class Objective:
    """The critic's loss on the neighbours' sums and means of ``signals``, at every hop.

    Args:
        graphs: One graph, and if it has weights, the same without them.
        earlier: The objective of the round before, whose bins and weights are kept.

    Attributes:
        evidence: Each loss as a multiple of that by chance, of shape ``[views, signals]``.
    """

    def __init__(
        self,
        graphs: Sequence[EditableGraph],
        signals: Tensor,
        critic: Critic,
        hops: int,
        earlier: "Objective | None" = None,
    ) -> None:
        self.graphs, self.signals, self.critic, self.hops = graphs, signals, critic, hops
        seen = [values[: len(critic.group)] for each in self.views for values in each[1:]]
        self.bins: list[Bins] = (
            earlier.bins if earlier else [critic.robust_bins(part) for part in seen]
        )
        self.histograms = [critic.histogram(*each) for each in zip(seen, self.bins, strict=True)]
        counts = torch.cat([each.counts for each in self.histograms], 1).double()
        self.smoothed: Tensor = counts.lerp(earlier.smoothed, MOMENTUM) if earlier else counts

        losses = critic.losses(counts)
        self.evidence = (losses / critic.chance(counts)).view(-1, signals.size(1) // 2)
        if earlier is None:
            self.weights: Tensor = signals.new_ones(len(graphs), hops, signals.size(1))
            share = self.evidence[:: 2 * hops, 0] / self.evidence.max().clamp(min=1)
            self.weights[:, 0, 0] = (DEGREE_WEIGHT * share.square()).clamp(min=1)
        else:
            self.weights = earlier.weights
        self.loss = float((losses * self.weights.flatten()).sum())

    @cached_property
    def views(self) -> list[list[Tensor]]:
        """The :func:`views` of each graph. They are large: delete them, and they are made anew."""
        return [views(graph, self.signals, self.hops) for graph in self.graphs]

    def gains(self, linked: Tensor, unlinked: Tensor) -> Tensor:
        """The first-order fall in the loss from removing each of the pairs at the places
        ``linked``, then from adding each of the keys ``unlinked``."""
        tables = self.critic.slopes(self.smoothed).split(self.weights.size(2), 1)
        gradients = map(self.critic.gradient, self.histograms, tables, self.weights.flatten(0, 1))
        total = self.weights.new_zeros(len(linked) + len(unlinked))
        for graph, values in zip(self.graphs, self.views, strict=True):
            terms = chain.from_iterable(
                slopes(graph, *hop, next(gradients)).gathered(graph.shard)
                for hop in pairwise(values)
            )
            pairs = [graph.linked_pairs(linked), graph.new_pairs(unlinked)]
            present, absent = score_pairs(terms, pairs)
            total += torch.cat([present[0] + present[1], -absent[0] - absent[1]])
        return total
