import copy

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToSparseTensor, ToUndirected
from torch_geometric.utils import to_undirected

from pyg_fairhet import EDITS, EDITSResult, datasets, metrics


def words(n=600, width=300):
    """The group, a category, a signed number and rare words, ten of which favour one group."""
    sens = torch.arange(n) % 3
    chance = 0.01 + 0.15 * (sens[:, None] == 1) * (torch.arange(width) < 10)
    level = torch.where(torch.rand(n) < 0.1 * sens, 0, torch.randint(4, (n,)))
    columns = sens, F.one_hot(level), torch.randn(n) + sens, torch.rand(n, width) < chance
    source = torch.multinomial(1.0 + sens, n, replacement=True)
    edge_index = to_undirected(torch.stack([source, (source + 3 * torch.randint(1, 99, (n,))) % n]))
    sens[:30] = -1
    return Data(x=torch.column_stack(columns), edge_index=edge_index, sens=sens)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("settings", [{}, {"attribute": "reweight", "z": 2, "sens": 0}])
def test_sparse_features_are_repaired_as_dense_ones(layout, settings, tmp_path):
    data, edits = words(), EDITS(**settings)
    sparse = Data(x=data.x.to_sparse(layout=layout), edge_index=data.edge_index, sens=data.sens)
    out, result = edits(sparse), edits.fit(sparse, measure=False)
    assert out.x.layout == layout
    assert torch.equal(out.x.to_dense(), edits(data).x)
    assert not torch.equal(out.x.to_dense()[:, 5], data.x[:, 5])
    result.save(tmp_path / "fit")
    repaired = EDITSResult.load(tmp_path / "fit")(sparse).x
    assert repaired.layout == layout
    assert torch.equal(repaired.to_dense()[30:], out.x.to_dense()[30:])


def test_the_figures_of_sparse_features_are_those_of_dense_ones():
    data = words()
    sparse = Data(x=data.x.to_sparse(), edge_index=data.edge_index, sens=data.sens)
    result, out, dense = EDITS().fit(sparse), EDITS()(sparse), EDITS().fit(data)
    x, after = out.x.to_dense(), result.bias_after
    assert result.added.size(1) > 0
    assert after.attribute == pytest.approx(metrics.attribute_bias(x, data.sens), rel=1e-4)
    structural = metrics.structural_bias(x, out.edge_index, data.sens)
    assert after.structural == pytest.approx(structural, rel=1e-4)
    assert result.changed.nodes == dense.changed.nodes
    assert result.changed.distance_by_column == pytest.approx(dense.changed.distance_by_column)
    assert result.leakage.neighbors_before == pytest.approx(
        dense.leakage.neighbors_before, abs=0.02
    )


def test_features_that_would_not_fit_in_memory_if_dense():
    n, sens = 100_000, torch.arange(100_000) % 2
    column = torch.randint(1, 300_000, (n,)) * (torch.rand(n) > 0.1 + 0.1 * sens)
    x = torch.sparse_coo_tensor(
        torch.stack([torch.arange(n), column]), torch.rand(n) + 1, check_invariants=True
    )
    out = EDITS(structure=False)(Data(x=x, sens=sens)).x
    gaps = [
        metrics.rank_gap((each @ torch.eye(x.size(1), 1))[:, 0], sens=sens) for each in (x, out)
    ]
    assert gaps[1] < gaps[0] / 2


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("weighted", [False, True])
def test_adj_t_is_edited_as_edge_index_is(layout, weighted):
    data, to_adj_t = datasets.biased_structure(300), ToSparseTensor(layout=layout)
    data.edge_kind = data.edge_index[0] % 5
    if weighted:
        data.edge_weight = 1.0 + data.edge_index[0] % 3
    given = to_adj_t(copy.copy(data))
    out, expected = EDITS()(given), to_adj_t(EDITS()(data))
    assert (out.adj_t.layout, set(out.keys())) == (layout, set(expected.keys()))
    assert torch.equal(out.adj_t.to_dense(), expected.adj_t.to_dense())
    assert torch.equal(out.edge_kind, expected.edge_kind)
    assert EDITS().fit(given, measure=False).added.size(1) * 2 == out.edge_added.sum() > 0
    assert "edge_index" not in given


def test_adj_t_and_sparse_features_of_users_and_items():
    data, user = HeteroData(), torch.randint(200, (2000,))
    data["user"].x, data["user"].sens = torch.eye(200).to_sparse(), torch.arange(200) % 2
    data["item"].x = torch.eye(60).to_sparse_csr()
    pairs = torch.stack([user, 2 * torch.randint(30, (2000,)) + user % 2]).unique(dim=1)
    data["user", "buys", "item"].edge_index = pairs
    given = ToSparseTensor(layout=torch.sparse_csr)(ToUndirected()(data))
    edits = EDITS(node_type="user")
    out = edits(given)
    assert not torch.equal(out["buys"].adj_t.to_dense(), given["buys"].adj_t.to_dense())
    assert torch.equal(out["buys"].adj_t.to_dense(), out["rev_buys"].adj_t.to_dense().T)
    assert edits.fit(given).leakage.neighbors_before > 0.9
