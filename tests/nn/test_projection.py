import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd.functional import jacobian

from pyg_fairhet.nn import projection
from pyg_fairhet.nn.projection import project


def words(rows=40):
    return torch.randn(rows, 300) * (torch.rand(rows, 300) < 0.02)


@given(rows=st.integers(1, 200), width=st.sampled_from([1, 5, 32]), seed=st.integers(0, 99))
def test_equals_the_dense_product_in_values_and_gradients(rows, width, seed):
    torch.manual_seed(seed)
    x, weight = words(rows), torch.randn(width, 300, requires_grad=True)
    assert projection._is_mostly_zero(x)
    ours, dense = project(x, weight), F.linear(x, weight)
    torch.testing.assert_close(ours, dense)
    grads = [torch.autograd.grad(out.square().sum(), weight) for out in (ours, dense)]
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [1, 9, 90])
@pytest.mark.parametrize("again", [False, True])
def test_a_large_product_equals_torchs_own(monkeypatch, width, again):
    monkeypatch.setattr(projection, "_LEAST_PRODUCTS", 0)
    monkeypatch.setattr(projection, "_HAS_ONEDNN", True)
    inputs = [torch.randn(rows, 70, requires_grad=True) for rows in (330, width)]
    results = []
    for function in (project, F.linear):
        out = function(*inputs).mul_(0.1)
        grads = torch.autograd.grad(out.sin().sum(), inputs, create_graph=again)
        if again:
            grads = torch.autograd.grad(sum(grad.square().mean() for grad in grads), inputs)
        results.append([out, grads, torch.autograd.grad(function(*inputs).sum(), inputs)])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_a_large_product_has_a_vectorised_jacobian(monkeypatch):
    monkeypatch.setattr(projection, "_LEAST_PRODUCTS", 0)
    monkeypatch.setattr(projection, "_HAS_ONEDNN", True)
    inputs = torch.randn(6, 5), torch.randn(3, 5)
    ours, dense = (jacobian(function, inputs, vectorize=True) for function in (project, F.linear))
    torch.testing.assert_close(ours, dense)


@pytest.mark.parametrize("edit", ["change", "add", "remove", "move"])
def test_notices_any_edit_in_place(edit):
    x, weight = words(), torch.randn(16, 300)
    x[0, :2] = torch.tensor([1.0, 0])
    project(x, weight)
    x.numpy()[0, :2] = {"change": (2, 0), "add": (1, 1), "remove": (0, 0), "move": (0, 1)}[edit]
    torch.testing.assert_close(project(x, weight), F.linear(x, weight))


def test_features_that_are_explained_get_their_gradient():
    x, weight = words().requires_grad_(), torch.randn(16, 300)
    project(x, weight).sum().backward()
    torch.testing.assert_close(x.grad, weight.sum(0).expand_as(x))


def test_features_of_another_width_are_refused():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        project(words(), torch.randn(16, 301))
