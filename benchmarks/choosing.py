"""Gap against AUC for each kind of model, after transport, reweighting, or fairness in training."""

import copy

import numpy as np
import pandas as pd
import torch
from common import arguments, show
from matplotlib.figure import Figure
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from torch_geometric.nn.models import GCN, GIN, GraphSAGE
from torch_geometric.utils import degree, scatter

from pyg_fairhet import EDITS, GNFBC, Standardize, datasets, fit, metrics

NETWORKS = {"MLP": GCN, "GCN": GCN, "GraphSAGE": GraphSAGE, "GIN": GIN, "GNFBC": GNFBC}
MARKS = {
    "input": ("o", "#555555"),
    "reweighting": ("s", "#E69F00"),
    "transport": ("D", "#0072B2"),
    "training": ("^", "#009E73"),
}


def tree_scores(data):
    """Boosted trees on a node's features, its neighbours' mean, and its degree."""
    source, target = data.edge_index
    around = scatter(data.x[source], target, dim_size=data.num_nodes, reduce="mean")
    inputs = torch.column_stack([data.x, around, degree(target, data.num_nodes)])
    trees = HistGradientBoostingClassifier(max_iter=60, max_depth=4, early_stopping=False)
    return trees.fit(inputs[data.train_mask], data.y[data.train_mask]).decision_function(inputs)


def network_scores(name, data, seed, fairness):
    data = Standardize()(data)
    if name == "MLP":  # A GCN with no edges.
        data.edge_index = data.edge_index[:, :0]
    torch.manual_seed(seed)
    model = NETWORKS[name](data.num_features, 16, 2, 2)
    return fit(model, data, fairness=fairness, epochs=100, seed=seed).logits.diff()[:, 0].numpy()


def judge(scores, data):
    """Percentages on the test nodes. Ranking each group by itself leaves no gap: the limit."""
    scores, y, sens = (np.asarray(part)[data.test_mask] for part in (scores, data.y, data.sens))
    draws = np.random.default_rng(0).random((30, len(y)))
    return {
        "auc": 100 * roc_auc_score(y, scores),
        "gap": 100 * metrics.rank_gap(scores, sens=sens),
        "limit": 100 * roc_auc_score(y, pd.Series(scores).groupby(sens).rank(pct=True)),
        "noise": 100 * np.mean([metrics.rank_gap(row, sens=sens) for row in draws]),
    }


def runs(data, seed):
    blind = copy.copy(data)
    blind.x = data.x[:, (data.x != data.sens[:, None]).any(0)]
    graphs = {
        "input": data,
        "reweighting": EDITS(attribute="reweight", seed=seed)(data),
        "transport": EDITS(seed=seed)(data),
        "training": blind,
    }
    for method, graph in graphs.items():
        fairness = "demographic_parity" if method == "training" else None
        scores = {name: network_scores(name, graph, seed, fairness) for name in NETWORKS}
        if fairness is None:
            scores["Boosted trees"] = tree_scores(graph)
        for model, score in scores.items():
            yield {"model": model, "method": method, **judge(score, data)}


def plot(table, path):
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True).flat
    for axes, (model, rows) in zip(panels, table.groupby("model", sort=False), strict=True):
        start = rows[rows.method == "input"]
        axes.axvspan(0, start.noise.mean(), color="#DDDDDD", label="noise")
        axes.axhline(start.limit.mean(), color="#555555", ls="--", lw=1, label="limit")
        for method, own in rows.groupby("method", sort=False):
            marker, color = MARKS[method]
            spread = {"xerr": own.gap.sem(), "yerr": own.auc.sem()}
            axes.errorbar(
                own.gap.mean(), own.auc.mean(), **spread, fmt=marker, c=color, label=method
            )
        axes.set_title(model)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_xlim(left=0)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    figure.supxlabel("Rank gap between the groups (%)")
    figure.supylabel("AUC (%)")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--dataset", default="compas", help="a graph with groups and two classes")
    parser.add_argument("--seeds", type=int, default=3, help="the number of random splits")
    parser.add_argument("--output", default="docs/choosing.png")
    args = parser.parse_args()
    graphs = [datasets.load(args.dataset, args.root, seed=seed)[0] for seed in range(args.seeds)]
    table = pd.DataFrame([row for seed, data in enumerate(graphs) for row in runs(data, seed)])
    show(table.groupby(["model", "method"], sort=False).mean().reset_index())
    plot(table, args.output)
