"""All the scores of a model's output, in one call."""

import math

from torch import Tensor

from pyg_fairhet.core.checks import ArrayLike, align, check_positive, to_tensor
from pyg_fairhet.core.groups import Groups, to_groups
from pyg_fairhet.core.splits import to_mask
from pyg_fairhet.metrics import utility
from pyg_fairhet.metrics.estimate import Estimate
from pyg_fairhet.metrics.gaps import (
    count_criteria,
    estimate_difference,
    estimate_rank_gap,
    widest_difference,
    widest_rank_gap,
)
from pyg_fairhet.metrics.predictions import labels_for, to_decisions, to_scores


def evaluate(
    logits: ArrayLike,
    y: ArrayLike,
    *,
    sens: ArrayLike | Groups | None = None,
    mask: ArrayLike | None = None,
    threshold: float | None = None,
    positive: int | None = None,
) -> dict[str, float]:
    """Score a classifier's output on the labelled nodes in ``mask``.

    Args:
        logits: Logits, probabilities or their logarithms, of shape ``[N, classes]``. Or, of shape
            ``[N]``, the logits of class 1, or its scores on any scale with a ``threshold``.
        y: The true classes, with -1 for nodes to leave out.
        sens: The group of each node. With it, fairness is scored as well.
        mask: A boolean vector that picks the nodes, such as ``data.test_mask``.
        threshold: For one column of scores: those above it are decisions for class 1. It is
            needed if they all lie in ``[0, 1]`` or none is above 0, as they may then be
            probabilities or their logarithms.
        positive: The class that counts as accepted. By default it is 1 of two classes; with
            more, F1 is the mean over classes and each gap is the worst.

    Returns:
        ``accuracy``, ``balanced_accuracy``, ``f1``, ``auc``, ``collapsed`` (0 or 1) and, for two
        classes or a ``positive`` one, ``selection_rate``. Given ``sens``, also ``rank_gap``,
        ``demographic_parity_difference``, ``equal_opportunity_difference``,
        ``equalized_odds_difference`` and ``num_ungrouped``, the scored nodes in no group.

    Example:
        >>> scores = evaluate([-1.0, 2.0, 1.0, 3.0], [0, 1, 0, 1], sens=[0, 0, 1, 1])
        >>> scores["accuracy"], scores["demographic_parity_difference"]
        (0.75, 0.5)
    """
    logits, y, sens, mask = align(logits=logits, y=y, sens=sens, mask=mask)
    logits = to_tensor(logits, "logits")
    score = to_scores(logits)
    check_positive(positive, score.size(1))
    if logits.numel() == len(logits):
        if threshold is None:
            _refuse_other_scales(score)
    elif threshold:
        raise ValueError("'threshold' is for one column of scores: pass that of class 1 alone")
    y = labels_for(y, score, None if mask is None else to_mask(mask, len(score)))
    score, pred = decide(score, threshold or 0)
    scored = (y >= 0).nonzero()[:, 0]
    decisions, labels = pred.index_select(0, scored), y.index_select(0, scored)
    scores = {
        "accuracy": utility.accuracy(decisions, labels),
        "balanced_accuracy": utility.balanced_accuracy(decisions, labels),
        "f1": (
            utility.f1(decisions, labels)
            if positive is None
            else utility.f1(decisions == positive, labels == positive)
        ),
        "auc": utility.roc_auc(score.index_select(0, scored), labels),
        "collapsed": float(utility.is_collapsed(decisions, labels)),
    }
    if positive is None and score.size(1) == 1:
        positive = 1
    if positive is not None:
        scores["selection_rate"] = int((decisions == positive).sum()) / len(scored)
    if sens is not None:
        groups = to_groups(sens, len(y), y.device).within(y >= 0)
        for name, counted in count_criteria(pred, y, groups, positive).items():
            scores[f"{name}_difference"] = widest_difference(*counted)
        scores["rank_gap"] = widest_rank_gap(score, groups, positive)
        scores["num_ungrouped"] = float(len(scored) - sum(groups.sizes))
    return scores


def decide(score: Tensor, threshold: float = 0) -> tuple[Tensor, Tensor]:
    """The output of ``to_scores`` in a form that ranks the nodes, and each node's class."""
    if score.size(1) == 1:
        return score, to_decisions(score, threshold)
    are_probabilities = _in_unit_range(score) and (score.sum(1) - 1).abs().max() < 0.05
    return score if are_probabilities else score.log_softmax(1), score.argmax(1)


def estimate_gaps(
    score: Tensor, pred: Tensor, y: Tensor, groups: Groups, positive: int | None = None
) -> dict[str, Estimate]:
    """The gaps of :func:`evaluate` with their intervals, from the output of :func:`decide`."""
    criteria = count_criteria(pred, y, groups, positive)
    gaps = {
        f"{name}_difference": estimate_difference(*counted) for name, counted in criteria.items()
    }
    return gaps | {"rank_gap": estimate_rank_gap(score, groups.within(y >= 0), positive)}


def _refuse_other_scales(score: Tensor) -> None:
    """Refuse one column that gives other decisions as logits than on a scale that it also fits."""
    if _in_unit_range(score) and ((score > 0) & (score <= 0.5)).any():
        raise ValueError(
            "'logits' all lie in [0, 1], so they may be probabilities. Pass threshold=0.5 if "
            "they are, or threshold=0 if they are logits"
        )
    if score.min() < 0 and math.log(0.5) < score.max() <= 0:
        raise ValueError(
            "'logits' are all at most 0, so they may be logarithms of probabilities. Pass "
            "threshold=math.log(0.5) if they are, or threshold=0 if they are logits"
        )


def _in_unit_range(score: Tensor) -> bool:
    return bool(score.min() >= 0 and score.max() <= 1)
