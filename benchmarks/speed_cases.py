"""What speed.py times in Python."""

import tempfile
from collections import namedtuple
from functools import partial
from pathlib import Path

import fairlearn.metrics
import numpy as np
import pandas as pd
import sklearn.metrics
import torch
import torch.nn.functional as F
from metrics_speed import scipy_bias
from scipy.spatial import KDTree
from scipy.stats import rankdata, wasserstein_distance
from sklearn.preprocessing import StandardScaler
from tables import ROLES, write_people
from torch_geometric.data import Data
from torch_geometric.nn import GCN, GATConv, GCNConv, GraphSAGE, SAGEConv, TransformerConv
from torch_geometric.utils import homophily, scatter

import pyg_fairhet as ours
from pyg_fairhet import datasets, metrics, nn
from pyg_fairhet.core import cache

SIZES = (3000, 100_000)
WIDTH, HIDDEN, EPOCHS = 48, 64, 10
Case = namedtuple("Case", "name ours beside other")


def graph(size):
    """Two classes, two groups that differ a little, and 14 edges for each node."""
    data = datasets.homophily_graph(
        size, homophily=0.7, num_classes=2, num_features=WIDTH, degree=14, seed=7
    )
    generator = torch.Generator().manual_seed(7)
    data.sens = (data.y + torch.randn(size, generator=generator) > 0.5).long()
    return data


def cases(size):
    data = graph(size)
    for family in (of_graphs, of_predictions, transforms, layers, loading):
        yield from (Case(*case) for case in family(data))


def step(model, data, extra=None):
    """A forward and a backward pass."""

    def work():
        out = model(data.x, data.edge_index)
        loss = F.cross_entropy(out, data.y)
        (loss + extra(out, data.edge_index) if extra else loss).backward()

    return work


def of_graphs(data):
    x, edges, y, sens = data.x, data.edge_index, data.y, data.sens
    energy = metrics.dirichlet_energy(x, edges)

    def gathered():
        return scatter((x[edges[0]] - x[edges[1]]).square().sum(1), edges[1])

    loop, share = "a SciPy loop", partial(homophily, edges, y)
    for name, inputs, beside, other in [
        ("attribute_bias", (x, sens), loop, partial(scipy_bias, data, False)),
        ("structural_bias", (x, edges, sens), loop, partial(scipy_bias, data, True)),
        ("dirichlet_energy", (x, edges), "gathering along edges", gathered),
        ("energy_to_beta", (energy,), "SciPy's rankdata", partial(rankdata, energy.numpy())),
        ("adjusted_homophily", (edges, y), "PyG's homophily", share),
        ("label_informativeness", (edges, y), "PyG's homophily", share),
    ]:
        yield name, partial(getattr(metrics, name), *inputs), beside, other
    yield (
        "DirichletEnergy",
        partial(ours.DirichletEnergy(), data),
        "gathering along edges",
        gathered,
    )


def of_predictions(data):
    score, y, sens = data.x[:, 0], data.y, data.sens
    pred = (score > 0).long()
    arrays, groups = (y.numpy(), pred.numpy()), {"sensitive_features": sens.numpy()}
    for kind in ("demographic_parity", "equal_opportunity", "equalized_odds"):
        inputs = (pred,) if "parity" in kind else (pred, y)
        for name in (f"{kind}_difference", f"{kind}_ratio"):
            theirs = partial(getattr(fairlearn.metrics, name), *arrays, **groups)
            yield name, partial(getattr(metrics, name), *inputs, sens=sens), "Fairlearn", theirs
    for name in ("accuracy", "balanced_accuracy", "f1"):
        theirs = partial(getattr(sklearn.metrics, f"{name}_score"), *arrays)
        yield name, partial(getattr(metrics, name), pred, y), "scikit-learn", theirs
    auc = partial(sklearn.metrics.roc_auc_score, y.numpy(), score.numpy())
    yield "roc_auc", partial(metrics.roc_auc, score, y), "scikit-learn", auc
    yield "evaluate", partial(metrics.evaluate, score, y, sens=sens), "floor: one AUC", auc
    yield "is_collapsed", partial(metrics.is_collapsed, pred, y), "floor: a count", pred.bincount

    def scipy_gap():
        ranks = rankdata(score.numpy())
        return wasserstein_distance(ranks[sens == 0], ranks[sens == 1])

    def frame():
        rate = fairlearn.metrics.selection_rate
        return fairlearn.metrics.MetricFrame(metrics=rate, y_true=y, y_pred=pred, **groups)

    yield "rank_gap", partial(metrics.rank_gap, score, sens=sens), "SciPy", scipy_gap
    table = partial(metrics.group_table, pred, y, sens=sens)
    yield "group_table", table, "Fairlearn, one rate and no intervals", frame


def transforms(data):
    unit = "a stock GCN step", step(GCN(WIDTH, HIDDEN, 2, 2), data)
    solvers = {"": {}, ", reweight": {"attribute": "reweight"}, ", paper": {"variant": "paper"}}
    for name, settings in solvers.items():
        edits = ours.EDITS(**settings, progress=False)
        yield f"EDITS{name}", lambda edits=edits: cache.clear() or edits(data), *unit
    edits = ours.EDITS(progress=False)
    result = edits.fit(data)
    yield "EDITS, cached", partial(edits, data), "floor: a copy", data.clone
    yield (
        "EDITSResult.repair",
        partial(result.repair, data.x, data.sens),
        "floor: a copy",
        data.x.clone,
    )
    standardize = partial(ours.Standardize(), data)
    yield (
        "Standardize",
        standardize,
        "scikit-learn",
        partial(StandardScaler().fit_transform, data.x.numpy()),
    )
    points = 10 * data.x[:, :5].double()
    similar = partial(ours.SimilarityGraph(), Data(x=points))
    yield (
        "SimilarityGraph",
        similar,
        "floor: a k-d tree's nearest neighbours",
        lambda: KDTree(points).query(points, 2, workers=-1),
    )
    audit = partial(ours.audit, data, runs=0, progress=False)
    yield "audit", lambda: cache.clear() or audit(), *unit


def layers(data):
    for kind in (GCNConv, SAGEConv, GATConv, TransformerConv):
        wrapped, stock = (
            step(conv, data) for conv in (ours.GNFBCConv(kind(WIDTH, HIDDEN)), kind(WIDTH, HIDDEN))
        )
        yield f"GNFBCConv({kind.__name__}), a step", wrapped, "the stock layer", stock
    sizes = (WIDTH, HIDDEN, 2, 2)
    model, stock = ours.GNFBC(*sizes, dropout=0.5), GraphSAGE(*sizes, dropout=0.5)
    unit = "a stock GraphSAGE step", step(stock, data)
    yield "GNFBC, a step", step(model, data, model.feedback_loss), *unit
    wrapped = nn.wrap(GraphSAGE(*sizes, dropout=0.5))
    yield "wrap, a step", step(wrapped, data, partial(nn.model_feedback_loss, wrapped)), *unit
    yield "calibrate", partial(nn.calibrate, model, data), *unit
    beta = partial(nn.model_beta, model, data.x, data.edge_index)
    yield "model_beta, after clear_cache", lambda: nn.clear_cache() or beta(), *unit

    out, weight, (source, target) = torch.randn(len(data.x), 8), beta(), data.edge_index

    def gathered():
        chances = out.softmax(1)
        return ((chances[source] - chances[target]).square().sum(1) * weight[target]).mean()

    loss = partial(nn.feedback_loss, out, data.edge_index, weight)
    yield "feedback_loss", loss, "gathering along edges", gathered

    def plain_loop():
        optimizer = torch.optim.Adam(stock.parameters())
        for _ in range(EPOCHS):
            step(stock.train(), data)()
            optimizer.step()
            with torch.no_grad():
                stock.eval()(data.x, data.edge_index)

    for name, network in (("GraphSAGE", stock), ("GNFBC", model)):
        train = partial(ours.fit, network, data, epochs=EPOCHS, progress=False)
        yield f"fit({name})", train, "a bare loop on GraphSAGE", plain_loop


def loading(data):
    size = len(data.x)
    noise = "floor: drawing the features", partial(torch.randn, size, 32)
    for name in ("homophily_graph", "biased_attributes", "biased_structure", "three_groups"):
        yield name, partial(getattr(datasets, name), size), *noise
    with tempfile.TemporaryDirectory() as folder:
        paths = write_people(folder, size)
        read = partial(datasets.read_table, *paths, **ROLES)
        yield "read_table", read, "floor: pandas parsing", lambda: list(map(pd.read_csv, paths))
        table, frames = read(), list(map(pd.read_csv, paths))
        result, file = ours.EDITS(progress=False).fit(table.data), Path(folder, "result.npz")
        write = partial(table.write, result, Path(folder, "out"))
        yield (
            "Table.write",
            write,
            "pandas",
            lambda: [frame.to_csv(Path(folder, "bare.csv")) for frame in frames],
        )
        yield (
            "EDITSResult.save and load",
            lambda: result.save(file) or ours.EDITSResult.load(file),
            "floor: NumPy on the pairs",
            lambda: np.savez(file, result.added, result.removed) or dict(np.load(file)),
        )
