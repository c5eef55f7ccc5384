"""A comparison as Markdown, LaTeX and CSV. Labels are users' text, and stay text in each."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from tabulate import tabulate

from pyg_fairhet.metrics import METRICS
from pyg_fairhet.tables.writing import write_csv
from pyg_fairhet.tracking.names import RANDOM_GAP

TITLES = {f"test_{name}": metric.title for name, metric in METRICS.items()}
TITLES |= {"test_ogb_acc": "OGB accuracy", RANDOM_GAP: "Rank gap of random scores"}
_SHARE = re.compile(r"(val|test)_(?!loss|num_|rmse|mae|mean_difference)")
_MARKUP = re.compile(r"[\\`*\[\]<>|&~${}]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # After a line break, they would be its options.
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "²": r"$^2$"}
)

Rows = list[list[str]]
"""A header, and the rows below it."""


def markdown(table: pd.DataFrame, metrics: list[str], differences: bool, std: bool) -> str:
    """For each dataset, the means and, if asked for, the paired differences."""
    blocks = [_caption(std)]
    for dataset, means, gains in _tables(table, metrics, std):
        blocks += [f"## {_markdown_text(dataset)}", _markdown_table(means)]
        if differences and len(gains) > 1:
            blocks += ["Differences, paired by seed:", _markdown_table(gains)]
    return "\n\n".join(blocks) + "\n"


def latex(table: pd.DataFrame, metrics: list[str], std: bool) -> str:
    """For each dataset, a float with the means, shrunk to the page if it is wider."""
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for dataset, means, _ in _tables(table, metrics, std):
        header, *rows = (" & ".join(row) + r" \\" for row in _escaped(means, _latex_text))
        lines += [
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{_latex_text(f'{dataset}. {_caption(std)}')}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{ll{'r' * (len(means[0]) - 2)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table*}",
            "",
        ]
    return "\n".join(lines)


def csv(table: pd.DataFrame, path: Path) -> None:
    """Write the table in full precision, with an empty cell for NaN."""
    columns = [pa.array(table[name].tolist(), from_pandas=True) for name in table]
    write_csv(path, list(table), columns)


def _caption(std: bool) -> str:
    spread = "their standard deviations" if std else "the half-width of their 95% intervals"
    return f"Means over seeds ± {spread}. Scores are in percent, unless in the target's units."


def _tables(table: pd.DataFrame, metrics: list[str], std: bool) -> Iterator[tuple[str, Rows, Rows]]:
    """Each dataset, with its means and its differences as plain text."""
    for dataset, part in table.groupby("dataset", sort=False):
        shown = [name for name in metrics if part[name].notna().any()]
        paired = [name for name in shown if name != RANDOM_GAP]
        means = [["Transform", "Model", "Runs", *(TITLES.get(n, n) for n in shown), "Collapsed"]]
        gains = [["Transform", "Model", "Against", *(TITLES.get(n, n) for n in paired)]]
        for row in part.to_dict("records"):
            labels = [row["transform"], row["model"]]
            runs = f"{row['runs']} ({row['failed']} failed)" if row["failed"] else str(row["runs"])
            collapsed = f"{row['collapsed']} of {row['runs']}" if row["collapsed"] else "no"
            means.append([*labels, runs, *(_cell(row, n, "", std) for n in shown), collapsed])
            if row["baseline"]:
                cells = (_cell(row, name, "_diff", std) for name in paired)
                gains.append([*labels, row["baseline"], *cells])
        yield dataset, means, gains


def _cell(row: dict[str, Any], name: str, part: str, std: bool) -> str:
    scale, style = (100, ".1f") if _SHARE.match(name) else (1, ".4g")
    mean, spread = (scale * row[name + part + end] for end in ("", "_std" if std else "_ci"))
    if math.isnan(mean):
        return "n/a"
    text = format(mean, f"+z{style}" if part else style)
    return text if math.isnan(spread) or name == RANDOM_GAP else f"{text} ± {spread:{style}}"


def _escaped(rows: Rows, escape: Callable[[str], str]) -> Rows:
    return [list(map(escape, row)) for row in rows]


def _markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _latex_text(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def _markdown_table(rows: Rows) -> str:
    return tabulate(_escaped(rows, _markdown_text), "firstrow", "github", disable_numparse=True)
