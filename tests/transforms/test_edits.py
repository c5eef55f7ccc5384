"""What the transform does to a graph."""

import copy
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.datasets import Planetoid
from torch_geometric.nn.models import GCN
from torch_geometric.transforms import Compose, ToSparseTensor
from torch_geometric.utils import degree

from pyg_fairhet import EDITS, Standardize, datasets, fit, metrics
from pyg_fairhet.core import cache
from pyg_fairhet.edits import solve

VARIANTS = [{}, {"attribute": "reweight"}, {"variant": "paper", "epochs": 30}]


def edges_of(data):
    return set(map(tuple, data.edge_index.T.tolist()))


def both_ways(pairs):
    return set(map(tuple, torch.cat([pairs, pairs.flip(0)], 1).T.tolist()))


def messy_graph(seed, n=150, groups=2):
    """Segregated and directed, with loops, repeated edges, and isolated and ungrouped nodes."""
    torch.manual_seed(seed)
    sens = torch.arange(n) % groups
    edge_index = torch.randint(n - 5, (2, 6 * groups * n))
    edge_index = edge_index[:, sens[edge_index[0]] == sens[edge_index[1]]][:, : n * (1 + seed % 4)]
    x = torch.randn(n, 4) + 0.5 * sens[:, None]
    return Data(x=x, edge_index=edge_index, sens=sens.masked_fill(torch.rand(n) < 0.05, -1))


@given(st.integers(0, 999), st.integers(2, 4), st.floats(0, 1), st.integers(1, 3))
def test_promises_hold_on_messy_graphs(seed, groups, budget, hops):
    data = messy_graph(seed, groups=groups)
    edits = EDITS(attribute=None, budget=budget, hops=hops, seed=seed)
    result, out = edits.fit(data), edits(data)
    added, removed = both_ways(result.added), both_ways(result.removed)
    assert edges_of(out) == (edges_of(data) - removed) | added
    assert not added & edges_of(data)
    assert all(a != b for a, b in added | removed)
    linked = {(a, b) for a, b in both_ways(data.edge_index) if a != b}
    assert removed <= linked
    assert len(added) + len(removed) <= budget * len(linked)
    assert {a for a, _ in linked} <= {a for a, b in both_ways(out.edge_index) if a != b}
    assert list(result.history) == sorted(result.history, reverse=True)
    before, after = (metrics.structural_bias(g.x, g.edge_index, g.sens) for g in (data, out))
    assert after <= before * (1 + 1e-5)


@pytest.mark.parametrize("attribute", ["transport", "reweight"])
def test_biased_attributes_are_repaired_and_the_rest_stays(attribute, device):
    data = datasets.biased_attributes().to(device)
    out = EDITS(attribute=attribute)(data)
    assert out.x[:, :2].any() == (attribute == "transport")
    assert (out.x[data.sens == 0, :2].mean(0) - out.x[data.sens == 1, :2].mean(0)).abs().max() < 0.1
    assert torch.equal(out.x[:, 2:], data.x[:, 2:])
    assert torch.equal(out.edge_index, data.edge_index)


@pytest.mark.parametrize("settings", VARIANTS)
def test_biased_structure_is_mended(settings, device):
    data = datasets.biased_structure().to(device)
    out = EDITS(**settings)(data)
    before, after = (metrics.structural_bias(g.x, g.edge_index, g.sens) for g in (data, out))
    assert after < 0.9 * before
    assert out.x.device == out.edge_index.device == data.x.device
    assert out.is_undirected()
    assert out.is_coalesced()


def test_a_degree_that_reveals_the_group_is_evened_out():
    sens = torch.arange(600) % 2
    ends = torch.multinomial(1.0 + sens, 8000, replacement=True).view(2, -1)
    data = Data(x=torch.ones(600, 1), edge_index=torch.cat([ends, ends.flip(0)], 1), sens=sens)
    data.x = torch.cat([data.x, torch.rand(600, 1)], 1)
    before, after = (
        degree(g.edge_index[0], 600).view(-1, 2).mean(0) for g in (data, EDITS()(data))
    )
    assert after.diff().abs() < 0.75 * before.diff().abs()


def test_a_fair_graph_is_left_alone(real_root):
    data = Planetoid(real_root("Planetoid"), "Cora")[0]
    data.sens = torch.randint(2, (data.num_nodes,))
    out = EDITS()(data)
    assert torch.equal(out.x, data.x)
    assert len(edges_of(out) ^ edges_of(data)) <= 0.01 * data.num_edges


def test_a_stock_gcn_trains_fairer_on_german(real_root):
    scores = []
    for transform in (Standardize(), Compose([EDITS(), Standardize()])):
        data, runs = datasets.German(real_root("fair"), transform)[0], []
        for seed in range(3):
            model = GCN(27, 16, 2, 2)
            fit(model, data, seed=seed)
            logits = model.eval()(data.x, data.edge_index)
            runs.append(metrics.evaluate(logits, data.y, sens=data.sens, mask=~data.train_mask))
        scores.append({key: np.mean([run[key] for run in runs]) for key in ("rank_gap", "auc")})
    assert scores[1]["rank_gap"] < 0.6 * scores[0]["rank_gap"]
    assert scores[1]["auc"] > scores[0]["auc"] - 0.04


def test_masking_settings():
    data = datasets.three_groups(900)
    assert EDITS().fit(data).masked == (10,)
    assert EDITS(attribute="reweight").fit(data).masked == (0, 1, 10)
    lenient = EDITS(attribute="reweight", mask_threshold=2).fit(data)
    assert lenient.masked == (10,)
    assert 0 < lenient.weights[0] < 0.5
    assert EDITS(z=0).fit(data).masked == ()
    assert EDITS(z=1).fit(data).masked == (10,)
    assert EDITS(z=2, protect=[-1]).fit(data).masked == (0, 1)
    assert torch.equal(EDITS(protect=[0])(data).x[:, 0], data.x[:, 0])


def test_a_one_hot_category_is_masked_whole():
    sens = torch.arange(900) % 2
    level = torch.where(torch.rand(900) < 0.6 * sens, 0, torch.randint(1, 9, (900,)))
    data = Data(x=torch.cat([torch.randn(900, 1), torch.eye(9)[level]], 1), sens=sens)
    assert EDITS(structure=False).fit(data).masked == tuple(range(1, 10))


def test_either_module_can_be_off():
    data = datasets.three_groups(300)
    features, edges = EDITS(structure=False)(data), EDITS(attribute=None)(data)
    assert torch.equal(features.edge_index, data.edge_index)
    assert torch.equal(features.x, EDITS()(data).x)
    assert torch.equal(edges.x, data.x)
    assert edges_of(edges) != edges_of(data)


@pytest.mark.parametrize("settings", VARIANTS)
def test_reads_no_labels_and_changes_nothing_outside(settings):
    data = datasets.three_groups(300)
    data.edge_weight = torch.rand(data.num_edges)
    saved, states = data.clone(), (torch.get_rng_state(), np.random.get_state(), random.getstate())
    first = EDITS(**settings)(data)
    torch.testing.assert_close(data.to_dict(), saved.to_dict(), atol=0, rtol=0)
    np.testing.assert_equal(
        (torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()),
        (states[0].numpy(), *states[1:]),
    )
    cache.clear()
    data.y = data.y[torch.randperm(300)]
    with torch.inference_mode(), torch.autocast("cpu"):
        second = EDITS(**settings)(data.clone())
    assert torch.equal(first.x, second.x)
    assert torch.equal(first.edge_index, second.edge_index)


@pytest.mark.parametrize("settings", VARIANTS)
def test_the_number_of_threads_does_not_matter(settings):
    data, outputs, threads = datasets.biased_structure(12_000), [], torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            cache.clear()
            outputs.append(EDITS(**settings)(data))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(outputs[0].x, outputs[1].x)
    assert torch.equal(outputs[0].edge_index, outputs[1].edge_index)


@pytest.mark.parametrize("settings", VARIANTS[:2])
def test_chunks_do_not_change_what_is_reached(settings, monkeypatch):
    data = datasets.three_groups(600)
    whole = EDITS(**settings).fit(data)
    cache.clear()
    monkeypatch.setattr("pyg_fairhet.core.chunks.CHUNK_SIZE", 2000)
    monkeypatch.setattr("pyg_fairhet.core.chunks.CACHE_SIZE", 2000)
    chunked = EDITS(**settings).fit(data)
    cache.clear()
    torch.testing.assert_close(chunked.weights, whole.weights)
    assert chunked.history[0] == pytest.approx(whole.history[0], rel=0.02)
    assert chunked.bias_after.structural == pytest.approx(whole.bias_after.structural, rel=0.1)


def test_the_seed_matters():
    data = datasets.biased_structure(300)
    assert edges_of(EDITS(seed=1)(data)) != edges_of(EDITS(seed=2)(data))


@pytest.mark.parametrize("fill", [None, 2])
def test_edge_attributes_follow_their_edges(fill):
    data = messy_graph(3)
    data.edge_index[:, :400] = 2 * torch.randint(70, (2, 400))  # So that some must go.
    count = data.num_edges
    data.edge_weight, data.edge_attr = torch.rand(count) + 2, torch.randn(count, 3)
    data.edge_type, data.trusted = (torch.arange(count) % 5).clamp(max=2), torch.rand(count) < 0.9
    data.edge_label_index, data.edge_label = torch.zeros_like(data.edge_index), torch.ones(count)
    edits = EDITS(attribute=None, fill_value=fill)
    result, out = edits.fit(data), edits(data)
    assert min(result.added.numel(), result.removed.numel()) > 0
    removed = both_ways(result.removed)
    kept = torch.tensor([tuple(edge) not in removed for edge in data.edge_index.T.tolist()])
    old = int(kept.sum())
    assert torch.equal(out.edge_index[:, :old], data.edge_index[:, kept])
    for key in ("edge_weight", "edge_attr", "edge_type", "trusted"):
        assert torch.equal(out[key][:old], data[key][kept])
        assert len(out[key]) == out.num_edges == old + result.added.numel()
    for key in ("edge_weight", "edge_attr"):
        assert (out[key][old:] - (fill or data[key].mean(0))).abs().max() < 1e-6
    assert (out.edge_type[old:] == 2).all()
    assert not out.trusted[old:].any()
    assert torch.equal(out.edge_label_index, data.edge_label_index)
    assert len(out.edge_label) == count


def test_node_attributes_stay_when_there_are_as_many_edges_as_nodes():
    data = messy_graph(0, n=400)
    data.edge_weight, data.y = torch.rand(400), torch.arange(400)
    out = EDITS(attribute=None)(data)
    assert len(out.edge_weight) == out.num_edges != 400
    assert torch.equal(out.y, data.y)


@pytest.mark.parametrize("order", ["row", "col"])
def test_an_edge_index_object_stays_valid(order):
    data = datasets.biased_structure(300)
    plain = EDITS()(data)
    edges = data.edge_index if order == "row" else data.edge_index.flip(0)
    data.edge_index = EdgeIndex(edges.int(), sort_order=order, is_undirected=True)
    out = EDITS()(data)
    assert (out.edge_index.validate().sort_order, out.edge_index.dtype) == (order, torch.int)
    assert edges_of(out) == edges_of(plain)


def test_sens_may_be_a_column_text_or_any_numbers():
    data = datasets.three_groups(300)
    expected = EDITS()(data).edge_index
    data.text, data.codes = np.array(["a", "b", "c"])[data.sens].tolist(), data.sens * 4.0 + 3
    for sens, labels in ((10, (0, 1, 2)), ("text", ("a", "b", "c")), ("codes", (3, 7, 11))):
        assert EDITS(sens).fit(data).groups == labels
        assert torch.equal(EDITS(sens)(data).edge_index, expected)


def test_several_attributes_are_read_as_their_intersections():
    a, b = torch.randint(2, (2, 2000))
    b[:7] = -1
    x = torch.stack([a, b, (a ^ b) + 0.1 * torch.randn(2000), torch.randn(2000)], 1)
    data = Data(x=x, a=a, b=b, sens=torch.stack([a, b], 1))
    assert EDITS("a", structure=False).fit(data).masked == (0,)
    for sens in (["a", "b"], [0, "b"], "sens"):
        result = EDITS(sens, attribute="reweight", structure=False).fit(data)
        assert result.groups == ((0, 0), (0, 1), (1, 0), (1, 1))
        assert (result.masked, result.num_ungrouped) == ((0, 1, 2), 7)


def test_hetero_data_is_debiased_within_one_node_type():
    plain, data = datasets.three_groups(300), HeteroData()
    data["user"].x, data["user"].sens, data["item"].x = plain.x, plain.sens, torch.ones(5, 2)
    data["user", "knows", "user"].edge_index = plain.edge_index
    data["user", "knows", "user"].since = torch.ones(plain.num_edges)
    data["user", "buys", "item"].edge_index = torch.tensor([[0], [4]])
    with pytest.raises(ValueError, match="'node_type' must be one of 'user', 'item', got None"):
        EDITS()(data)
    assert EDITS(node_type="user").fit(data).masked == EDITS().fit(plain).masked
    data["user", "blocks", "user"].edge_index = torch.tensor([[0], [1]])
    for wrong in (None, "sells", ("item", "buys", "user")):
        with pytest.raises(ValueError, match="'edge_type' must be one of those at 'user'"):
            EDITS(node_type="user", edge_type=wrong)(data)
    out, expected = EDITS(node_type="user", edge_type="knows")(data), EDITS()(plain)
    assert out.validate()
    assert torch.equal(out["user"].x, expected.x)
    assert torch.equal(out["knows"].edge_index, expected.edge_index)
    assert len(out["knows"].since) == expected.num_edges
    assert out["buys"].edge_index is data["buys"].edge_index
    assert data["knows"].edge_index is plain.edge_index


def test_goes_before_to_sparse_tensor():
    data = datasets.biased_structure(300)
    out = Compose([EDITS(), ToSparseTensor(layout=torch.sparse_csr)])(copy.copy(data))
    assert len(out.adj_t.values()) == EDITS()(data).num_edges


def test_only_a_long_fit_shows_a_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr(solve, "PROGRESS_DELAY", 1000)
    EDITS(seed=5)(messy_graph(1))
    monkeypatch.setattr(solve, "PROGRESS_DELAY", 0)
    EDITS(seed=6, progress=False)(messy_graph(1))
    assert capsys.readouterr().err == ""
    EDITS(seed=7)(messy_graph(1))
    assert "EDITS:" in capsys.readouterr().err
