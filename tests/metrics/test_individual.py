import numpy as np
import pytest
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import laplacian
from torch_geometric.data import Data
from torch_geometric.nn import GCN
from torch_geometric.utils import to_undirected

from pyg_fairhet import metrics


@pytest.fixture(params=range(3))
def edges(request):
    torch.manual_seed(request.param)
    return torch.randint(50, (2, 200))


def test_individual_unfairness_is_the_laplacians_trace(edges):
    edges, weight = to_undirected(edges, torch.rand(200).double())
    out = 1e6 + torch.randn(50, 3).double()
    matrix, centred = laplacian(coo_array((weight, tuple(edges)), (50, 50))), (out - 1e6).numpy()
    found = metrics.individual_unfairness(out, edges, weight, reduction="sum")
    assert found == pytest.approx(np.trace(centred.T @ matrix @ centred))


def test_individual_unfairness_of_a_directed_graph_is_the_mean_over_pairs(edges):
    out = torch.randn(50)
    expected = float(out[edges].diff(dim=0).square().mean())
    assert metrics.individual_unfairness(out, edges) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="no pair"):
        metrics.individual_unfairness(out, edges[:, :0])


@pytest.mark.parametrize("classes", [1, 3])
def test_flips_are_counted_with_dropout_off(classes, edges):
    x, sens, mask = torch.randn(50, 3), torch.rand(50) < 0.4, torch.arange(50) < 40
    both = [torch.cat([x, each[:, None] * 9.0 - 4], 1) for each in (sens, ~sens)]
    model, data = GCN(4, 8, 2, classes, dropout=0.5), Data(both[0].clone(), edges)
    found = metrics.counterfactual_flip_rate(model, data, column=-1, mask=mask)
    assert model.training
    assert torch.equal(data.x, both[0])
    outs = [model.eval()(each, edges) for each in both]
    before, after = (out.argmax(1) if classes > 1 else out[:, 0] > 0 for out in outs)
    assert found == pytest.approx(float((before != after)[mask].float().mean()))


def test_flips_of_a_function():
    data = Data(torch.tensor([[0.0, -1.0], [1.0, 2.0], [1.0, 3.0]]))
    assert metrics.counterfactual_flip_rate(lambda graph: graph.x[:, 0], data, column=0) == 1
    assert metrics.counterfactual_flip_rate(lambda graph: graph.x[:, 1], data, column=0) == 0
    with pytest.raises(ValueError, match="two values to swap"):
        metrics.counterfactual_flip_rate(lambda graph: graph.x[:, 0], data, column=1)


def test_the_degree_gap_is_its_mean_over_the_orders_of_ties(edges):
    degree, y = edges[1].bincount(minlength=50).numpy(), torch.randint(3, (50,))
    right, rng = (torch.rand(50).numpy() < degree / 8), np.random.default_rng(0)
    orders = np.argsort(degree[:40] + rng.random((20000, 40)))
    expected = right[orders[:, -8:]].mean() - right[orders[:, :8]].mean()
    pred = y.where(torch.tensor(right), (y + 1) % 3)
    y[40:45] = -1
    found = metrics.degree_gap(pred, y, edges, mask=torch.arange(50) < 45)
    assert found == pytest.approx(expected, abs=0.005)
