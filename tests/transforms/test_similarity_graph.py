import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torch_geometric.data import Batch, Data, HeteroData

from pyg_fairhet import SimilarityGraph, datasets


@given(n=st.integers(2, 60), threshold=st.sampled_from([0.3, 0.5, 0.9]), seed=st.integers(0, 999))
def test_matches_the_dense_rule(n, threshold, seed):
    torch.manual_seed(seed)
    x = torch.randint(6, (n, 2)) ** 2  # Repeated rows and tied distances.
    similarity = torch.tensor(1 / (1 + cdist(x, x)))
    linked = (similarity > threshold * similarity.sort().values[:, -2:-1]).fill_diagonal_(False)
    found = SimilarityGraph(threshold)(Data(x=x)).edge_index
    assert torch.equal(found, (linked | linked.T).nonzero().T)


def test_reproduces_published_edges(real_root):
    german, bail = datasets.German(real_root("fair")), datasets.Bail(real_root("fair"))
    scale = [german.feature_names.index(name) for name in ("LoanAmount", "Age", "LoanDuration")]
    for data, transform in (
        (german[0], SimilarityGraph(0.8, scale)),
        (bail[0], SimilarityGraph(0.6)),
    ):
        out = transform(Data(x=data.x.clone()))
        assert torch.equal(out.edge_index, data.edge_index)
        assert torch.equal(out.x, data.x)


def test_drops_stale_edge_attributes():
    data = Data(torch.randn(5, 2), torch.tensor([[0], [1]]), torch.ones(1, 3), y=torch.ones(5))
    assert set(SimilarityGraph()(data).keys()) == {"x", "edge_index", "y"}


def test_scaling_all_columns_removes_units():
    x, transform = torch.randn(50, 2).double(), SimilarityGraph(scale=True)
    a, b = (transform(Data(x=x * torch.tensor(unit))).edge_index for unit in ([1, 1], [1, 1024]))
    assert torch.equal(a, b)


def test_refuses_a_nearly_complete_graph_at_once():
    with pytest.raises(ValueError, match="more than 50,000,000 links"):
        SimilarityGraph()(Data(x=torch.zeros(20_000, 2)))


def test_one_node_has_no_edges():
    assert SimilarityGraph()(Data(x=torch.ones(1, 2))).num_edges == 0


def test_leaves_no_old_graph_and_links_no_two_graphs():
    data = Data(x=torch.randn(5, 2), adj_t=torch.eye(5).to_sparse_csr())
    assert "adj_t" not in SimilarityGraph()(data)
    with pytest.raises(ValueError, match="SimilarityGraph got a Batch"):
        SimilarityGraph()(Batch.from_data_list([Data(x=data.x)] * 2))
    with pytest.raises(ValueError, match="'x' must be a tensor"):
        SimilarityGraph()(HeteroData(user={"x": data.x}))
