"""Make the plots and tables of the manual from the MLflow runs of benchmarks/configs/results.

With --root it first makes the runs that the store lacks. Plots go to docs/results/. In
docs/results.md, it rewrites the table after each comment "<!-- table: EXPERIMENT METRIC... -->".
"""

import re
import time
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pyg_fairhet.benchmark import compare, plot, read_config, run_benchmark
from pyg_fairhet.benchmark.formats import TITLES
from pyg_fairhet.tracking import Store
from pyg_fairhet.tracking.names import RANDOM_GAP

HERE = Path(__file__).parent
TABLE = re.compile(r"(<!-- table: (\w+) ([\w ]+) -->\n\n)(?:\|.*\n)*")
# How the manual spells the labels of the configs, in the order in which it shows them.
GRAPHS = {
    "german": "German",
    "compas": "COMPAS",
    "bail": "Bail",
    "nba": "NBA",
    "texas": "Texas",
    "cornell": "Cornell",
    "chameleon_filtered": "Chameleon",
    "cora": "Cora",
    "photo": "Photo",
}
MODELS = {
    "mlp": "MLP",
    "gcn": "GCN",
    "gnfbc_gcn": "GNFBC on GCN",
    "sage": "GraphSAGE",
    "gnfbc_sage": "GNFBC on GraphSAGE",
    "paper": "GNFBC as published",
    "gnfbc": "GNFBC",
    "gnfbc_parity": "GNFBC with penalty",
    "fairdrop": "FairDrop",
    "fairgnn": "FairGNN",
    "nifty": "NIFTY",
}
TRANSFORMS = {"none": "No transform", "transport": "EDITS", "reweight": "Reweighting"}
TRANSFORMS["edits"] = TRANSFORMS["transport"]


def read(experiment: str, store: str | None) -> pd.DataFrame:
    """An experiment's means, under the manual's names, and without the constant predictor."""
    results = compare(Store(experiment, store, create=False)).table
    results = results[~results.constant].copy()
    columns = {"dataset": GRAPHS, "transform": TRANSFORMS, "model": MODELS}
    for column, names in columns.items():
        if unknown := set(results[column]) - set(names):
            raise ValueError(f"{experiment} has runs of {sorted(unknown)}: use a new store")
    results = results.sort_values(
        list(columns), key=lambda labels: labels.map(list(columns[labels.name]).index)
    )
    results = results.replace(columns)
    after = (" after " + results["transform"]).where(results["transform"] != "No transform", "")
    return results.assign(method=results.model + after.str.replace("Rew", "rew"))


def table(results: pd.DataFrame, metrics: list[str]) -> str:
    """Markdown with a row for each method, and a column for each graph and metric."""
    columns = {}
    for graph, rows in results.set_index("method").groupby("dataset", sort=False):
        for metric in metrics:
            cells = rows[metric].map(lambda mean: f"{100 * mean:.1f}")
            cells = cells.where(rows.collapsed == 0, cells + " †")
            if metric == "test_rank_gap":
                cells["Random scores"] = f"{100 * rows[RANDOM_GAP].mean():.1f}"
            columns[graph if len(metrics) == 1 else f"{graph}: {TITLES[metric]}"] = cells
    cells = pd.concat(columns, axis=1).fillna("")
    header = [TITLES[metrics[0]] if len(metrics) == 1 else "Method", *cells]
    lines = [header, ["---", *["--:"] * len(columns)], *cells.itertuples()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def accuracy_plot(results: pd.DataFrame) -> Figure:
    """Each model's accuracy on each graph, with its 95% interval."""
    graphs, models = list(results.dataset.unique()), list(results.model.unique())
    figure = Figure((10, 4), layout="constrained")
    axes = figure.add_subplot(ylabel="Accuracy in percent")
    for place, model in enumerate(models):
        own = results[results.model == model]
        x = own.dataset.map(graphs.index) + 0.7 * (place + 0.5) / len(models) - 0.35
        y, error = 100 * own.test_accuracy, 100 * own.test_accuracy_ci
        axes.errorbar(x, y, error, fmt="osD^vPX"[place % 7], elinewidth=0.5, label=model)
    axes.set_xticks(range(len(graphs)), graphs)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def bars(axes: Axes, results: pd.DataFrame, metric: str, method: str, color: str) -> None:
    """A pair of bars for each graph: a plain GCN, and ``method``."""
    for name, fill, offset in (("GCN", "0.7", -0.2), (method, color, 0.2)):
        rows = results[results.method == name]
        places = [place + offset for place in range(len(rows))]
        drawn = axes.bar(places, 100 * rows[metric], 0.4, color=fill, label=name)
        axes.bar_label(drawn, fmt="%.1f", fontsize=8)
    axes.set_xticks(range(len(rows)), rows.dataset)
    axes.set_yticks([])
    axes.margins(y=0.1)
    axes.spines[["left", "top", "right"]].set_visible(False)


def headline_plot(fairness: pd.DataFrame, heterophily: pd.DataFrame) -> Figure:
    """What each method does to a plain GCN."""
    fairness = fairness[fairness.dataset != "NBA"]  # Its test set is too small to show a gap.
    figure = Figure((10.5, 3), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(6, 5))
    (gap, auc), accuracy = left.subplots(1, 2), right.subplots()
    bars(gap, fairness, "test_rank_gap", "GCN after EDITS", "#0072B2")
    bars(auc, fairness, "test_auc", "GCN after EDITS", "#0072B2")
    bars(accuracy, heterophily, "test_accuracy", "GNFBC on GCN", "#009E73")
    gap.set_title("Gap between groups (%)")
    auc.set_title("AUC (%)")
    accuracy.set_title("Accuracy (%)")
    for part, axes in ((left, gap), (right, accuracy)):
        handles = axes.get_legend_handles_labels()
        part.legend(*handles, loc="outside lower center", ncols=2, frameon=False)
    return figure


def write(results: dict[str, pd.DataFrame], docs: Path) -> None:
    """Renew the plots and tables that come from these experiments."""
    figures = {}
    if "fairness" in results:
        figures["fairness"] = plot.tradeoff(results["fairness"], ["test_auc", "test_rank_gap"])
    if "heterophily" in results:
        figures["heterophily"] = accuracy_plot(results["heterophily"])
    if len(figures) == 2:
        figures["headline"] = headline_plot(results["fairness"], results["heterophily"])
    for name, figure in figures.items():
        plot.save(figure, "png", docs / "results" / f"{name}.png")

    def renew(found: re.Match[str]) -> str:
        comment, experiment, metrics = found.groups()
        if experiment not in results:
            return found[0]
        return comment + table(results[experiment], metrics.split())

    page = docs / "results.md"
    page.write_text(TABLE.sub(renew, page.read_text("utf-8")), "utf-8")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of configs (default: all)")
    parser.add_argument("--root", type=Path, help="the folder of datasets")
    parser.add_argument("--store", help="the tracking store (default: mlflow.db)")
    args = parser.parse_args()
    paths = sorted(HERE.glob("configs/results/*.yaml"))
    configs = {p.stem: read_config(p) for p in paths if not args.names or p.stem in args.names}
    if args.root is not None:
        for name, config in configs.items():
            start = time.process_time()
            outcome = run_benchmark(replace(config, root=args.root), args.store, progress=True)
            print(f"{name}: {outcome.started} runs, {time.process_time() - start:.0f} s of CPU\n")
    experiments = {config.experiment for config in configs.values()}
    write({name: read(name, args.store) for name in experiments}, HERE.parent / "docs")


if __name__ == "__main__":
    main()
