"""Each group's rates, and the gaps between groups, with intervals."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pyg_fairhet.core.checks import ArrayLike, align, check_range, check_sample_weight
from pyg_fairhet.metrics.estimate import Estimate
from pyg_fairhet.metrics.gaps import (
    PARITY,
    count_criteria,
    estimate_difference,
    estimate_rank_gap,
    estimate_ratio,
)
from pyg_fairhet.metrics.predictions import (
    RATES,
    Outcomes,
    accepts_pos_label,
    check_decisions,
    count_decisions,
    to_scores,
)

if TYPE_CHECKING:
    import pandas as pd


@accepts_pos_label
def group_table(
    pred: ArrayLike,
    y: ArrayLike | None = None,
    *,
    sens: ArrayLike,
    threshold: float | None = None,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
    confidence: float = 0.95,
) -> "pd.DataFrame":
    """A row for each group, and one labelled ``None`` if some nodes are in no group.

    The columns are ``size`` and ``selection_rate`` and, given ``y``, ``true_positive_rate``,
    ``false_positive_rate``, ``false_negative_rate``, ``precision`` and ``accuracy``. Each rate has
    an exact (Clopper-Pearson) interval in ``<rate>_low`` and ``<rate>_high``, and its nodes in
    ``<rate>_count`` out of ``<rate>_total``.

    Args:
        pred: Each node's predicted class, or its score if there is a ``threshold``.
        y: The true classes, with -1 for nodes to leave out.
        sens: The group of each node.
        threshold: Scores above it are decisions for class 1.
        positive: The class that counts as accepted: 1 by default, and needed among more than two.
        sample_weight: How much each node counts in the rates. Counts stay those of nodes.
        confidence: The coverage of the intervals.

    Example:
        >>> group_table([1, 0, 1, 1], sens=["f", "f", "m", "m"])["selection_rate"].to_dict()
        {'f': 0.5, 'm': 1.0}
    """
    check_range(confidence, "confidence", 0, 1)
    outcomes = _one_class(count_decisions(pred, y, sens, threshold, positive, sample_weight))
    labels, sizes = list(outcomes.groups.labels), outcomes.rates("selection_rate").total[:, 0]
    if sizes[-1]:
        labels.append(None)
    columns = {"size": sizes[: len(labels)]}
    for name in PARITY if y is None else RATES:
        columns |= outcomes.rates(name)[: len(labels), 0].columns(name, confidence)
    return _by_group(columns, labels)


@accepts_pos_label
def reference_table(
    pred: ArrayLike,
    y: ArrayLike | None = None,
    *,
    sens: ArrayLike,
    reference: Hashable | None = None,
    threshold: float | None = None,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
    confidence: float = 0.95,
) -> "pd.DataFrame":
    """Each group's rates against those of the ``reference`` group, by default the largest.

    For each rate of :func:`group_table`, whose arguments it shares, the columns are
    ``<rate>_difference`` and ``<rate>_ratio``, each with a ``_low`` and a ``_high``. The
    four-fifths rule asks that ``selection_rate_ratio`` be at least 0.8.

    Example:
        >>> table = reference_table([1, 0, 1, 1], sens=["f", "f", "m", "m"], reference="m")
        >>> table["selection_rate_ratio"].to_dict()
        {'f': 0.5, 'm': 1.0}
    """
    check_range(confidence, "confidence", 0, 1)
    outcomes = _one_class(count_decisions(pred, y, sens, threshold, positive, sample_weight))
    base = outcomes.groups.find_reference(reference)
    columns: dict[str, np.ndarray] = {}
    for name in PARITY if y is None else RATES:
        for kind, bounds in outcomes.rates(name)[:-1, 0].against(base, confidence).items():
            ends = ("", "_low", "_high")
            columns |= {f"{name}_{kind}{end}": row for end, row in zip(ends, bounds, strict=True)}
    return _by_group(columns, outcomes.groups.labels)


def gap_intervals(
    pred: ArrayLike,
    y: ArrayLike | None = None,
    *,
    sens: ArrayLike,
    threshold: float | None = None,
    positive: int | None = None,
    sample_weight: ArrayLike | None = None,
    confidence: float = 0.95,
) -> dict[str, Estimate]:
    """Each difference and ratio between groups, by name, with its interval.

    The arguments are those of :func:`group_table`. Without ``y`` there is demographic parity
    alone. With a ``threshold``, ``pred`` holds scores, so there is ``rank_gap`` too, unless
    the nodes have weights.

    Example:
        >>> gaps = gap_intervals([1, 1, 1, 0], sens=["f", "f", "m", "m"])
        >>> gap = gaps["demographic_parity_difference"]
        >>> gap.value, gap.low, round(gap.high, 2)
        (0.5, 0.0, 0.99)
    """
    check_range(confidence, "confidence", 0, 1)
    pred, y, sens, weight = align(pred=pred, y=y, sens=sens, sample_weight=sample_weight)
    decisions, labels, groups = check_decisions(pred, y, sens, threshold, positive)
    weight, gaps = check_sample_weight(weight, len(labels)), {}
    criteria = count_criteria(decisions, labels, groups, positive, weight)
    for name, (outcomes, rates) in criteria.items():
        if y is not None or rates is PARITY:
            gaps[f"{name}_difference"] = estimate_difference(outcomes, rates, confidence)
            gaps[f"{name}_ratio"] = estimate_ratio(outcomes, rates, confidence)
    if threshold is not None and weight is None:
        gaps["rank_gap"] = estimate_rank_gap(
            to_scores(pred), groups.within(labels >= 0), None, confidence
        )
    return gaps


def _one_class(outcomes: Outcomes) -> Outcomes:
    if len(outcomes.classes) > 1:
        raise ValueError(f"'positive' must name one of the classes {outcomes.classes}")
    return outcomes


def _by_group(columns: dict[str, np.ndarray], labels: Sequence[Hashable]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns, pd.Index(labels, dtype=object, name="group", tupleize_cols=False))
