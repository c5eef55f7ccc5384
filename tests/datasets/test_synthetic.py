import pytest
import torch
from torch_geometric.transforms import AddSelfLoops, Constant
from torch_geometric.utils import homophily

from pyg_fairhet import datasets, metrics

GRAPHS = [datasets.biased_attributes, datasets.biased_structure, datasets.three_groups]


@pytest.mark.parametrize(("make", "degree"), list(zip(GRAPHS, [2, 8.85, 16.8], strict=True)))
def test_mean_degree_is_the_papers_at_any_size(make, degree):
    for n in (1000, 20_001):
        data = make(n)
        assert data.validate()
        assert data.is_undirected()
        assert data.num_edges / n == pytest.approx(degree, rel=0.08)
        assert data.y.sum() == n // 2
    assert make(6).num_nodes == 6


@pytest.mark.parametrize("make", GRAPHS)
def test_seeded(make):
    state = torch.get_rng_state()
    assert all(torch.equal(value, make(50)[key]) for key, value in make(50))
    assert not torch.equal(make(50).x, make(50, seed=1).x)
    assert torch.equal(state, torch.get_rng_state())


def test_bias_is_where_the_name_says():
    def bias(data):
        own = metrics.attribute_bias(data.x[:, :2], data.sens)
        return own, metrics.structural_bias(data.x[:, :2], data.edge_index, data.sens, 1, [1])

    own, propagated = bias(datasets.biased_attributes())
    assert propagated < 0.7 * own
    own, propagated = bias(datasets.biased_structure())
    assert propagated > 3 * own


def test_label_bias_ties_labels_to_groups():
    fair, unfair = (datasets.biased_structure(4000, label_bias=shift) for shift in (0, 1))
    assert metrics.demographic_parity_difference(fair.y, sens=fair.sens) < 0.05
    assert metrics.demographic_parity_difference(unfair.y, sens=unfair.sens) > 0.25


@pytest.mark.parametrize("share", [0.0, 0.2, 0.9, 1.0])
def test_homophily_is_as_asked(share):
    data = datasets.homophily_graph(2001, homophily=share, num_classes=4, degree=8)
    assert homophily(data.edge_index, data.y) == pytest.approx(share, abs=0.01)
    assert data.num_edges / data.num_nodes == pytest.approx(8, abs=0.1)
    assert data.is_undirected()
    assert not data.has_self_loops()


@pytest.mark.parametrize("name", ["homophily_graph", "three_groups"])
def test_generated_graphs_load_by_name(tmp_path, name):
    steps = {"pre_transform": AddSelfLoops(), "transform": Constant()}
    data = datasets.load(name, tmp_path, num_nodes=60, seed=3, **steps)[0]
    assert torch.equal(data.x[:, :-1], getattr(datasets, name)(60, seed=3).x)
    assert data.has_self_loops()
    assert not list(tmp_path.iterdir())
