import math

import networkx as nx
import pytest
import torch
from sklearn.metrics import normalized_mutual_info_score
from torch_geometric.utils import subgraph, to_undirected

from pyg_fairhet import datasets
from pyg_fairhet.metrics import adjusted_homophily, label_informativeness

MEASURES = [adjusted_homophily, label_informativeness]


@pytest.mark.parametrize("homophily", [0.0, 0.3, 0.9])
def test_matches_networkx_and_scikit_learn(homophily, device):
    data = datasets.homophily_graph(200, homophily=homophily)
    graph = nx.Graph(data.edge_index.T.tolist())
    nx.set_node_attributes(graph, dict(enumerate(data.y.tolist())), "y")
    expected = [
        nx.attribute_assortativity_coefficient(graph, "y"),
        normalized_mutual_info_score(*data.y[data.edge_index]),
    ]
    data = data.to(device)
    assert [measure(data.edge_index, data.y) for measure in MEASURES] == pytest.approx(expected)


@pytest.mark.parametrize("measure", MEASURES)
def test_ignores_direction_loops_and_hidden_labels(measure):
    data = datasets.homophily_graph(200)
    edge_index, y, mask = data.edge_index, data.y, data.train_mask
    expected = pytest.approx(measure(to_undirected(subgraph(mask, edge_index)[0]), y))
    one_way = edge_index[:, edge_index[0] < edge_index[1]]
    assert measure(torch.cat([one_way, torch.arange(200).repeat(2, 1)], 1), y, mask) == expected
    assert measure(edge_index, (7 * y).where(mask, -1)) == expected


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(("y", "cause"), [([1, 1, 0], "one class"), ([-1, 0, 1], "missing")])
def test_is_nan_where_undefined(measure, y, cause):
    with pytest.warns(UserWarning, match=cause):
        assert math.isnan(measure(torch.tensor([[0], [1]]), y))


def test_a_link_counts_once_however_it_is_listed():
    edges = torch.tensor([[0, 1, 2, 3, 0, 1, 1], [1, 0, 3, 2, 2, 3, 3]])
    assert adjusted_homophily(edges, [0, 0, 1, 1]) == 0
    assert label_informativeness(edges, [0, 0, 1, 1]) == pytest.approx(0)
