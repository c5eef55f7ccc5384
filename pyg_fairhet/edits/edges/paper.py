"""Algorithm 1 of the EDITS paper, on a working set of pairs.

A linear critic sees only the groups' means of :math:`P^h X`. Since :math:`P` is symmetric, those
come from propagating a vector of node weights for each group, whatever the width of :math:`X`.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_fairhet.core.checks import check_count, check_range
from pyg_fairhet.core.scaling import to_unit_norm
from pyg_fairhet.edits.edges.adjacency import EditableGraph
from pyg_fairhet.edits.edges.editor import EdgeEditor
from pyg_fairhet.edits.edges.propagation import Factors, Propagation, score_pairs
from pyg_fairhet.edits.edges.working_set import WorkingSet, count_candidates, favoured_pairs
from pyg_fairhet.edits.features.reweight import most_biased
from pyg_fairhet.edits.problem import Problem

# The learning rate drops once, at this epoch (appendix A.4).
EARLY_RATE, LATE_RATE, LATE_EPOCH = 3e-3, 1e-3, 400
# The critic's weights start at this share of their bound. At 0, Eq. 15 would have no gradient.
START = 0.01


@dataclass(frozen=True)
class Paper(EdgeEditor):
    """Algorithm 1. It learns the column weights along with the edges, so it needs no repair."""

    attribute: str | None = "reweight"
    structure: bool = True
    z: int | None = None
    alpha: float = 0.5
    mu1: float = 1e-2
    mu2: float = 1e-4
    mu3: float = 1e-6
    mu4: float = 1e-4
    c: float = 0.05
    r: float = 0.2
    epochs: int = 500
    candidates: float = 0.125

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.attribute not in ("reweight", None):
            raise ValueError(f"attribute={self.attribute!r} is not part of variant='paper'")
        for name in ("alpha", "r"):
            check_range(getattr(self, name), name, 0, 1)
        for name in ("mu1", "mu2", "mu3", "mu4", "c"):
            check_range(getattr(self, name), name, 0, sys.float_info.max)
        check_range(self.candidates, "candidates", 0, math.inf)
        check_count(self.epochs, "epochs", 1)
        if self.z is not None:
            if self.attribute is None:
                raise ValueError("'z' has no effect with attribute=None")
            check_count(self.z, "z")

    @property
    def max_steps(self) -> int:
        return self.epochs

    def edit(
        self, problem: Problem, graph: EditableGraph, report: Callable[[float], None]
    ) -> tuple[EditableGraph, Tensor]:
        solver = _Solver(problem, graph, self)
        for epoch in range(self.epochs):
            report(solver.step(epoch))
        weights = solver.theta
        if self.attribute is not None:  # Line 9 masks the smallest weights.
            weights[most_biased(-weights, 1 if self.z is None else self.z, problem.protect)] = 0
        return solver.binarized(), weights


class _Solver:
    """The state of Algorithm 1: the critic, the column weights and the weighted graph."""

    def __init__(self, problem: Problem, graph: EditableGraph, settings: Paper) -> None:
        x, groups = problem.x, problem.groups
        count = count_candidates(graph, settings.candidates) if settings.structure else 0
        self.graph, self.settings, self.x = graph, settings, to_unit_norm(x)
        self.theta = x.new_ones(x.size(1))
        self.critic = x.new_full((settings.hops + 1, 1, x.size(1)), START * settings.c)
        self.mean_squares: dict[str, Tensor] = {}
        self.squared_norm = self.x.square().sum(0)
        self.free = self.squared_norm > 0
        self.free[problem.protect] = False

        # Each pair of groups is a difference of two contrasts with the first group.
        one_hot = torch.eye(len(groups) + 1, len(groups)).to(x)
        means = one_hot[groups.index] / x.new_tensor(groups.sizes)
        self.contrasts = means[:, 1:] - means[:, :1]
        first, second = torch.triu_indices(len(groups), len(groups), 1)
        self.to_pairs = (one_hot[first] - one_hot[second])[:, 1:]

        self.matrix = WorkingSet(graph, graph.keys[:0])
        if count > 0:  # Ask the best critic, whose weights have the signs of the gaps.
            propagation, hops, gaps = self._propagate()
            widest = gaps.gather(1, gaps.abs().argmax(1, keepdim=True))
            gradient = self._graph_gradient(propagation, hops, gaps, widest.sign())
            unlinked = favoured_pairs(graph, [gradient], count, problem.generator())
            self.matrix = WorkingSet(graph, unlinked)

    def step(self, epoch: int) -> float:
        r"""Run lines 3 to 7, and return :math:`L_1` as line 3 has it.

        With the critic :math:`w`, the gaps :math:`\Delta` and the slopes :math:`s` of the loss,
        the gradient in :math:`w_{hm}` is :math:`\sum_p s_{pm} \theta_m \Delta_{hpm}`, and that in
        :math:`\theta_m` is :math:`\sum_{h,p} s_{pm} w_{hm} \Delta_{hpm}
        + 2 \mu_1 \lVert x_m \rVert^2 (\theta_m - 1)`. Eq. 11 adds :math:`2 \mu_3 (\tilde A - A)`
        to that in the graph.
        """
        rate, settings = EARLY_RATE if epoch < LATE_EPOCH else LATE_RATE, self.settings
        propagation, hops, gaps = self._propagate()
        loss, slope = self._loss(gaps, self.critic)
        ascent = (slope * self.theta * gaps).sum(1, keepdim=True)
        self.critic.add_(self._rmsprop("critic", ascent), alpha=rate)
        self.critic.clamp_(-settings.c, settings.c)

        if settings.attribute is not None:
            gradient = (self._loss(gaps, self.critic)[1] * self.critic * gaps).sum((0, 1))
            gradient.addcmul_(self.squared_norm, self.theta - 1, value=2 * settings.mu1)
            moved = self._descend("theta", self.theta, gradient, rate, settings.mu2)
            self.theta = torch.where(self.free, moved, self.theta)

        if settings.structure:
            matrix, term = self.matrix, self._graph_gradient(propagation, hops, gaps, self.critic)
            gradient = score_pairs([term], [matrix.pairs])[0]
            gradient.add_(matrix.weights - matrix.linked, alpha=2 * settings.mu3)
            moved = self._descend("graph", matrix.weights, gradient, rate, settings.mu4)
            matrix.assign(moved[0].lerp(moved[1], 0.5))
        return float(loss)

    def binarized(self) -> EditableGraph:
        """Line 10: flip the pairs whose weight rose or fell by over ``r`` of the most any did."""
        change, keys = self.matrix.weights - self.matrix.linked, self.matrix.keys
        if not change.any():
            return self.graph
        added = keys[change > self.settings.r * change.max().clamp(min=0)]
        removed = keys[change < self.settings.r * change.min().clamp(max=0)]
        places = torch.searchsorted(self.graph.keys, removed)
        return self.graph.flip(places[self.graph.can_remove(places)], added)

    def _propagate(self) -> tuple[Propagation, list[Tensor], Tensor]:
        """Also gives the gaps between group means, of shape ``[hops + 1, pairs, M]``."""
        propagation = Propagation(self.matrix, alpha=self.settings.alpha)
        hops = propagation.hops(self.contrasts, self.settings.hops)
        means = (torch.cat(hops, 1).T @ self.x).view(len(hops), -1, self.x.size(1))
        return propagation, hops, self.to_pairs @ means

    def _loss(self, gaps: Tensor, critic: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 8, or Eq. 15 for more groups, and its gradient in each pair's and column's term."""
        terms = (critic * gaps).sum(0).mul_(self.theta)
        if len(terms) == 1:
            return terms.sum(), torch.ones_like(terms)
        return terms.square().sum(), 2 * terms

    def _graph_gradient(
        self, propagation: Propagation, hops: list[Tensor], gaps: Tensor, critic: Tensor
    ) -> Factors:
        r"""Hop :math:`h` of the contrasts has the gradient :math:`X (s \theta w_h)^\top`."""
        in_means = self.to_pairs.T @ (self._loss(gaps, critic)[1] * self.theta * critic[1:])
        terms = list(propagation.backward(hops, (self.x @ m.T for m in in_means.flip(0))))
        # The contrasts travel against the features, so left and right change places.
        return Factors(
            torch.cat([term.right for term in terms], 1),
            torch.cat([term.left for term in terms], 1),
            torch.stack([term.shift for term in terms if term.shift is not None]).sum(0),
        )

    def _descend(
        self, name: str, value: Tensor, gradient: Tensor, rate: float, l1: float
    ) -> Tensor:
        """A step of RMSprop, then the proximal step of the L1 term on [0, 1]."""
        return torch.add(value - rate * l1, self._rmsprop(name, gradient), alpha=-rate).clamp_(0, 1)

    def _rmsprop(self, name: str, gradient: Tensor) -> Tensor:
        """The direction of torch's RMSprop, whose overhead for each step would exceed the work."""
        if name not in self.mean_squares:
            self.mean_squares[name] = torch.zeros_like(gradient)
        mean_square = self.mean_squares[name].mul_(0.99).addcmul_(gradient, gradient, value=0.01)
        return gradient.div_(mean_square.sqrt().add_(1e-8))
