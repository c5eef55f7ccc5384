"""Reading a deployed model's output: whom it selects, and by what score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_fairhet.auditing.subject import Subject
from pyg_fairhet.core import checks
from pyg_fairhet.core.checks import ArrayLike
from pyg_fairhet.core.names import fold
from pyg_fairhet.metrics import Estimate
from pyg_fairhet.metrics.utility import estimate_auc
from pyg_fairhet.tables.roles import favourable

_TRUTH = {"false": "0", "true": "1"}


@dataclass(frozen=True)
class Decisions:
    """A deployed model's output on each row.

    Attributes:
        known: The rows that have one, and a weight above 0.
        selected: The rows that are predicted to be of the favourable class.
        rule: What makes a row selected, in words.
        score: The scores, if there are any. Beside decisions, some may be NaN.
        high: Whether it is the high scores that are selected.
        threshold: Where the scores were cut.
        default_threshold: Whether the audit chose that threshold.
        auc: How well the output ranks the labels.
    """

    known: Tensor
    selected: Tensor
    rule: str
    score: Tensor | None
    high: bool
    threshold: float | None
    default_threshold: bool
    auc: Estimate | None


def read_numbers(subject: Subject, values: str | ArrayLike, name: str) -> Tensor:
    """A column of the table, an attribute of the graph, or the values themselves."""
    if isinstance(values, str) and subject.table:
        values = subject.table.numbers(values, f"--{name}")
    values = _attribute(subject, values, name)
    vector = checks.to_vector(values, name, subject.groups.index.device).double()
    checks.check_length(vector, len(subject.groups.index), name)
    checks.reject(vector.isinf(), vector, name, "must be finite")
    return vector


def read_weights(subject: Subject, values: str | ArrayLike) -> Tensor | None:
    """How much each row counts."""
    weight = read_numbers(subject, values, "weight")
    if bad := int((weight.isnan() | (weight < 0)).sum()):
        raise ValueError(f"--weight is blank or below 0 in {bad:,} rows. Use 0 to leave a row out")
    return checks.check_sample_weight(weight, len(weight))


def read_decisions(
    subject: Subject,
    score: str | ArrayLike | None,
    threshold: float | None,
    decision: str | ArrayLike | None,
    selected: str | int | None,
    weight: Tensor | None,
) -> Decisions:
    """Settle which rows count as selected, or refuse where that is in doubt."""
    if threshold is not None and (score is None or decision is not None):
        raise ValueError("--threshold cuts --score, and has no use with --decision")
    numbers = None if score is None else read_numbers(subject, score, "score")
    if decision is None:
        assert numbers is not None
        values, choices = numbers, ["low", "high"]
        name = f"“{score}”" if isinstance(score, str) else "the score"
    else:
        values, choices = _two_values(subject, decision)
        name = f"“{decision}”" if isinstance(decision, str) else "the decision"
    known = ~values.isnan() if weight is None else ~values.isnan() & (weight > 0)
    if not known.any():
        raise ValueError(f"No row has a value for {name}")

    high = _picks_second(subject, choices, selected, decision is None)
    auc = _auc(subject, values if high else -values, known)
    if selected is None and auc is not None and _is_reversed(auc):
        taken, other = choices[::-1] if high else choices
        raise ValueError(
            f"Rows with {taken!r} for {name} are less often labelled {subject.labels[1]!r}, so it "
            f"may run the other way. Pass --selected {other} if that predicts "
            f"{subject.labels[1]!r}, or --selected {taken} if the model is just that wrong"
        )
    if decision is not None:
        code = 1 if high else 0
        rule, chosen = f"{name} is “{choices[code]}”", values == code
        if numbers is not None:  # The decisions show which way the scores run.
            scored = known & ~numbers.isnan()
            if not scored.any():
                raise ValueError("No row has both a score and a decision")
            high = bool(numbers[scored & chosen].mean() >= numbers[scored].mean())
            auc = _auc(subject, numbers if high else -numbers, scored)
        return Decisions(known, chosen, rule, numbers, high, None, False, auc)

    cut = _matching_threshold(subject, values, known, high) if threshold is None else threshold
    checks.check_range(cut, "threshold", -np.inf, np.inf)
    lowest, highest = map(float, values[known].aminmax())
    if not lowest <= cut < highest:
        raise ValueError(
            f"A threshold of {cut:g} gives everyone the same decision, as {name} runs from "
            f"{lowest:g} to {highest:g}"
        )
    rule = f"{name} is {'above' if high else 'at most'} {cut:.10g}"
    chosen = values > cut if high else values <= cut
    return Decisions(known, chosen, rule, values, high, float(cut), threshold is None, auc)


def _is_reversed(auc: Estimate) -> bool:
    """Whether it is far below guessing, or slightly and by twice its margin of error."""
    return auc.high < 0.5 and (auc.value < 0.4 or auc.value + 2 * auc.margin < 0.5)


def _attribute(subject: Subject, values: str | ArrayLike, name: str) -> ArrayLike:
    if isinstance(values, str):
        checks.check_choice(values, list(subject.nodes.keys()), name)
        return subject.nodes[values]
    if isinstance(values, pd.Series | pd.DataFrame) and not values.index.equals(
        pd.RangeIndex(len(values))
    ):
        raise ValueError(
            f"'{name}' has an index of its own, and the data's rows go by position. Give the "
            f"name of its column, or {name}.to_numpy() if it is in the order of those rows"
        )
    return values


def _two_values(subject: Subject, decision: str | ArrayLike) -> tuple[Tensor, list[str]]:
    """Decisions as 0, 1 or NaN, and the names of the two."""
    if isinstance(decision, str) and subject.table:
        found = subject.table.categories(decision, "--decision")
    else:
        values = _attribute(subject, decision, "decision")
        found = pd.Categorical(np.ravel(values.cpu() if isinstance(values, Tensor) else values))
    checks.check_length(found, len(subject.groups.index), "decision")
    names = [f"{name:g}" if isinstance(name, float) else str(name) for name in found.categories]
    if len(names) == 1:
        raise ValueError(f"--decision gives everyone the same decision, {names[0]!r}")
    if len(names) != 2:
        raise ValueError(
            f"--decision must hold two values, got {len(names):,}: {names[:5]}. For scores, use "
            "--score and --threshold"
        )
    codes = np.where(found.isna(), np.nan, found.codes)
    return torch.from_numpy(codes).to(subject.groups.index.device), names


def _picks_second(
    subject: Subject, choices: list[str], selected: str | int | None, is_score: bool
) -> bool:
    """Whether the second of two ``choices`` predicts the favourable class."""
    keys, labels = list(map(fold, choices)), list(map(fold, subject.labels))
    if selected is not None:
        if is_score and str(selected) in ("0", "1"):
            return str(selected) == "1"
        if str(selected) not in choices and fold(str(selected)) in keys:
            return fold(str(selected)) == keys[1]
        checks.check_choice(str(selected), choices, "selected")
        return str(selected) == choices[1]
    rising = True if is_score else _rising(choices)
    if rising is not None:
        # As in `metrics`, higher values stand for the label that is the higher number.
        return not rising if _rising(subject.labels) is False else rising
    if sorted(keys) == sorted(labels):
        return keys[1] == labels[1]
    if (good := favourable(choices)) is None:
        raise ValueError(f"Say which of {choices} selects a row, as in --selected {choices[1]!r}")
    return good == choices[1]


def _rising(names: list[str]) -> bool | None:
    """Whether the second of two numbers or truth values is the higher. ``None`` for other text."""
    numbers = pd.to_numeric([_TRUTH.get(name.lower(), name) for name in names], "coerce")
    if len(numbers) != 2 or np.isnan(numbers).any():
        return None
    return bool(numbers[1] > numbers[0])


def _auc(subject: Subject, score: Tensor, known: Tensor) -> Estimate | None:
    if not subject.classes:
        return None
    y = subject.graph.y
    scored = known & (y >= 0)
    return estimate_auc(score[scored], y[scored]) if len(y[scored].unique()) == 2 else None


def _matching_threshold(subject: Subject, score: Tensor, known: Tensor, high: bool) -> float:
    """The one that selects about as many rows as have the favourable label, or else half."""
    share = 0.5
    if subject.classes and (labelled := known & (subject.graph.y >= 0)).any():
        share = float(subject.graph.y[labelled].double().mean())
    values, counts = np.unique(score[known].cpu().numpy(), return_counts=True)
    below = counts.cumsum()[: max(len(values) - 1, 1)] / counts.sum()
    return float(values[np.abs(below - (1 - share if high else share)).argmin()])
