"""What speed.py times beyond node classes: other tasks, their measures, autofit and serving."""

import copy
import tempfile
from functools import partial

import fairlearn.metrics
import pandas as pd
import sklearn.metrics
import torch
import torch.nn.functional as F
from sklearn.calibration import calibration_curve
from sklearn.preprocessing import QuantileTransformer
from speed_cases import EPOCHS, HIDDEN, WIDTH, Case, graph, step
from tables import ROLES, write_people
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAE, GCN, GraphSAGE, global_mean_pool
from torch_geometric.transforms import RandomLinkSplit

import pyg_fairhet as ours
from pyg_fairhet import datasets, metrics, nn, training
from pyg_fairhet.sklearn import EDITSTransformer


def tasks(size):
    data = graph(size)
    for family in (fits, automatic, of_decisions, of_tasks, serving):
        yield from (Case(*case) for case in family(data))


def bare_loop(model, loss):
    """As many epochs as fit gets, with no validation."""

    def work():
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(EPOCHS):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

    return work


def fits(data):
    def fit(given, width, **options):
        model = ours.GNFBC(WIDTH, HIDDEN, 2, width)
        return partial(ours.fit, model, given, epochs=EPOCHS, **options)

    stock, beside = GraphSAGE(WIDTH, HIDDEN, 2, 2), "a bare loop on GraphSAGE"
    loop = bare_loop(stock, lambda: F.cross_entropy(stock(data.x, data.edge_index), data.y))
    for fairness in ("demographic_parity", "equal_opportunity"):
        yield f"fit, {fairness}", fit(data, 2, fairness=fairness), beside, loop
    for task, y in (("regression", data.x[:, :2]), ("multilabel", (data.x[:, :2] > 0).float())):
        yield f"fit, {task}", fit(copy.copy(data).update({"y": y}), 2, task=task), beside, loop

    split = RandomLinkSplit(0.05, 0.1, is_undirected=True, add_negative_train_samples=False)
    train, val, _ = split(Data(data.x, data.edge_index))
    gae = GAE(GCN(WIDTH, HIDDEN, 2, 32))
    loop = bare_loop(
        gae, lambda: gae.recon_loss(gae.encode(train.x, train.edge_index), train.edge_label_index)
    )
    yield "fit, link", fit((train, val), 32, task="link"), "a bare loop on GAE", loop

    graphs = [Data(x, torch.randint(len(x), (2, 4 * len(x))), y=i % 2) for i, x in pieces(data)]
    parts = graphs[::5] + graphs[1::5] + graphs[2::5], graphs[3::5]

    def pooled_loss():
        (batch,) = DataLoader(parts[0], len(graphs))
        out = global_mean_pool(stock(batch.x, batch.edge_index), batch.batch)
        return F.cross_entropy(out, batch.y)

    yield "fit, graph", fit(parts, 2, task="graph"), beside, bare_loop(stock, pooled_loss)


def pieces(data):
    return enumerate(data.x.split(25))


def automatic(data):
    unit = "a stock GCN step", step(GCN(WIDTH, HIDDEN, 2, 2), data)
    search = partial(ours.autofit, data, max_trials=2, progress=False)
    yield "autofit, two trials", search, *unit
    yield (
        "ColumnEncoder",
        lambda: nn.ColumnEncoder().fit(data.x)(data.x),
        "scikit-learn's QuantileTransformer",
        partial(QuantileTransformer(output_distribution="normal").fit_transform, data.x.numpy()),
    )
    yield "GNFBCBlock, a step", step(nn.GNFBCBlock(WIDTH), data), *unit
    embed = partial(nn.LabelInput(2, HIDDEN), data.y)
    yield "LabelInput", embed, "floor: a lookup", partial(torch.nn.Embedding(2, HIDDEN), data.y)


def of_decisions(data):
    y, sens = data.y, data.sens
    chance = (data.x[:, 0] + 2 * y - 1).sigmoid()
    pred = (chance > 0.5).long()
    frame = partial(
        fairlearn.metrics.MetricFrame,
        metrics=fairlearn.metrics.selection_rate,
        y_true=y,
        y_pred=pred,
        sensitive_features=sens,
    )
    for name in ("gap_intervals", "reference_table", "predictive_parity_difference"):
        work = partial(getattr(metrics, name), pred, y, sens=sens)
        yield name, work, "Fairlearn, one rate and no intervals", frame
    curve = "scikit-learn's ROC curve", partial(sklearn.metrics.roc_curve, y, chance)
    yield "threshold_table", partial(metrics.threshold_table, chance, sens=sens), *curve
    table = partial(metrics.calibration_table, chance, y, sens=sens)
    yield (
        "calibration_table",
        table,
        "scikit-learn, one group",
        partial(calibration_curve, y, chance),
    )
    yield (
        "fairness_loss",
        partial(training.fairness_loss, chance, sens),
        "floor: a sort",
        chance.sort,
    )
    rows = pd.DataFrame({"group": sens, "outcome": y, "risk": chance})
    table = datasets.read_table(rows, False, sens="group", label="outcome")
    audit = partial(ours.audit, table, score="risk", threshold=0.5, progress=False)
    yield "audit of scores", audit, "Fairlearn, one rate and no intervals", frame


def of_tasks(data):
    x, edges, sens = data.x, data.edge_index, data.sens
    (source, target), pred = edges, (x[:, 0] > 0).long()
    r2 = "scikit-learn's R²", partial(sklearn.metrics.r2_score, x[:, 1], x[:, 0])
    yield "mean_difference", partial(metrics.mean_difference, x[:, 0], sens=sens), *r2
    yield "evaluate_regression", partial(metrics.evaluate_regression, *x.T[:2], sens=sens), *r2
    labels = (x[:, 4:8] > 0).long()
    yield (
        "evaluate_multilabel",
        partial(metrics.evaluate_multilabel, x[:, :4], labels, sens=sens),
        "scikit-learn's AUC",
        partial(sklearn.metrics.roc_auc_score, labels, x[:, :4]),
    )
    gather = "floor: the groups of each pair", lambda: sens[source] == sens[target]
    parity = partial(metrics.link_parity_difference, pred[source], edges, sens=sens)
    yield "link_parity_difference", parity, *gather
    yield "degree_gap", partial(metrics.degree_gap, pred, data.y, edges), *gather
    yield (
        "individual_unfairness",
        partial(metrics.individual_unfairness, x, edges),
        "gathering along edges",
        lambda: (x[source] - x[target]).square().sum(1).mean(),
    )
    top = partial(metrics.top_k_links, x[:1000], 10, targets=x)
    yield "top_k_links", top, "a dense product", lambda: (x[:1000] @ x.T).topk(10)
    lists = torch.randint(len(x), (len(x), 10))
    exposure = partial(metrics.exposure_difference, lists, sens=sens)
    yield "exposure_difference", exposure, "floor: the groups listed", lambda: sens[lists]
    model, marked = GCN(WIDTH, HIDDEN, 2, 2).eval(), copy.copy(data)
    marked.x = torch.cat([sens[:, None], x[:, 1:]], 1)
    flips = partial(metrics.counterfactual_flip_rate, model, marked, column=0)
    yield (
        "counterfactual_flip_rate",
        flips,
        "floor: one pass",
        torch.no_grad()(lambda: model(x, edges)),
    )


def serving(data):
    scaler = ours.Standardize().fit(data)
    yield "StandardizeResult", partial(scaler, data), "floor: a copy", data.x.clone
    with tempfile.TemporaryDirectory() as folder:
        nodes, _ = write_people(folder, len(data.x))
        table, rows = datasets.read_table(nodes, False, **ROLES), pd.read_csv(nodes)
        repair = table.repair(ours.EDITS(structure=False, progress=False).fit(table.data))
        parse = "floor: pandas parsing", partial(pd.read_csv, nodes)
        yield "TableRepair", partial(repair, nodes), *parse
        features = rows.drop(columns=[ROLES["id"], ROLES["label"]])
        transformer = EDITSTransformer(sens=ROLES["sens"])
        yield "EDITSTransformer", partial(transformer.fit_transform, features), *parse
