import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from pyg_fairhet.metrics import dirichlet_energy, energy_to_beta


def along_edges(x, edge_index, weight):
    x, weight, (source, target) = x.double(), weight.double(), edge_index
    sent, received = (x.new_zeros(len(x)).index_add(0, end, weight) for end in edge_index)
    gap = x[target] / received[target, None].sqrt() - x[source] / sent[source, None].sqrt()
    return x.new_zeros(len(x)).index_add(0, target, weight * gap.square().sum(1)) / 4


def ring(size):
    nodes = torch.arange(size)
    return torch.stack([nodes.repeat(2), torch.cat([nodes.roll(1), nodes.roll(-1)])])


def test_a_path_by_hand(device):
    x = torch.tensor([[1.0], [2**0.5], [3.0], [7.0]], device=device)
    edge_index = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]], device=device)
    torch.testing.assert_close(dirichlet_energy(x, edge_index), x.new_tensor([0, 1, 1, 0]))


@given(
    nodes=st.integers(1, 9),
    edges=st.integers(0, 40),
    width=st.sampled_from([1, 3, 20]),
    seed=st.integers(0, 999),
)
def test_directed_and_weighted_graphs(nodes, edges, width, seed):
    torch.manual_seed(seed)
    x = torch.randn(nodes, width, requires_grad=True)
    graph = torch.randint(nodes, (2, edges)), torch.rand(edges) + 0.1
    ours, expected = dirichlet_energy(x, *graph), along_edges(x, *graph).float()
    torch.testing.assert_close(ours, expected, atol=1e-5, rtol=1e-4)
    gradients = (torch.autograd.grad(each.sum(), x) for each in (ours, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_a_large_common_part_does_not_cancel_the_result():
    x, edge_index = 1e3 + torch.randn(50, 8), ring(50)
    expected = along_edges(x, edge_index, torch.ones(100)).float()
    torch.testing.assert_close(dirichlet_energy(x, edge_index), expected, atol=0, rtol=1e-3)
    assert not dirichlet_energy(x[:1].expand(50, 8), edge_index).any()


@pytest.mark.parametrize("dtype", [torch.long, torch.bool, torch.half])
def test_narrow_features_are_widened(dtype):
    x = torch.randint(300, (9, 3)).to(dtype)
    assert torch.equal(dirichlet_energy(x, ring(9)), dirichlet_energy(x.float(), ring(9)))


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30))
def test_beta_is_one_minus_the_mid_rank(values):
    expected = 1 - (rankdata(values) - 0.5) / len(values)
    assert energy_to_beta(values).tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("variant", ["default", "paper"])
def test_energies_equal_up_to_rounding_give_one_half(variant):
    angle = torch.arange(12) * torch.pi / 6
    energy = dirichlet_energy(torch.stack([angle.sin(), angle.cos()], 1), ring(12))
    for each in (energy, torch.zeros(12)):
        assert energy_to_beta(each, variant).tolist() == [0.5] * 12


@pytest.mark.parametrize("variant", ["default", "paper"])
def test_beta_within_each_graph(variant):
    energy, batch = torch.randint(6, (40,)).float(), torch.randint(3, (40,))
    beta = energy_to_beta(energy, variant, batch)
    for graph in range(3):
        inside = batch == graph
        torch.testing.assert_close(beta[inside], energy_to_beta(energy[inside], variant))


def test_bad_input():
    x = torch.ones(4, 2)
    with pytest.raises(ValueError, match=r"x\[0, 0\] is inf"):
        dirichlet_energy(x / 0, ring(4))
    with pytest.raises(ValueError, match="'edge_index' must name nodes 0 to 3"):
        dirichlet_energy(x, ring(5))
    with pytest.raises(ValueError, match="'edge_weight' must not be negative"):
        dirichlet_energy(x, ring(4), -torch.ones(8))
    with pytest.raises(ValueError, match="'energy' must not be negative"):
        energy_to_beta([1.0, -1.0])
