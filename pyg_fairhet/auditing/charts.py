"""The coordinates of the report's charts, which the page draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pyg_fairhet.auditing.figures import Bias, CurvePoint, DeployedFigures, Model
from pyg_fairhet.auditing.subject import SMALL_GROUP

# The plotting area within a picture of 380 by 220.
LEFT, RIGHT, TOP, BOTTOM = 44, 364, 26, 176
# The style sheet has colours for so many groups.
MOST_LINES = 8


@dataclass(frozen=True)
class Axis:
    """Round ``ticks``, drawn from ``start`` to ``stop``."""

    title: str
    ticks: Sequence[float]
    start: float
    stop: float

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.stop - self.start), 1)


@dataclass(frozen=True)
class Chart:
    """Lines of points by CSS class. A point is its ``x``, its ``y``, and a label or ``""``."""

    x: Axis
    y: Axis
    lines: dict[str, list[tuple[float, float, str]]]
    mark: float | None = None


def drawn_groups(figures: DeployedFigures) -> dict[str, int]:
    """The largest groups by CSS class, less those whose lines would be mostly noise."""
    order = sorted(range(len(figures.groups)), key=lambda group: -figures.groups[group].size)
    large = [group for group in order[2:] if figures.groups[group].size >= SMALL_GROUP]
    return {f"group{k}": group for k, group in enumerate((order[:2] + large)[:MOST_LINES])}


def threshold_chart(figures: DeployedFigures) -> Chart | None:
    """Each group's selection rate less the reference's, at every threshold."""
    lines = {
        style: [(row.threshold, 100 * row.differences[group].value) for row in figures.thresholds]
        for style, group in drawn_groups(figures).items()
    }
    return _line_chart(
        lines, "Threshold", "Gap in the share selected, in points", figures.threshold
    )


def calibration_chart(figures: DeployedFigures) -> Chart | None:
    """Each group's share of the favourable label along the score, where it has ten rows."""
    lines = {
        style: [
            ((band.low + band.high) / 2, 100 * band.rates[group].value)
            for band in figures.calibration
            if band.rates[group].total >= 10
        ]
        for style, group in drawn_groups(figures).items()
    }
    return _line_chart(lines, "Score", "Share with the label, in percent")


def hop_chart(bias: dict[str, Bias]) -> Chart:
    """The mean gap at each hop."""
    lines = {when: [(float(row.hop), row.mean, "") for row in bias[when].hops] for when in bias}
    gaps = [point[1] for line in lines.values() for point in line]
    return Chart(
        Axis("Steps along links", range(len(lines["before"])), LEFT, RIGHT),
        Axis("Mean gap of all columns", _ticks([0, *gaps], 0.01), BOTTOM, TOP),
        lines,
    )


def curve_chart(plain: Model, curve: list[CurvePoint]) -> Chart | None:
    """Skill against the gap, for the untouched graph and for each edit budget."""
    if any(math.isnan(row.rank_gap.value + row.auc.value) for row in (plain, *curve)):
        return None

    def point(row: Model, label: str) -> tuple[float, float, str]:
        return 100 * row.rank_gap.value, 100 * row.auc.value, label

    start, edited = point(plain, ""), [point(row, f"{row.budget:.1%}") for row in curve]
    gaps, skills, _ = zip(start, *edited, strict=True)
    x = Axis("Ranking gap (fairer to the left)", _ticks([0, *gaps], 1), LEFT, RIGHT)
    y = Axis("Skill", _ticks([min(skills) - 1, min(max(skills) + 1, 100)], 1), BOTTOM, TOP)
    labelled = [start]
    for gap, skill, label in edited:  # A label that would cover another is left to the table.
        clear = all(
            abs(x(gap) - x(across)) > 36 or abs(y(skill) - y(up)) > 12
            for across, up, text in labelled
            if text
        )
        labelled.append((gap, skill, label.replace(".0%", "%") if clear else ""))
    return Chart(x, y, {"before": labelled[:1], "after": labelled[1:]})


def _line_chart(
    lines: dict[str, list[tuple[float, float]]], across: str, up: str, mark: float | None = None
) -> Chart | None:
    drawn = {
        style: [(x, y, "") for x, y in line if math.isfinite(y)] for style, line in lines.items()
    }
    if not any(drawn.values()):
        return None
    xs, ys, _ = zip(*(point for line in drawn.values() for point in line), strict=True)
    if mark is not None:
        xs += (mark,)
    x = Axis(across, _ticks(xs, max(abs(xs[0]) / 1000, 1e-6)), LEFT, RIGHT)
    return Chart(x, Axis(up, _ticks([0, *ys], 5), BOTTOM, TOP), drawn, mark)


def _ticks(values: Sequence[float], least_span: float) -> list[float]:
    """Up to six round numbers whose range covers ``values``."""
    low, high = min(values), max(*values, min(values) + least_span)
    unit = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 4 >= high - low)
    return [round(i * step, 9) for i in range(math.floor(low / step), math.ceil(high / step) + 1)]
