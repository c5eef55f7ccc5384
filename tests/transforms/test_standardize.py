import pytest
import torch
from sklearn.preprocessing import StandardScaler, scale
from torch_geometric.data import Data, HeteroData

from pyg_fairhet import Standardize, StandardizeResult


def test_matches_scikit_learn_at_any_magnitude():
    x = torch.randn(30, 4) * torch.tensor([1e-30, 1, 1e30, 0]) + torch.tensor([0, 5, 0, 0.1])
    data = Data(x=x.clone())
    expected = torch.tensor(scale(x.double() / x.abs().amax(0))).float()
    torch.testing.assert_close(Standardize()(data).x, expected)
    assert torch.equal(data.x, x)
    torch.testing.assert_close(Standardize().fit(data)(data).x, expected)


@pytest.mark.parametrize("dtype", [torch.float, torch.double, torch.half, torch.long])
def test_a_new_node_is_scaled_as_the_training_nodes_were(dtype):
    x = (100 * torch.randn(41, 3) + 500).to(dtype)
    out = Standardize().fit(Data(x=x[:40]))(Data(x=x[40:])).x
    expected = StandardScaler().fit(x[:40].double()).transform(x[40:].double())
    assert out.dtype == (dtype if dtype.is_floating_point else torch.float)
    torch.testing.assert_close(out, torch.tensor(expected).to(out.dtype))


@pytest.mark.parametrize("value", [0.0, 0.1, -1e300])
def test_a_column_that_was_constant_stays_zero(value):
    scaler = Standardize().fit(Data(x=torch.full((999, 1), value, dtype=torch.double)))
    assert scaler(Data(x=torch.tensor([[5.0]]))).x.item() == 0


def test_one_node_is_not_enough_to_fit():
    for call in (Standardize(), Standardize().fit):
        with pytest.raises(ValueError, match=r"one node.*Standardize\(\).fit\(train\)"):
            call(Data(x=torch.ones(1, 3)))


def test_each_node_type_has_its_own_scale(tmp_path):
    data = HeteroData(user={"x": 9 * torch.randn(20, 2)}, item={"x": torch.rand(7, 3)})
    data["tag"].num_nodes = 4
    Standardize().fit(data).save(tmp_path / "scale")
    scaler = StandardizeResult.load(tmp_path / "scale")
    for out in (scaler(data), Standardize()(data)):
        for name, x in data.x_dict.items():
            torch.testing.assert_close(out[name].x, torch.tensor(scale(x.double())).float())
    sampled = HeteroData(user={"x": data["user"].x[:1]}, item={"x": torch.zeros(0, 3)})
    assert torch.equal(scaler(sampled)["user"].x, scaler(data)["user"].x[:1])
    with pytest.raises(ValueError, match=r"node types \['user', 'item'\], got 'shop'"):
        scaler(HeteroData(shop={"x": torch.ones(1, 2)}))


def test_different_fits_differ_as_a_pre_transform():
    first, second = (Standardize().fit(Data(x=torch.randn(5, 2))) for _ in range(2))
    assert repr(first) != repr(second)
