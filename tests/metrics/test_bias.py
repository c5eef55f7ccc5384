import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance

from pyg_fairhet import datasets, metrics


def test_published_values(real_root):
    root = real_root("fair")
    german, bail = datasets.German(root)[0], datasets.Bail(root)[0]
    credit = datasets.Credit(root, edges="rebuilt")[0]
    for data, sens in (bail, 0), (credit, 1):  # The paper scales these two to [-1, 1].
        data.x = 2 * (data.x - data.x.amin(0)) / (data.x.amax(0) - data.x.amin(0)) - 1
        data.x[:, sens] = data.sens
    found = [metrics.attribute_bias(data.x, data.sens) for data in (german, bail, credit)]
    assert found == pytest.approx([6.32822e-3, 0.95330e-3, 2.46333e-3], rel=1e-5)
    found = [
        metrics.structural_bias(data.x, data.edge_index, data.sens, betas=betas)
        for data, betas in [(german, (1.9,)), (bail, (1.9,)), (german, (1.0, 0.9))]
    ]
    assert found == pytest.approx([10.39578e-3, 1.09807e-3, 9.75235e-3], rel=1e-5)


@given(edges=st.integers(0, 60), alpha=st.floats(0, 1), seed=st.integers(0, 999))
def test_matches_the_dense_equations(edges, alpha, seed):
    torch.manual_seed(seed)
    x, sens = torch.randn(12, 3).double(), torch.arange(12) % 3 - 1
    x[:, 1] = 0
    edge_index = torch.randint(12, (2, edges)).unique(dim=1) if edges else torch.zeros(2, 0).long()
    eye = torch.eye(12).double()
    adj = eye.index_put(tuple(edge_index.flip(0)), eye[0, 0])
    step = alpha * adj / torch.outer(adj.sum(1), adj.sum(1)).sqrt() + (1 - alpha) * eye
    reach = (step + 0.9 * step @ step) @ torch.nn.functional.normalize(x, dim=0)
    expected = [wasserstein_distance(column[sens == 0], column[sens == 1]) for column in reach.T]

    found = metrics.structural_bias(x, edge_index, sens, alpha, per_feature=True)
    assert found.tolist() == pytest.approx(expected)
    assert metrics.structural_bias(x, edge_index, sens, alpha) == pytest.approx(sum(expected) / 2)


@pytest.mark.parametrize("dtype", [torch.long, torch.half, torch.bfloat16, torch.double])
def test_any_type_gives_the_same_value(dtype, device):
    x, sens = torch.randint(100, (50, 4)), torch.arange(50) % 2
    expected = metrics.attribute_bias(x.float(), sens)
    assert metrics.attribute_bias(x.to(device, dtype), sens) == pytest.approx(expected, rel=1e-5)


def test_units_do_not_matter():
    x, sens = torch.randn(20, 2), ["a", "b"] * 10
    scaled = metrics.attribute_bias(x * torch.tensor([1e30, 1e-30]), sens)
    assert scaled == pytest.approx(metrics.attribute_bias(x, sens))
    assert metrics.attribute_bias(0 * x, sens) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.tensor([[0, 1], [0, torch.nan]])}, r"x\[1, 1\] is nan"),
        ({"x": torch.tensor([[torch.inf], [0]])}, r"x\[0, 0\] is inf"),
        ({"edge_index": torch.tensor([[0], [2]])}, r"edge_index\[1, 0\] is 2"),
        ({"edge_weight": torch.tensor([-1.0])}, r"edge_weight\[0\] is -1"),
        ({"sens": [0, 1, 1]}, r"'sens' must have one value per node \(2\), got 3"),
        ({"betas": ()}, "'betas'"),
    ],
)
def test_bad_input(change, message):
    inputs = {"x": torch.eye(2), "edge_index": torch.tensor([[0], [1]]), "sens": [0, 1]}
    with pytest.raises(ValueError, match=message):
        metrics.structural_bias(**inputs | change)
