import copy

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from sklearn.metrics import roc_auc_score
from torch._subclasses import FakeTensorMode
from torch_geometric.transforms import ToSparseTensor

from pyg_fairhet import GNFBC, datasets, fit, metrics
from pyg_fairhet.nn import feedback_loss, model_beta, wrap


class TakesData(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.GCNConv(32, 3)

    def forward(self, data):
        return self.conv(data.x, data.edge_index).log_softmax(1)


MODELS = {
    "gnfbc": lambda: GNFBC(32, 16, 2, 3),
    "lazy": lambda: GNFBC(-1, 16, 2, 3, backbone="gin"),
    "wrapped": lambda: wrap(pyg.GAT(32, 16, 2, 3)),
    "stock": lambda: pyg.GCN(32, 16, 2, 3),
    "mlp": lambda: pyg.MLP([32, 16, 3]),
    "linear": lambda: torch.nn.Linear(32, 3),
    "layer": lambda: pyg.SAGEConv(32, 3),
    "data": TakesData,
    "double": lambda: GNFBC(32, 16, 2, 3).double(),
}


@pytest.fixture
def data():
    return datasets.homophily_graph(300, num_classes=3, homophily=0.8, signal=3.0)


@pytest.fixture
def rare():
    """Two classes, of which one holds a tenth of the nodes."""
    data = datasets.homophily_graph(1000, num_classes=10, num_features=10, signal=1.5)
    data.y = (data.y == 0).long()
    return data


@pytest.mark.parametrize("name", MODELS)
def test_trains_any_model(name, data, device):
    model = MODELS[name]().to(device)
    result = fit(model, data, epochs=30)
    assert result.test["accuracy"] > 0.7
    assert result.test == metrics.evaluate(result.logits, data.y, mask=data.test_mask)
    assert not model.training


def test_stops_early_and_restores_the_best_epoch(data):
    model, rows = MODELS["gnfbc"](), []
    result = fit(model, data, patience=5, lr=0.1, on_epoch=rows.append)
    assert rows == result.history
    assert len(rows) == result.best_epoch + 6 < 300
    assert result.val["accuracy"] == max(row["val_accuracy"] for row in rows)

    logits = model(data.x, data.edge_index)
    assert torch.equal(logits, result.logits)
    loss = F.cross_entropy(logits[data.val_mask], data.y[data.val_mask]).item()
    assert rows[result.best_epoch]["val_loss"] == pytest.approx(loss)


def test_the_loss_can_pick_the_epoch(data):
    result = fit(MODELS["mlp"](), data, epochs=30, lr=0.1, monitor="loss")
    assert result.best_epoch == min(result.history, key=lambda row: row["val_loss"])["epoch"]


def test_without_validation_the_last_epoch_is_kept(data):
    del data.val_mask, data.test_mask
    result = fit(MODELS["gnfbc"](), data, epochs=7, patience=1)
    assert (result.best_epoch, result.val, result.test) == (6, {}, {})


def test_equals_an_own_loop_with_one_more_line(data):
    del data.val_mask
    model = GNFBC(32, 16, 2, 3, dropout=0)
    twin = copy.deepcopy(model)
    twin.calibrate(data)
    optimizer = torch.optim.Adam(twin.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(5):
        optimizer.zero_grad()
        out = twin(data.x, data.edge_index)
        loss = F.cross_entropy(out[data.train_mask], data.y[data.train_mask])
        (loss + twin.feedback_loss(out, data.edge_index)).backward()
        optimizer.step()
    logits = fit(model, data, epochs=5).logits
    torch.testing.assert_close(logits, twin(data.x, data.edge_index), atol=1e-4, rtol=0)


def test_the_paper_variant_fits_both_of_its_passes(data):
    model = GNFBC(32, 16, 2, 3, dropout=0, variant="paper")
    graph, mask = (data.x, data.edge_index), data.train_mask
    passes = model(*graph), model.eval()(*graph)
    corrected, uncorrected = (F.cross_entropy(out[mask], data.y[mask]) for out in passes)
    edges = feedback_loss(passes[0], graph[1], model_beta(model, *graph))
    first = fit(model, data, epochs=1).history[0]
    assert first["uncorrected_loss"] == pytest.approx(uncorrected.item())
    assert first["train_loss"] == pytest.approx((corrected + uncorrected + edges).item())


def test_the_squared_error_is_equation_10(data):
    model = GNFBC(32, 16, 2, 3, dropout=0, variant="paper")
    graph = data.x, data.edge_index
    labels = {"y": data.y, "mask": data.train_mask, "reduction": "sum"}
    loss = feedback_loss(model(*graph), graph[1], model_beta(model, *graph), **labels)
    first = fit(model, data, epochs=1, criterion="squared_error").history[0]["train_loss"]
    assert first == pytest.approx((loss / data.train_mask.sum()).item())


def test_test_labels_are_never_read(data):
    def spy(logits, batch):
        assert (batch.y[batch.test_mask] == -1).all()
        return 0

    model = MODELS["gnfbc"]()
    expected = fit(copy.deepcopy(model), data, epochs=10, extra_loss=spy)
    for labels in ((data.y + 1) % 3, -1):
        data.y = data.y.where(~data.test_mask, labels)
        result = fit(copy.deepcopy(model), data, epochs=10, extra_loss=spy)
        assert torch.equal(result.logits, expected.logits)
        assert result.history == expected.history
    assert result.test == {}


def test_the_seed_decides_and_nothing_else_changes(data):
    model, before, state = MODELS["gnfbc"](), data.clone(), torch.get_rng_state()
    first, again, other = (
        fit(copy.deepcopy(model), data, epochs=3, seed=seed).logits for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(data.to_dict(), before.to_dict(), atol=0, rtol=0)


def test_the_seed_picks_a_column_and_a_missing_train_mask_is_the_other_nodes(data):
    model, other = MODELS["gnfbc"](), data.clone()
    expected = fit(copy.deepcopy(model), data, epochs=2, seed=4)
    for name in ("train_mask", "val_mask", "test_mask"):
        other[name] = torch.stack([data[name].roll(1), data[name], data[name].roll(2)], 1)
    del data.train_mask
    for form in (data, other):
        result = fit(copy.deepcopy(model), form, epochs=2, seed=4)
        assert (result.history, result.test) == (expected.history, expected.test)
    del data.val_mask, data.test_mask
    with pytest.raises(ValueError, match="must have 'train_mask'"):
        fit(model, data)


def test_unlabelled_nodes_in_a_mask_are_left_out(data):
    model, hidden = MODELS["gnfbc"](), torch.arange(300) % 7 == 0
    data.y = data.y.masked_fill(hidden, -1)[:, None]
    expected = fit(copy.deepcopy(model), data, epochs=3).history
    data.train_mask, data.val_mask = data.train_mask & ~hidden, data.val_mask & ~hidden
    assert fit(model, data, epochs=3).history == expected


@pytest.mark.parametrize("outputs", [1, 2])
def test_two_classes_are_balanced_and_picked_by_auc(outputs, rare):
    rare.sens = torch.arange(1000) % 2
    result = fit(torch.nn.Linear(10, outputs), rare, epochs=60, lr=0.05)
    auc = roc_auc_score(rare.y[rare.val_mask], result.logits.diff()[rare.val_mask])
    assert max(row["val_auc"] for row in result.history) == pytest.approx(auc)
    assert "demographic_parity_difference" in result.test

    unweighted = fit(torch.nn.Linear(10, outputs), rare, epochs=60, lr=0.05, class_weight=None)
    assert result.test["balanced_accuracy"] > unweighted.test["balanced_accuracy"] + 0.05


def test_the_favourable_class_is_obeyed(rare):
    result = fit(torch.nn.Linear(10, 2), rare, epochs=5, positive=0)
    for scores, mask in ((result.val, rare.val_mask), (result.test, rare.test_mask)):
        accepted = result.logits[mask].argmax(1) == 0
        assert scores["selection_rate"] == pytest.approx(accepted.double().mean())


def test_a_model_on_mps_is_refused(data):
    with FakeTensorMode():
        model = torch.nn.ParameterList([torch.empty(3, device="mps")])
    with pytest.raises(ValueError, match="MPS"):
        fit(model, data)


def test_edge_weights_beta_and_sparse_graphs_reach_the_model(data):
    model = GNFBC(32, 16, 2, 3, backbone="gcn")
    data.edge_weight, data.beta = torch.rand(data.num_edges), torch.rand(300)
    for form in (data, ToSparseTensor(layout=torch.sparse_csr)(data)):
        logits = fit(model, form, epochs=3).logits
        torch.testing.assert_close(
            logits, model(data.x, data.edge_index, data.edge_weight, beta=data.beta)
        )


def test_progress_is_shown_on_request(data, capsys):
    fit(MODELS["mlp"](), data, epochs=2)
    assert capsys.readouterr() == ("", "")
    fit(MODELS["mlp"](), data, epochs=2, progress=True)
    assert "val_accuracy" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["gnfbc", "mlp"])
def test_a_nan_loss_is_an_error_and_spares_the_weights(name, data):
    model, factors = MODELS[name](), iter([0, 0, torch.nan])
    with pytest.raises(ValueError, match="loss became nan in epoch 2"):
        fit(model, data, extra_loss=lambda logits, _: logits.sum() * next(factors))
    assert all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("train_mask", torch.zeros_like, "'train_mask' picks no labelled node"),
        ("val_mask", lambda mask: 2 * mask.long(), "'val_mask' must be boolean"),
        ("test_mask", torch.ones_like, "'test_mask' must not overlap 'train_mask'"),
        ("y", lambda y: y + 1, "'y' must be below the model's 3 outputs"),
        ("y", lambda y: 2 * (y % 2) - 1, "'y' holds only -1 and 1"),
        ("y", torch.zeros_like, "'y' has one class"),
        ("y", lambda y: y[1:], "'y' must have one value per node"),
        ("x", lambda x: x / 0, "'x' must be finite"),
        ("edge_index", lambda edges: edges + 1, "'edge_index' must name nodes 0 to 299"),
        ("edge_index", lambda edges: None, "must have an 'edge_index'"),
        ("beta", lambda _: torch.rand(5), "'beta' must have one value per node"),
        ("sens", lambda _: torch.ones(300), "at least two groups"),
    ],
)
def test_bad_data(name, change, message, data):
    data[name] = change(getattr(data, name, None))
    with pytest.raises(ValueError, match=message):
        fit(MODELS["gnfbc"](), data)


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 0},
        {"patience": 0},
        {"lr": -1},
        {"monitor": "auc"},
        {"criterion": "hinge"},
        {"class_weight": [1, 2]},
        {"class_weight": "even"},
        {"positive": 3},
        {"batch_size": 0},
        {"num_neighbors": [5]},
        {"distributed": True},
    ],
    ids=str,
)
def test_bad_settings(settings, data):
    with pytest.raises(ValueError, match=next(iter(settings))):
        fit(MODELS["gnfbc"](), data, **settings)


def test_beats_its_backbone_on_texas(real_root):
    data = datasets.load("texas", real_root("WebKB"))[0]
    ours, plain = (
        fit(GNFBC(data.num_features, 64, 2, 5, "gcn", variant=variant), data).test["accuracy"]
        for variant in ("default", "plain")
    )
    assert ours > plain + 0.1
