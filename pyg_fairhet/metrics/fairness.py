"""Gaps between groups in a model's predictions, named as in Fairlearn."""

from pyg_fairhet.core.checks import ArrayLike, align, check_positive
from pyg_fairhet.core.groups import to_groups
from pyg_fairhet.metrics.gaps import (
    ODDS,
    OPPORTUNITY,
    PARITY,
    estimate_ratio,
    widest_difference,
    widest_rank_gap,
)
from pyg_fairhet.metrics.predictions import accepts_pos_label, count_decisions, to_scores


@accepts_pos_label
def demographic_parity_difference(
    pred: ArrayLike,
    *,
    sens: ArrayLike,
    threshold: float | None = None,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    r"""The largest gap between groups in the share of nodes accepted, :math:`\Delta_{SP}`.

    Args:
        pred: Each node's predicted class, or its score if there is a ``threshold``.
        sens: The group of each node. NaN, ``None`` and -1 mean no group.
        threshold: Scores above it are decisions for class 1.
        positive: The class that counts as accepted. By default it is 1 of two classes; with
            more, each is taken in turn and the worst result is returned.
        sample_weight: How much each node counts.

    Example:
        >>> demographic_parity_difference([1, 1, 1, 0], sens=["f", "f", "m", "m"])
        0.5
    """
    outcomes = count_decisions(pred, None, sens, threshold, positive, sample_weight)
    return widest_difference(outcomes, PARITY)


@accepts_pos_label
def demographic_parity_ratio(
    pred: ArrayLike,
    *,
    sens: ArrayLike,
    threshold: float | None = None,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The lowest group's share of nodes accepted, divided by the highest group's.

    The arguments are those of :func:`demographic_parity_difference`.
    """
    outcomes = count_decisions(pred, None, sens, threshold, positive, sample_weight)
    return estimate_ratio(outcomes, PARITY).value


@accepts_pos_label
def equal_opportunity_difference(
    pred: ArrayLike,
    y: ArrayLike,
    *,
    sens: ArrayLike,
    threshold: float | None = None,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    r"""The largest gap between groups in the true positive rate, :math:`\Delta_{EO}`.

    ``y`` holds the true classes, with -1 for nodes to leave out. The other arguments are those
    of :func:`demographic_parity_difference`. If a group has no positive node the result is NaN,
    with a warning that names the group.
    """
    outcomes = count_decisions(pred, y, sens, threshold, positive, sample_weight)
    return widest_difference(outcomes, OPPORTUNITY)


@accepts_pos_label
def equal_opportunity_ratio(
    pred: ArrayLike,
    y: ArrayLike,
    *,
    sens: ArrayLike,
    threshold: float | None = None,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The lowest group's true positive rate, divided by the highest group's.

    The arguments are those of :func:`equal_opportunity_difference`.
    """
    outcomes = count_decisions(pred, y, sens, threshold, positive, sample_weight)
    return estimate_ratio(outcomes, OPPORTUNITY).value


@accepts_pos_label
def equalized_odds_difference(
    pred: ArrayLike,
    y: ArrayLike,
    *,
    sens: ArrayLike,
    threshold: float | None = None,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The larger of the gaps in the true and in the false positive rate.

    The arguments are those of :func:`equal_opportunity_difference`.
    """
    outcomes = count_decisions(pred, y, sens, threshold, positive, sample_weight)
    return widest_difference(outcomes, ODDS)


@accepts_pos_label
def equalized_odds_ratio(
    pred: ArrayLike,
    y: ArrayLike,
    *,
    sens: ArrayLike,
    threshold: float | None = None,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The smaller of the ratios of the true and of the false positive rate.

    The arguments are those of :func:`equal_opportunity_difference`.
    """
    outcomes = count_decisions(pred, y, sens, threshold, positive, sample_weight)
    return estimate_ratio(outcomes, ODDS).value


@accepts_pos_label
def predictive_parity_difference(
    pred: ArrayLike,
    y: ArrayLike,
    *,
    sens: ArrayLike,
    threshold: float | None = None,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The largest gap between groups in precision: the share of accepted nodes that are positive.

    The arguments are those of :func:`equal_opportunity_difference`.
    """
    outcomes = count_decisions(pred, y, sens, threshold, positive, sample_weight)
    return widest_difference(outcomes, ("precision",))


def rank_gap(score: ArrayLike, *, sens: ArrayLike, positive: int | None = None) -> float:
    """The demographic parity difference, averaged over every acceptance rate.

    It needs no threshold, and a model cannot lower it by accepting everyone. It is the
    Wasserstein distance between the groups' percentile ranks, from 0 to 0.5, for the pair of
    groups furthest apart. Tied scores share their mean rank.

    Args:
        score: Scores on any scale, of shape ``[N]`` or ``[N, classes]``.
        sens: The group of each node.
        positive: Among more than two classes, the one to rank by. By default the worst.

    Example:
        >>> rank_gap([0.1, 0.2, 0.3, 0.4], sens=[0, 0, 1, 1])
        0.5
    """
    score, sens = align(score=score, sens=sens)
    score = to_scores(score)
    check_positive(positive, score.size(1))
    return widest_rank_gap(score, to_groups(sens, len(score), score.device), positive)
