"""The widest gap between groups, with an interval.

The widest of many gaps is above 0 by chance alone. So the bound on the side of fairness holds for
all pairs of groups at once (Bonferroni). The other bound has to hold only for the widest pair.
"""

import math
import warnings
from itertools import permutations

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from pyg_fairhet.core.groups import Groups
from pyg_fairhet.core.scaling import to_percentiles
from pyg_fairhet.core.wasserstein import wasserstein
from pyg_fairhet.metrics.estimate import Estimate
from pyg_fairhet.metrics.predictions import Outcomes, count_outcomes
from pyg_fairhet.metrics.rates import Rates, least_difference, least_ratio

# The rates that each criterion of fairness wants to be equal.
PARITY = ("selection_rate",)
OPPORTUNITY = ("true_positive_rate",)
ODDS = ("true_positive_rate", "false_positive_rate")


def count_criteria(
    pred: Tensor, y: Tensor, groups: Groups, positive: int | None, weight: Tensor | None = None
) -> dict[str, tuple[Outcomes, tuple[str, ...]]]:
    """For each criterion, the outcomes of the labelled nodes and the rates to compare."""
    outcomes = chosen = count_outcomes(pred, y, groups, positive, weight)
    # A class may be predicted, and never true.
    if positive is None and max(pred.max(), y.max()) > 1:
        chosen = count_outcomes(pred, pred.masked_fill(y < 0, -1), groups, positive, weight)
    return {
        "demographic_parity": (chosen, PARITY),
        "equal_opportunity": (outcomes, OPPORTUNITY),
        "equalized_odds": (outcomes, ODDS),
    }


def widest_difference(outcomes: Outcomes, names: tuple[str, ...]) -> float:
    """The largest difference between groups in any of the named rates."""
    return float(np.ptp(_rates(outcomes, names).value, axis=0).max())


def estimate_difference(
    outcomes: Outcomes, names: tuple[str, ...], confidence: float = 0.95
) -> Estimate:
    """:func:`widest_difference`, with its interval."""
    rates, alpha = _rates(outcomes, names), 1 - confidence
    first, second = (rates[ends] for ends in _ordered_pairs(outcomes))
    gaps = first.value - second.value
    low = least_difference(first, second, alpha / gaps.size).max()
    high = -least_difference(first, second, alpha / 2).min()
    return Estimate(*np.clip([gaps.max(), low, high], 0, 1).tolist())


def estimate_ratio(
    outcomes: Outcomes, names: tuple[str, ...], confidence: float = 0.95
) -> Estimate:
    """The smallest ratio between groups in any of the named rates that is not 0 for all."""
    rates, alpha = _rates(outcomes, names), 1 - confidence
    used = rates.value.any(0)
    if not used.any():
        warnings.warn(f"The ratio is NaN: {' and '.join(names)} is 0 in every group", stacklevel=4)
        return Estimate(math.nan)
    rates = rates[:, used]
    first, second = (rates[ends] for ends in _ordered_pairs(outcomes))
    value = (rates.value.min(0) / rates.value.max(0)).min()
    high = 1 / least_ratio(first, second, alpha / first.value.size).max(initial=1)
    return Estimate(float(value), float(least_ratio(first, second, alpha / 2).min()), float(high))


def widest_rank_gap(score: Tensor, groups: Groups, positive: int | None = None) -> float:
    """The largest Wasserstein distance between two groups' percentile ranks, in any column."""
    ranked = _ranks(score, groups, positive)
    return math.nan if ranked is None else float(wasserstein(*ranked).max())


def estimate_rank_gap(
    score: Tensor, groups: Groups, positive: int | None = None, confidence: float = 0.95
) -> Estimate:
    """:func:`widest_rank_gap`, with its interval.

    Its standard error is that of a difference in mean rank, with each group's variance taken to
    be at least that of uniform ranks, 1/12. Noise only adds to a distance near 0, so the lower
    bound gets half the usual tail.
    """
    if (ranked := _ranks(score, groups, positive)) is None:
        return Estimate(math.nan)
    ranks, groups = ranked
    gaps, alpha = wasserstein(ranks, groups).cpu().numpy(), 1 - confidence
    spread = torch.stack([ranks[nodes].var(0, correction=0) for nodes in groups.members()])
    variance = spread.cpu().numpy().clip(min=1 / 12) / np.array(groups.sizes)[:, None]
    a, b = np.triu_indices(len(groups), 1)
    error = np.sqrt(variance[a] + variance[b])
    low = (gaps + ndtri(alpha / (4 * gaps.size)) * error).max()
    high = (gaps - ndtri(alpha / 2) * error).max()
    low, high = np.clip([low, high], 0, 0.5 if len(groups) == 2 else 1).tolist()
    return Estimate(float(gaps.max()), low, high)


def _ranks(score: Tensor, groups: Groups, positive: int | None) -> tuple[Tensor, Groups] | None:
    """The percentile ranks of the nodes that are in a group, and their groups."""
    if 0 in groups.sizes:
        warnings.warn("The rank gap is NaN: a group has no node to score", stacklevel=4)
        return None
    if positive is not None and score.size(1) > 1:
        score = score[:, [int(positive)]]
    nodes = (groups.index < len(groups)).nonzero()[:, 0]
    return to_percentiles(score.index_select(0, nodes)), groups.take(nodes)


def _ordered_pairs(outcomes: Outcomes) -> np.ndarray:
    return np.array(list(permutations(range(len(outcomes.groups)), 2))).T


def _rates(outcomes: Outcomes, names: tuple[str, ...]) -> Rates:
    """The named rates, of shape ``[groups, classes, names]``."""
    rates = Rates.stack([outcomes.rates(name)[:-1] for name in names])
    if np.isnan(rates.value).any():
        group, label, name = np.argwhere(np.isnan(rates.value))[0]
        warnings.warn(
            f"The gap is NaN: group {outcomes.groups.labels[group]!r} has no node from which to "
            f"measure the {names[name].replace('_', ' ')} of class {outcomes.classes[label]}",
            stacklevel=5,
        )
    return rates
