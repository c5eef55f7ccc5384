"""Feature repair by a weight for each column: the paper's attribute module."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_fairhet.core.chunks import column_chunks
from pyg_fairhet.core.groups import Groups
from pyg_fairhet.core.scaling import standardize, to_percentiles
from pyg_fairhet.core.sparse import count_filled, select_columns, take_rows
from pyg_fairhet.core.wasserstein import wasserstein
from pyg_fairhet.edits.critic import Critic
from pyg_fairhet.edits.features.columns import binary_columns, find_blocks, group_codes
from pyg_fairhet.edits.features.repair import FeatureRepair
from pyg_fairhet.edits.features.significance import SIGNIFICANCE
from pyg_fairhet.edits.problem import Problem

# With `z`, columns that are not masked keep at least this weight.
LEAST_WEIGHT = 0.05
# A column whose mean deviation is below this share of its standard deviation is ruled by a few
# outliers. The share is 0.8 for a normal column.
HEAVY_TAILED = 0.5


@dataclass(frozen=True)
class Reweight(FeatureRepair):
    """Scales each column down by its bias. It masks those past ``mask_threshold``, or ``z``."""

    def fit(self, problem: Problem) -> tuple[Tensor, None]:
        return column_weights(problem, self.mask_threshold, self.z), None


def column_weights(problem: Problem, threshold: float, z: int | None = None) -> Tensor:
    r"""Solve Eq. 10 for each standardised column.

    A weight :math:`\theta` scales the column's distance :math:`W`, so the minimum of
    :math:`\theta W + \mu_1 (1 - \theta)^2` on [0, 1] is :math:`\max(0, 1 - W / 2 \mu_1)`, and
    ``threshold`` is :math:`2 \mu_1`. A distance that chance could explain counts as 0.
    """
    x, groups = problem.x, problem.groups
    critic = Critic(groups, problem.generator())
    tests = x.size(1) * len(critic.pair_size)
    # The two-sample Kolmogorov-Smirnov bound, shared out among the tests.
    chance = (math.log(2 * tests / SIGNIFICANCE) / 2 / critic.pair_size).sqrt()[:, None]
    tested = _worth_testing(x, groups, float(chance.min()) if z is None else 0)
    distance = torch.zeros(len(chance), x.size(1), dtype=x.dtype, device=x.device)
    significant = torch.zeros_like(distance, dtype=torch.bool)
    start = 0
    for part in column_chunks(select_columns(x, tested) if x.is_sparse else x):
        columns, start = tested[start : start + part.size(1)], start + part.size(1)
        part = _comparable(part)
        distance[:, columns] = wasserstein(part, groups)
        gap = critic.gaps(critic.histogram(part).counts).abs().amax(2)
        significant[:, columns] = gap > chance
    bias = distance.where(significant, 0).amax(0)
    weights = (1 - bias / threshold).clamp_(min=0)
    weights[group_codes(x, groups)] = 0
    if z is None:
        for start, stop in find_blocks(x):  # The other levels would give a masked one away.
            if (weights[start:stop] == 0).any():
                weights[start:stop] = 0
    else:
        weights.clamp_(min=LEAST_WEIGHT)
        weights[most_biased(distance.amax(0), z, problem.protect)] = 0
    weights[problem.protect] = 1
    return weights


def most_biased(bias: Tensor, z: int, protect: list[int]) -> Tensor:
    """The ``z`` unprotected columns with the highest ``bias``."""
    bias = bias.clone()
    bias[protect] = -math.inf
    return bias.argsort(descending=True, stable=True)[:z]


def _worth_testing(x: Tensor, groups: Groups, least_gap: float) -> Tensor:
    """The columns in which two groups' distribution functions may be over ``least_gap`` apart.

    They cannot be further apart than the larger of the groups' shares of values that are not 0.
    """
    if not x.is_sparse:
        return torch.arange(x.size(1), device=x.device)
    shares = [count_filled(take_rows(x, nodes), 0) / len(nodes) for nodes in groups.members()]
    return (torch.stack(shares).amax(0) > least_gap).nonzero()[:, 0]


def _comparable(x: Tensor) -> Tensor:
    """Standardised columns, or ranks where outliers would hide how the other values differ."""
    out = standardize(x)
    heavy = out.abs().mean(0, dtype=torch.double) < HEAVY_TAILED
    ranked = (heavy & ~binary_columns(x)).nonzero()[:, 0]
    if len(ranked) > 0:
        out[:, ranked] = standardize(to_percentiles(x[:, ranked]))
    return out
