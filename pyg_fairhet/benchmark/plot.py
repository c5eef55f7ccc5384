"""A comparison as a plot of utility against the gap between groups. It imports Matplotlib."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pyg_fairhet.benchmark.formats import TITLES
from pyg_fairhet.tracking.names import RANDOM_GAP

_UTILITY = ("test_auc", "test_accuracy", "test_f1", "test_r2")
_GAPS = ("test_rank_gap", "test_demographic_parity_difference", "test_equal_opportunity_difference")
_MARKERS = "osD^vP<>Xph*"
_CHANCE: dict[str, Any] = {"color": "0.5", "linestyle": ":", "linewidth": 1}


def tradeoff(table: pd.DataFrame, metrics: list[str], std: bool = False) -> Figure | None:
    """A panel for each dataset that has a gap, or ``None`` if none has.

    The constant predictor is left out: it lies so far below the rest that they would merge.
    """
    panels = []
    for dataset, part in table[~table.constant].groupby("dataset", sort=False):
        known = [name for name in metrics if part[name].notna().any()]
        gap, utility = (next((n for n in kind if n in known), None) for kind in (_GAPS, _UTILITY))
        if gap is not None and utility is not None:
            panels.append((dataset, part.dropna(subset=[gap, utility]), gap, utility))
    if not panels:
        return None
    shown = pd.concat(part for _, part, _, _ in panels)
    colors = {name: f"C{i}" for i, name in enumerate(shown["transform"].unique())}
    markers = {name: _MARKERS[i % len(_MARKERS)] for i, name in enumerate(shown.model.unique())}
    across = min(len(panels), 2)
    down = math.ceil(len(panels) / across)
    with rc_context({"text.parse_math": False}):
        figure = Figure((4.5 * across + 2.5, 3.6 * down + 0.6), layout="constrained")
        for place, (dataset, part, gap, utility) in enumerate(panels, 1):
            axes = figure.add_subplot(down, across, place, title=dataset)
            for row in part.to_dict("records"):
                style = {"color": colors[row["transform"]], "marker": markers[row["model"]]}
                _point(axes, row, gap, utility, "_std" if std else "_ci", style)
            if gap == "test_rank_gap" and RANDOM_GAP in part:
                axes.axvline(100 * part[RANDOM_GAP].mean(), **_CHANCE)
            axes.set_xlim(left=0)
            axes.set_xlabel(f"{TITLES[gap]} in percent (lower is fairer)")
            axes.set_ylabel(f"{TITLES[utility]} in percent")
        dot: dict[str, Any] = {"color": "0.3", "linestyle": ""}
        legend: list[tuple[str, dict[str, Any]]] = []
        legend += [(name, {"color": color, "linewidth": 4}) for name, color in colors.items()]
        legend += [(name, {"marker": marker, **dot}) for name, marker in markers.items()]
        if shown.collapsed.any():
            legend.append(("collapsed", {"marker": "o", "markerfacecolor": "white", **dot}))
        if RANDOM_GAP in shown:
            legend.append(("random scores", _CHANCE))
        handles = [Line2D([], [], **style) for _, style in legend]
        labels = [label for label, _ in legend]
        figure.legend(handles, labels, loc="outside right center", frameon=False)
    return figure


def save(figure: Figure, kind: str, path: Path) -> None:
    """Write a ``"png"`` or ``"pdf"``. Many publishers refuse Matplotlib's usual Type 3 fonts."""
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, format=kind, dpi=150)


def _point(
    axes: Axes, row: dict[str, Any], gap: str, utility: str, spread: str, style: dict[str, Any]
) -> None:
    x, y, x_error, y_error = (100 * row[n] for n in (gap, utility, gap + spread, utility + spread))
    axes.errorbar(
        x,
        y,
        y_error,
        [[min(x_error, x)], [x_error]],  # No gap is below 0.
        markerfacecolor="white" if row["collapsed"] else None,
        elinewidth=0.5,
        **style,
    )
