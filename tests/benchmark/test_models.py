import pytest
import torch
from torch_geometric.nn import models

from pyg_fairhet import datasets, fit, metrics
from pyg_fairhet.benchmark import catalog
from pyg_fairhet.training.task import Predictions
from pyg_fairhet.transforms.preprocessing import DropSensitive, MinMax


@pytest.fixture
def data():
    return datasets.three_groups(600, label_bias=1.0)


def train(name, data, **options):
    model = catalog.make_model(name, {"hidden_channels": 16, **options}, data, 2).eval()
    return model, fit(model, data, epochs=60)


def test_pmlp_and_fagcn_equal_pygs(data):
    pmlp, fagcn = (catalog.make_model(name, {}, data, 2).eval() for name in ("pmlp", "fagcn"))
    stock = models.PMLP(11, 64, 2, 2).eval()
    stock.load_state_dict(pmlp.state_dict())
    inputs = data.x, data.edge_index
    torch.testing.assert_close(pmlp(*inputs), stock(*inputs), atol=1e-4, rtol=1e-4)
    h = start = fagcn.first(data.x).relu()
    for conv in fagcn.convs:
        h = conv(h, start, data.edge_index)
    torch.testing.assert_close(fagcn(*inputs), fagcn.last(h))


@pytest.mark.parametrize("seed", range(3))
def test_fairgnn_narrows_the_gap_in_mean_probability_through_its_loss(seed, data):
    """Its covariance measures that. Flatter scores lower it too, so ranks may stay apart."""
    gaps = []
    for alpha in (0, 10):
        torch.manual_seed(seed)
        chance = train("fairgnn", data, alpha=alpha)[1].logits.softmax(1)[:, 1]
        gaps.append(metrics.mean_difference(chance, sens=data.sens))
    assert gaps[1] < gaps[0] / 5


@pytest.mark.parametrize(
    ("name", "terms"),
    [("fairgnn", ["covariance", "adversary"]), ("nifty", ["counterfactual", "similarity"])],
)
def test_rivals_log_their_losses_whatever_the_groups_are_called(name, terms, data):
    histories = []
    for sens in (data.sens, 4 * data.sens + 3, ["abc"[group] for group in data.sens]):
        data.sens = sens
        torch.manual_seed(0)
        histories.append(fit(catalog.make_model(name, {}, data, 2), data, epochs=2).history)
    assert histories[0] == histories[1] == histories[2]
    assert all(histories[0][0][f"{term}_loss"] > 0 for term in terms)


def test_nifty_learns_to_ignore_the_sensitive_column(data):
    other = data.x.clone()
    other[:, -1] = (data.sens + 1) % 3
    changes = []
    for name in ("gnfbc", "nifty"):
        model, result = train(name, data, backbone="sage")
        changes.append((model(other, data.edge_index) - result.logits).std() / result.logits.std())
    assert changes[1] < changes[0] / 2


def test_fairgnn_keeps_the_fairest_epoch_above_its_floor(data):
    y, groups = torch.arange(400) % 2, torch.arange(400) // 200

    def kept(mistakes, **options):
        """Each epoch wrongly rejects so many of the 100 positives in each of two groups."""
        model, scores = catalog.make_model("fairgnn", options, data, 2), []
        for epoch, counts in enumerate(mistakes):
            pred = y * (torch.arange(400) % 200 >= 2 * torch.tensor(counts)[groups])
            row = {"epoch": epoch, "val_accuracy": float((pred == y).double().mean())}
            scores.append(model.score_epoch(row, Predictions(torch.eye(2)[pred], y, groups, data)))
        return scores.index(max(scores))

    mistakes = [(100, 100), (0, 20), (11, 13), (30, 30), (2, 19)]
    assert kept(mistakes) == 2
    assert kept(mistakes, min_accuracy=0.8) == 3
    assert kept(mistakes, min_accuracy=0.945) == 4


def test_nifty_has_one_layer_and_keeps_the_epoch_of_least_validation_loss(data):
    model, scores = catalog.make_model("nifty", {}, data, 2), []
    score_epoch = model.score_epoch
    model.score_epoch = lambda *epoch: scores.append(score_epoch(*epoch)) or scores[-1]
    result = fit(model, data, epochs=20)
    assert len(model.gnn.convs) == 1
    with torch.no_grad():
        again = score_epoch({}, Predictions(result.logits, data.y, None, data))
    assert again == pytest.approx(max(scores))


def test_nifty_matches_its_views_on_the_training_nodes(data):
    model = catalog.make_model("nifty", {"noise": 0}, data, 2).eval()
    data.edge_index, losses = data.edge_index[:, :0], []
    for changed in (torch.zeros_like(data.train_mask), ~data.train_mask, data.train_mask):
        data.x = data.x + changed[:, None]
        losses.append(model.extra_loss(model(data.x, data.edge_index), data)["similarity"].item())
    assert losses[0] == losses[1] != losses[2]


def test_a_trained_nifty_loads_into_a_new_one(data):
    model, other = (catalog.make_model("nifty", {}, data, 2) for _ in range(2))
    logits = fit(model, data, epochs=2).logits
    other.load_state_dict(model.state_dict())
    torch.testing.assert_close(other.eval()(data.x, data.edge_index), logits)


def test_fairdrop_keeps_pairs_at_the_stated_rates(data):
    data.edge_index = datasets.homophily_graph(600, degree=40).edge_index
    kept = catalog.make_model("fairdrop", {}, data, 2).sample(data).edge_index
    same = [torch.eq(*data.sens[edges]).long().bincount() for edges in (kept, data.edge_index)]
    assert (same[0] / same[1]).tolist() == pytest.approx([0.75, 0.25], abs=0.03)
    assert set(map(tuple, kept.T.tolist())) == set(map(tuple, kept.flip(0).T.tolist()))


def test_only_the_sensitive_column_is_dropped(data):
    assert DropSensitive()(data).x.any(0).tolist() == [True] * 10 + [False]


def test_scaled_bail_has_the_published_bias(real_root):
    bail = datasets.Bail(real_root("fair"), MinMax())[0]
    assert metrics.attribute_bias(bail.x, bail.sens) == pytest.approx(0.9533e-3, rel=1e-3)


def test_fairgnn_measures_opportunity_on_the_favourable_class(data):
    y, groups = torch.arange(8) % 2, torch.arange(8) // 4
    val = Predictions(torch.eye(2)[y * (torch.arange(8) != 1)], y, groups, data)
    for positive, gaps in ((1, 0.25 + 0.5), (0, 0.25)):
        model = catalog.make_model("fairgnn", {"min_accuracy": 0}, data, 2, positive=positive)
        assert model.score_epoch({"val_accuracy": 1}, val) == pytest.approx(-gaps)


@pytest.mark.parametrize("name", ["fairdrop", "fairgnn", "nifty"])
def test_rivals_read_edge_weights_as_the_gcn_does(name, data):
    data.edge_weight = torch.zeros(data.num_edges)
    model = catalog.make_model(name, {}, data, 2)
    logits = fit(model, data, epochs=1).logits
    hidden = model.eval().gnn(data.x, data.edge_index[:, :0])
    torch.testing.assert_close(logits, hidden if name == "fairdrop" else model.classifier(hidden))
