"""How useful predictions are, on the labelled nodes.

The scores equal scikit-learn's, whose checks would take longer than a small model's epoch.
"""

import math
import warnings
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from pyg_fairhet.core.checks import ArrayLike, align, check_positive, check_range
from pyg_fairhet.core.groups import encode_numbers
from pyg_fairhet.metrics.estimate import Estimate
from pyg_fairhet.metrics.predictions import labels_for, to_decisions, to_scores


def roc_auc(score: ArrayLike, y: ArrayLike) -> float:
    """The area under the ROC curve; with more than two classes, its mean over those in ``y``.

    Args:
        score: Scores of shape ``[N]`` or ``[N, classes]``, which are ranked as they are.
        y: The true classes, with -1 for nodes to leave out.

    Example:
        >>> roc_auc([97.0, 98.0, 99.0], [0, 1, 1])
        1.0
    """
    score, y = align(score=score, y=y)
    labels, scores = _labelled(y, to_scores(score).nan_to_num())
    classes = np.unique(labels)
    if classes[-1] >= max(scores.shape[1], 2):
        raise ValueError(f"'y' has class {classes[-1]}, for which 'score' has no column")
    if len(classes) == 1:
        warnings.warn(f"AUC is NaN: 'y' holds class {classes[0]} alone", stacklevel=2)
        return math.nan
    if scores.shape[1] == 1:
        return binary_auc(scores[:, 0], labels)
    return fmean(binary_auc(scores[:, label], labels == label) for label in classes)


def binary_auc(score: Tensor | np.ndarray, y: Tensor | np.ndarray) -> float:
    """The chance that an item with label 1 outscores one with 0. The inputs are not checked."""
    negative, positive = _sort_by_label(score, y)
    wins = negative.searchsorted(positive, "left") + negative.searchsorted(positive, "right")
    return int(wins.sum()) / (2 * len(negative) * len(positive))  # A tie counts half.


def multilabel_auc(score: Tensor, y: Tensor) -> float:
    """The mean :func:`binary_auc` of the :func:`mixed_columns`, or NaN if there are none."""
    aucs = [binary_auc(score[:, label], y[:, label]) for label in mixed_columns(y)]
    return fmean(aucs) if aucs else math.nan


def mixed_columns(y: Tensor) -> list[int]:
    """The columns of labels that hold both 0 and 1, and so can be scored."""
    return ((y == 0).any(0) & (y == 1).any(0)).nonzero()[:, 0].tolist()


def average_precision(score: Tensor, y: Tensor) -> float:
    """The precision down to each item with label 1, averaged. The inputs are not checked."""
    negative, positive = _sort_by_label(score, y)
    hits = len(positive) - positive.searchsorted(positive)
    false_alarms = len(negative) - negative.searchsorted(positive)
    return float(np.mean(hits / (hits + false_alarms)))


def estimate_auc(score: Tensor, y: Tensor) -> Estimate:
    """The AUC of labelled nodes, with the interval of a rate that has the same variance.

    That variance is Hanley and McNeil's, in the form of Newcombe (2006), for the rarest class.
    """
    auc, rare = roc_auc(score, y), int(y.unique(return_counts=True)[1].min())
    shared = (len(y) / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))
    return Estimate.of_rate(auc, rare * (len(y) - rare) / (1 + shared))


def accuracy(pred: ArrayLike, y: ArrayLike, *, threshold: float | None = None) -> float:
    """The share of labelled nodes that are classified correctly.

    Args:
        pred: Each node's predicted class, or its score if there is a ``threshold``.
        y: The true classes, with -1 for nodes to leave out.
        threshold: Scores above it are decisions for class 1.
    """
    labels, decisions = _read_decisions(pred, y, threshold)
    return float(np.mean(labels == decisions))


def balanced_accuracy(pred: ArrayLike, y: ArrayLike, *, threshold: float | None = None) -> float:
    """The mean recall of the classes in ``y``. The arguments are those of :func:`accuracy`."""
    hits, actual, _ = _count_by_class(*_read_decisions(pred, y, threshold))
    return float(np.mean(hits[actual > 0] / actual[actual > 0]))


def f1(
    pred: ArrayLike, y: ArrayLike, *, threshold: float | None = None, positive: int | None = None
) -> float:
    """The F1 score of class ``positive``: by default of 1, or the mean over more than two classes.

    The other arguments are those of :func:`accuracy`.
    """
    labels, decisions = _read_decisions(pred, y, threshold)
    num_classes = max(labels.max(), decisions.max()) + 1
    if positive is None and num_classes > 2:
        hits, actual, predicted = _count_by_class(labels, decisions)
        return float(np.mean(2 * hits / (actual + predicted)))
    positive = 1 if positive is None else positive
    check_positive(positive, num_classes)
    actual, predicted = labels == positive, decisions == positive
    return float(2 * (actual & predicted).sum() / max(actual.sum() + predicted.sum(), 1))


def is_collapsed(
    pred: ArrayLike,
    y: ArrayLike | None = None,
    *,
    threshold: float | None = None,
    tolerance: float = 0.1,
) -> bool:
    """Whether a model gives nearly everyone the same class, so that its small gaps mean nothing.

    It has collapsed if the nodes that do not get its commonest decision number at most
    ``tolerance`` times those that truly belong to other classes. So a model that finds a rare
    class is not flagged. Without ``y``, half of all nodes are taken to belong to other classes.

    Example:
        >>> is_collapsed([1, 1, 1, 1], [0, 1, 1, 1]), is_collapsed([0, 1, 1, 1], [0, 1, 1, 1])
        (True, False)
    """
    check_range(tolerance, "tolerance", 0, 1)
    pred, y = align(pred=pred, y=y)
    pred = to_decisions(pred, threshold)
    labels, decisions = (None, pred.cpu().numpy()) if y is None else _labelled(y, pred)
    classes, counts = np.unique(decisions, return_counts=True)
    commonest = classes[counts.argmax()]
    expected = 0.5 if labels is None else np.mean(labels != commonest)
    return bool((len(decisions) - counts.max()) / len(decisions) <= tolerance * expected)


def _labelled(y: ArrayLike, output: Tensor) -> tuple[np.ndarray, np.ndarray]:
    labels, values = labels_for(y, output).cpu().numpy(), output.cpu().numpy()
    known = labels >= 0
    return (labels, values) if known.all() else (labels[known], values[known])


def _read_decisions(
    pred: ArrayLike, y: ArrayLike, threshold: float | None
) -> tuple[np.ndarray, np.ndarray]:
    pred, y = align(pred=pred, y=y)
    return _labelled(y, to_decisions(pred, threshold))


def _count_by_class(labels: np.ndarray, decisions: np.ndarray) -> list[np.ndarray]:
    """For each class that occurs: its correct decisions, its labels, and its decisions."""
    index, classes = encode_numbers(torch.from_numpy(np.concatenate([labels, decisions])))
    actual, predicted = np.split(index.numpy(), 2)
    parts = actual[actual == predicted], actual, predicted
    return [np.bincount(part, minlength=len(classes)) for part in parts]


def _sort_by_label(score: Tensor | np.ndarray, y: Tensor | np.ndarray) -> list[np.ndarray]:
    """The sorted scores of the items with label 0, and of those with 1. NumPy sorts fastest."""
    score, y = (each.numpy(force=True) if isinstance(each, Tensor) else each for each in (score, y))
    return [np.sort(score.compress(y == label)) for label in (0, 1)]
