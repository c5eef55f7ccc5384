import pytest
import torch
from torch_geometric.data import Data, HeteroData

from pyg_fairhet import DirichletEnergy
from pyg_fairhet.metrics import dirichlet_energy, energy_to_beta
from tests.graphs import random_graph


@pytest.mark.parametrize("variant", ["default", "paper"])
def test_stores_node_attributes_that_are_sliced(variant):
    x, edge_index = random_graph(10, 3)
    data = Data(x, edge_index, edge_weight=torch.rand(edge_index.size(1)))
    out = DirichletEnergy(variant)(data)
    assert "beta" not in data
    assert torch.equal(out.energy, dirichlet_energy(x, edge_index, data.edge_weight))
    assert torch.equal(out.beta, energy_to_beta(out.energy, variant))
    assert torch.equal(out.subgraph(torch.tensor([2, 5])).beta, out.beta[[2, 5]])


def test_names_are_settings():
    transform = DirichletEnergy(energy_name="e", beta_name="b")
    assert repr(transform) == "DirichletEnergy(variant='default', energy_name='e', beta_name='b')"
    assert set(transform(Data(*random_graph(5, 2))).keys()) == {"x", "edge_index", "e", "b"}


@pytest.mark.parametrize(
    ("data", "message"),
    [(Data(), "'x' must be"), (Data(torch.ones(2, 2)), "'edge_index'"), (HeteroData(), "'Data'")],
)
def test_bad_input(data, message):
    with pytest.raises(ValueError, match=message):
        DirichletEnergy()(data)
