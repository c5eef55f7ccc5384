"""The two tables of the demo."""

import time
from collections.abc import Callable, Sequence

import pandas as pd
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.nn.models import GCN, MLP
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import homophily

from pyg_fairhet import EDITS, GNFBC, Standardize, fit, metrics
from pyg_fairhet.core.seeding import seeded

SEEDS = 3
_SCORES = (
    "auc",
    "f1",
    "selection_rate",
    "demographic_parity_difference",
    "equal_opportunity_difference",
    "rank_gap",
)


def show_edits(name: str, data: Data, positive: int | None = None) -> None:
    """Train a stock GCN before and after EDITS, beside a model that always gives one answer."""
    start, edits = time.perf_counter(), EDITS()
    result = edits.fit(data)
    print(
        f"EDITS on {name} ({data.num_nodes:,} nodes) took {time.perf_counter() - start:.2f} s: it "
        f"masked {len(result.masked)} columns, linked {result.added.size(1):,} pairs and unlinked "
        f"{result.removed.size(1):,}.\n"
    )
    counts = data.y[data.y >= 0].bincount().float()
    constant = counts.expand(data.num_nodes, -1)
    test = metrics.evaluate(
        constant, data.y, sens=data.sens, mask=data.test_mask, positive=positive
    )
    runs = {"constant": [test]}
    for column, graph in (("GCN", data), ("EDITS + GCN", edits(data))):
        runs[column] = _train(GCN, Standardize()(graph), positive, cached=True)
    scores = pd.DataFrame({column: pd.DataFrame(run).mean() for column, run in runs.items()})

    table = 100 * scores.reindex(_SCORES).rename(index=lambda name: metrics.METRICS[name].title)
    for kind in ("attribute", "structural"):
        before, after = getattr(result.bias_before, kind), getattr(result.bias_after, kind)
        table.loc[f"{kind.title()} bias"] = [None, 1000 * before, 1000 * after]
    text = table.map("{:.1f}".format, na_action="ignore").fillna("")
    text.loc["Collapsed"] = ["yes" if share else "no" for share in scores.loc["collapsed"]]
    print(text.to_string(col_space=12))
    print(
        f"\nTest scores in percent, over {SEEDS} seeds; bias in thousandths. Lower gaps are fairer."
    )


def show_gnfbc(name: str, graphs: Sequence[Data]) -> None:
    """Train an MLP, a stock GCN, and GNFBC on a GCN, on each graph."""
    print(f"GNFBC on {name}: test accuracy in percent, over {SEEDS} seeds.\n")
    rows = []
    for data in map(ToUndirected(), graphs):
        runs = {
            "MLP": _train(MLP, data, norm=None),
            "GCN": _train(GCN, data, cached=True),
            "GNFBC + GCN": _train(GNFBC, data, backbone="gcn"),
        }
        row = {column: 100 * pd.DataFrame(run).accuracy.mean() for column, run in runs.items()}
        rows.append({"edges within a class": 100 * homophily(data.edge_index, data.y), **row})
    print(pd.DataFrame(rows).to_string(index=False, col_space=8, float_format="{:.1f}".format))


def _train(
    make: Callable[..., Module], data: Data, positive: int | None = None, **options: object
) -> list[dict[str, float]]:
    sizes = {"in_channels": data.num_features, "out_channels": int(data.y.max()) + 1}
    runs = []
    for seed in range(SEEDS):
        with seeded(seed):
            model = make(**sizes, hidden_channels=32, num_layers=2, dropout=0.5, **options)
        runs.append(fit(model, data, seed=seed, positive=positive).test)
    return runs
