"""Each group's rates along the range of a score."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from pyg_fairhet.core.checks import (
    ArrayLike,
    align,
    check_count,
    check_positive,
    check_range,
    check_sample_weight,
    reject,
    to_vector,
)
from pyg_fairhet.core.groups import Groups, to_groups
from pyg_fairhet.metrics.predictions import labels_for
from pyg_fairhet.metrics.rates import Rates, tally

if TYPE_CHECKING:
    import pandas as pd


def threshold_table(
    score: ArrayLike,
    *,
    sens: ArrayLike,
    steps: int = 100,
    positive: int = 1,
    sample_weight: ArrayLike | None = None,
    confidence: float = 0.95,
) -> "pd.DataFrame":
    """Each group's ``selection_rate`` at every threshold, with the columns of :func:`group_table`.

    Args:
        score: Scores on any scale. Those above a threshold are decisions for class 1.
        sens: The group of each node.
        steps: With more distinct scores than this, the thresholds are so many quantiles.
        positive: The class that counts as accepted, 1 or 0.
        sample_weight: How much each node counts.
        confidence: The coverage of the intervals.

    Example:
        >>> rates = threshold_table([1, 2, 2, 3], sens=list("ffmm"))["selection_rate"].unstack()
        >>> (rates["m"] - rates["f"]).to_dict()
        {1.0: 0.5, 2.0: 0.5}
    """
    check_count(steps, "steps", 2)
    check_positive(positive, 2)
    check_range(confidence, "confidence", 0, 1)
    score, sens, weight = align(score=score, sens=sens, sample_weight=sample_weight)
    score = _read_score(score)
    groups, cuts = to_groups(sens, len(score), score.device), cut_points(score, steps)
    rates = selection_rates(score, cuts, groups, check_sample_weight(weight, len(score)), positive)
    return _frame(rates.columns("selection_rate", confidence), groups, "threshold", cuts)


def calibration_table(
    score: ArrayLike,
    y: ArrayLike,
    *,
    sens: ArrayLike,
    bins: int = 10,
    positive: int = 1,
    sample_weight: ArrayLike | None = None,
    confidence: float = 0.95,
) -> "pd.DataFrame":
    """Whether a score means the same in each group: the share of ``y`` in each band of scores.

    There is a row for each band, named by its highest score (``up_to``), and each group. It has
    the ``mean_score``, and the ``outcome_rate`` with the columns of :func:`group_table`. The
    ``bins`` bands hold about equal numbers of nodes. ``y`` holds the true classes, with -1 for
    nodes to leave out, and the other arguments are those of :func:`threshold_table`.

    Example:
        >>> table = calibration_table([1, 2, 1, 2], [0, 1, 0, 0], sens=list("ffmm"))
        >>> table["outcome_rate"][2].to_dict()
        {'f': 1.0, 'm': 0.0}
    """
    check_count(bins, "bins", 1)
    check_range(confidence, "confidence", 0, 1)
    score, y, sens, weight = align(score=score, y=y, sens=sens, sample_weight=sample_weight)
    score = _read_score(score)
    y, weight = labels_for(y, score), check_sample_weight(weight, len(score))
    check_positive(positive, int(y.max()) + 1)
    groups = to_groups(sens, len(score), score.device).within(y >= 0)
    cuts = cut_points(score[y >= 0], bins)
    rates = rates_by_band(score, cuts, groups, y == positive, weight)
    columns = {"mean_score": means_by_band(score, cuts, groups, score, weight).ravel()}
    columns |= rates.columns("outcome_rate", confidence)
    return _frame(columns, groups, "up_to", torch.cat([cuts, score[y >= 0].max()[None]]))


def _read_score(score: ArrayLike) -> Tensor:
    """One score for each node."""
    score = to_vector(score, "score").double()
    if len(score) == 0:
        raise ValueError("'score' is empty")
    reject(score.isnan(), score, "score", "must not be NaN")
    return score


def cut_points(values: Tensor, parts: int) -> Tensor:
    """Values, each the top of its band, that cut ``values`` into at most ``parts`` bands."""
    ordered = np.sort(values.cpu().numpy())
    cuts = ordered[:-1][ordered[:-1] < ordered[1:]]
    if len(cuts) >= parts:
        cuts = np.unique(
            ordered[(np.arange(1, parts) * (len(ordered) - 1)) // parts].clip(max=cuts[-1])
        )
    return torch.from_numpy(cuts).to(values.device)


def selection_rates(
    score: Tensor, cuts: Tensor, groups: Groups, weight: Tensor | None, positive: int = 1
) -> Rates:
    """The share of each group above each cut, or else up to it, of shape ``[groups, cuts]``."""
    counts = _tally_bands(score, cuts, groups, weight).cumsum(-1)
    below, above = counts[..., :-1], counts[..., -1:] - counts[..., :-1]
    return Rates.of(above, below) if positive else Rates.of(below, above)


def rates_by_band(
    values: Tensor, cuts: Tensor, groups: Groups, hit: Tensor, weight: Tensor | None
) -> Rates:
    """The share of nodes that are a ``hit``, of shape ``[groups, cuts + 1]``."""
    return Rates.of(*(_tally_bands(values, cuts, groups.within(m), weight) for m in (hit, ~hit)))


def means_by_band(
    values: Tensor, cuts: Tensor, groups: Groups, amounts: Tensor, weight: Tensor | None
) -> np.ndarray:
    """The mean of ``amounts``, of shape ``[groups, cuts + 1]``, or NaN where there is no node."""
    mass = torch.ones_like(amounts) if weight is None else weight.to(amounts)
    sums, total = (_tally_bands(values, cuts, groups, part)[1] for part in (mass * amounts, mass))
    return sums / np.where(total > 0, total, np.nan)


def _tally_bands(values: Tensor, cuts: Tensor, groups: Groups, weight: Tensor | None) -> np.ndarray:
    width = len(cuts) + 1
    cell = groups.index * width + torch.bucketize(values.contiguous(), cuts)
    return tally(cell, len(groups) * width, weight).reshape(3, len(groups), width)


def _frame(
    columns: dict[str, np.ndarray], groups: Groups, name: str, cuts: Tensor
) -> "pd.DataFrame":
    import pandas as pd

    labels = pd.Index(groups.labels, dtype=object, tupleize_cols=False)
    index = pd.MultiIndex.from_product([labels, cuts.tolist()], names=["group", name])
    return pd.DataFrame(columns, index).swaplevel().sort_index(level=0, sort_remaining=False)
