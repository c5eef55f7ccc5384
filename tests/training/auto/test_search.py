import copy
import itertools
from dataclasses import replace

import pytest
import torch
from sklearn.metrics import r2_score
from torch_geometric.data import Data, HeteroData
from torch_geometric.datasets import FakeDataset
from torch_geometric.transforms import RandomLinkSplit

from pyg_fairhet import AutoModel, autofit, datasets
from pyg_fairhet.training.auto import race, search
from pyg_fairhet.training.auto.candidates import Candidate

SHALLOW = Candidate("shallow", 0, 16, dropout=0.0, epochs=40)
LABELS = Candidate("labels", 1, 16, dropout=0.0, label_rate=0.5, epochs=40)


@pytest.fixture(autouse=True)
def candidates(monkeypatch):
    def use(*chosen):
        monkeypatch.setattr(search, "CANDIDATES", chosen)

    use(SHALLOW, LABELS)
    monkeypatch.setattr(search, "_REPEATS", 0)
    return use


def graph(nodes=300, homophily=0.9):
    return datasets.homophily_graph(num_nodes=nodes, homophily=homophily, num_classes=3, seed=0)


def run(data, **options):
    return autofit(data, progress=False, **options)


def test_labels_as_inputs_help_where_features_say_nothing(candidates):
    candidates(LABELS)
    data = graph(600)
    data.x = torch.ones(600, 1)
    result, blind = run(data), run(data, use_labels=False)
    assert result.test["accuracy"] > blind.test["accuracy"] + 0.15
    assert blind.model.labels is None
    assert result.leaderboard()["label_inputs"].tolist() == [True]


def test_no_test_label_is_read_and_the_random_state_stays():
    data = graph()
    other = copy.copy(data)
    other.y = data.y.where(~data.test_mask, (data.y + 1) % 3)
    state = torch.get_rng_state()
    assert torch.equal(run(data).logits, run(other).logits)
    assert torch.equal(state, torch.get_rng_state())


def test_no_node_sees_its_own_label(candidates):
    candidates(Candidate("labels", 2, 8, label_rate=0.5, epochs=10))
    data = graph()
    result = run(data)
    for node in data.train_mask.nonzero()[:4, 0]:
        y = result.model.labels.clone()
        y[node] = (y[node] + 1) % 3
        out = result.model(data.x, data.edge_index, y)
        assert torch.equal(out[node], result.logits[node])
        assert not torch.equal(out, result.logits)


def test_the_units_of_a_column_make_no_difference():
    data = graph()
    raw = copy.copy(data)
    raw.x = data.x * 2.0 ** torch.arange(data.num_features).remainder(30)
    torch.testing.assert_close(run(raw).logits, run(data).logits)


@pytest.mark.parametrize("chosen", [SHALLOW, LABELS], ids=lambda each: each.name)
@pytest.mark.parametrize("task", ["classification", "regression", "multilabel"])
def test_a_saved_model_predicts_on_a_grown_graph(task, chosen, candidates, tmp_path):
    candidates(chosen)
    data = graph()
    targets = {"regression": 5e4 + 1e3 * data.x[:, 0], "multilabel": (data.x[:, :2] > 0).float()}
    data.y = targets.get(task, data.y)
    result = run(data, task=task)
    result.model.save(tmp_path / "model.npz")
    model = AutoModel.load(tmp_path / "model.npz")
    x = torch.cat([data.x, data.x[:2] + 1])
    edge_index = torch.cat([data.edge_index, torch.tensor([[300, 301], [301, 300]])], 1)
    torch.testing.assert_close(model(x, edge_index)[:300], result.logits, atol=1e-4, rtol=1e-4)
    if task == "regression":
        r2 = r2_score(data.y[data.test_mask], result.logits[data.test_mask])
        assert result.test["r2"] == pytest.approx(r2, abs=1e-4)
        assert r2 > 0.4


def test_stored_labels_are_not_given_to_other_nodes(candidates):
    candidates(LABELS)
    data = graph()
    model = run(data).model
    with pytest.raises(ValueError, match="does not start with the 300 nodes"):
        model(data.x.flip(0), data.edge_index)
    assert model(data.x[:5], data.edge_index[:, :0], torch.full((5,), -1)).shape == (5, 3)


def test_edge_direction_is_used_where_it_tells(candidates):
    candidates(
        *(Candidate(str(way), 1, 16, "sage", 0.0, directed=way, epochs=60) for way in (0, 1))
    )
    x, nodes = torch.randn(600, 1), torch.arange(600)
    masks = {f"{name}_mask": nodes % 3 == i for i, name in enumerate(("train", "val", "test"))}
    ring = Data(x, torch.stack([nodes, nodes.roll(1)]), y=(x.roll(1)[:, 0] > 0).long(), **masks)
    result = run(ring)
    undirected, directed = result.trials
    assert result.test["auc"] > 0.97 > undirected.score
    assert directed.weight > 0.8


def test_a_weak_candidate_is_dropped_early(candidates):
    candidates(LABELS, Candidate("structure", 1, 8, features=False, epochs=200))
    weak = run(graph(600)).trials[1]
    assert (weak.status, len(weak.history), weak.weight) == ("dropped", 30, 0)


def test_links_and_graphs():
    data = graph()
    parts = RandomLinkSplit(0.1, 0.1, is_undirected=True)(Data(data.x, data.edge_index))
    result = run(parts, task="link")
    z = result.model(parts[0].x, parts[0].edge_index)
    torch.testing.assert_close(z, result.logits)
    assert result.test["auc"] > 0.65

    edges = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    graphs = [Data(torch.randn(3, 2) + 3 * (i % 2), edges, y=i % 2) for i in range(40)]
    assert run((graphs[:20], graphs[20:30], graphs[30:]), task="graph").test["auc"] > 0.9


def test_fairness_narrows_the_gap(candidates):
    candidates(Candidate("deep", 1, 16, epochs=60))
    data = graph(900)
    data.y = (data.x[:, 0] + data.x[:, 1] > 0).long()
    data.sens = (data.x[:, 0] > 0).long()
    plain, fair = run(data), run(data, fairness="demographic_parity")
    assert fair.test["rank_gap"] < plain.test["rank_gap"] / 2
    assert fair.test["auc"] > 0.7
    kept = fair.history[fair.best_epoch]
    assert (kept["val_auc"], kept["val_gap"]) == pytest.approx(
        (fair.val["auc"], fair.val["rank_gap"]), abs=1e-4
    )


def awkward_graph(kind):
    data = graph(120)
    data.sens = ["fm"[node % 2] for node in range(120)]
    if kind == "ten splits":
        for name in ("train_mask", "val_mask", "test_mask"):
            data[name] = torch.stack([data[name].roll(shift) for shift in range(10)], 1)
    elif kind == "no edges":
        data.edge_index = data.edge_index[:, :0]
    elif kind == "NaN labels":
        data.y = data.y.float().index_fill(0, torch.arange(20), torch.nan)
    elif kind == "a class in the test alone":
        data.y[data.test_mask.nonzero()[:3, 0]] = 4
    else:
        data.x = (10 * data.x).to(getattr(torch, kind))
    return data


@pytest.mark.filterwarnings("ignore:.* is NaN")
@pytest.mark.parametrize(
    "kind",
    ["ten splits", "no edges", "NaN labels", "a class in the test alone", "double", "half", "long"],
)
def test_awkward_graphs(kind, candidates, tmp_path):
    candidates(replace(SHALLOW, epochs=10), replace(LABELS, epochs=10))
    data = awkward_graph(kind)
    result = run(data, fairness="demographic_parity", seed=3)
    result.model.save(tmp_path / "model.npz")
    out = AutoModel.load(tmp_path / "model.npz")(data.x, data.edge_index)
    torch.testing.assert_close(out, result.logits)
    test = (data.test_mask[:, 3] if kind == "ten splits" else data.test_mask) & (data.y >= 0)
    assert result.test["accuracy"] == pytest.approx((out.argmax(1) == data.y)[test].float().mean())


@pytest.mark.parametrize("task", ["regression", "multilabel", "link", "graph", "graph regression"])
def test_each_task_with_fairness(task, candidates):
    candidates(replace(SHALLOW, epochs=10), replace(LABELS, epochs=10))
    data = awkward_graph("double")
    if task == "link":
        data = RandomLinkSplit(0.2, 0.2, is_undirected=True)(data)
    elif task.startswith("graph"):
        y = data.y % 2 if task == "graph" else data.x[:, 0]
        rows = zip(data.x.split(2), y, data.sens, strict=False)
        graphs = [Data(x, torch.tensor([[0], [1]]), y=y, sens=sens) for x, y, sens in rows]
        data = graphs[:20], graphs[20:40], graphs[40:]
    else:
        data.y = (data.x[:, :2] > 0).float().index_fill(0, torch.arange(20), torch.nan)
    result = run(data, task=task.split()[-1], fairness="demographic_parity")
    assert result.logits.isfinite().all()
    assert 0 <= result.test["rank_gap"] <= 0.5


def test_a_node_that_is_validated_is_not_shown_its_label(candidates):
    candidates(replace(LABELS, epochs=10))
    data = graph(120)
    data.train_mask = data.train_mask | data.val_mask
    assert (run(data).model.labels[data.val_mask] == -1).all()


@pytest.mark.parametrize(
    ("owner", "name", "calls"), [(AutoModel, "build", 1), (race.Race, "standard_error", 0)]
)
def test_an_interrupt_outside_training_keeps_the_best(owner, name, calls, candidates, monkeypatch):
    candidates(replace(SHALLOW, epochs=10), replace(LABELS, epochs=10))
    original, counter = getattr(owner, name), itertools.count()

    def interrupted(*args):
        if next(counter) == calls:
            raise KeyboardInterrupt
        return original(*args)

    monkeypatch.setattr(owner, name, interrupted)
    result = run(graph(120))
    assert result.val["accuracy"] == pytest.approx(max(trial.score for trial in result.trials))


@pytest.mark.parametrize(("trials", "epoch"), [(1, 3), (1, 12), (2, 3)])
def test_an_interrupt_keeps_the_best_model_so_far(trials, epoch, monkeypatch):
    record = race.Race.record

    def interrupted(self, row):
        record(self, row)
        if (len(self.trials), row["epoch"]) == (trials, epoch):
            raise KeyboardInterrupt

    monkeypatch.setattr(race.Race, "record", interrupted)
    if (trials, epoch) == (1, 3):  # There is no model yet.
        with pytest.raises(KeyboardInterrupt):
            run(graph())
        return
    result = run(graph())
    assert [trial.weight for trial in result.trials] == [1, 0][:trials]
    assert result.trials[-1].status == "interrupted"
    assert result.val["accuracy"] == pytest.approx(result.trials[0].score)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"val_mask": None}, {}, "validation nodes"),
        ({"y": torch.zeros(300, dtype=torch.long)}, {}, "one class"),
        ({"y": torch.rand(300)}, {}, "class"),
        ({"y": torch.arange(300.0) % 60}, {}, "'regression'"),
        ({"y": torch.arange(300) * 10**7}, {}, "task='regression'"),
        ({"y": None}, {}, "labels 'y'"),
        ({}, {"time_limit": 1e-4}, "too short"),
        ({}, {"fairness": "demographic_parity"}, "'sens'"),
    ],
)
def test_bad_input(change, options, message):
    data = Data(**graph().to_dict() | change)
    with pytest.raises(ValueError, match=message):
        run(data, **options)


def test_hetero_data_is_refused():
    with pytest.raises(ValueError, match="got HeteroData"):
        run(HeteroData())


def test_labels_to_predict_with_may_be_an_array_but_no_fractions(candidates):
    candidates(replace(LABELS, epochs=10))
    data = graph()
    model = run(data).model
    expected = model(data.x, data.edge_index, y=data.y)
    assert torch.equal(model(data.x, data.edge_index, y=data.y.numpy()), expected)
    with pytest.raises(ValueError, match="must hold class numbers"):
        model(data.x, data.edge_index, y=data.y / 2)


def test_a_dataset_or_parts_with_no_task_get_a_hint():
    with pytest.raises(ValueError, match=r"dataset\[0\]"):
        run(FakeDataset())
    with pytest.raises(ValueError, match="task='link'"):
        run(RandomLinkSplit(is_undirected=True)(graph()))
