import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.nn import GCNConv
from torch_geometric.utils import to_dense_adj

from pyg_fairhet.core.operator import GraphOperator, gcn_operator


@given(n=st.integers(1, 9), edges=st.integers(0, 40), seed=st.integers(0, 999))
def test_matches_the_dense_matrix(n, edges, seed):
    torch.manual_seed(seed)
    edge_index, weight = torch.randint(n, (2, edges)), torch.rand(edges).double()
    dense = torch.zeros(n, n).double().index_put_(tuple(edge_index.flip(0)), weight, True)
    operator = copy.deepcopy(GraphOperator.from_edges(edge_index, n, weight, torch.double))
    x, grad = torch.randn(n, 3).double().requires_grad_(), torch.randn(n, 3).double()

    torch.testing.assert_close(operator @ x, dense @ x)
    torch.testing.assert_close(torch.autograd.grad(operator @ x, x, grad)[0], dense.T @ grad)
    torch.testing.assert_close(operator.add_product_(grad.clone(), x), grad + dense @ x)
    torch.testing.assert_close(operator.reweighted_product(2 * operator.value, x), 2 * dense @ x)
    torch.testing.assert_close(operator.degree(), dense.sum(1))
    assert operator.is_symmetric == torch.equal(dense, dense.T)
    torch.testing.assert_close(
        operator.add_sampled_(operator.value.clone(), x.detach(), grad),
        (dense + x.detach() @ grad.T)[dense > 0],
    )


@pytest.mark.parametrize("edges", [0, 30])
def test_wide_products_match_the_dense_matrix(edges):
    edge_index, weight = torch.randint(9, (2, edges)), torch.rand(edges)
    dense = torch.zeros(9, 9).index_put_(tuple(edge_index.flip(0)), weight, True)
    x, grad = torch.randn(40, 9).T.requires_grad_(), torch.randn(9, 40)
    out = GraphOperator.from_edges(edge_index, 9, weight) @ x
    torch.testing.assert_close(out, dense @ x)
    torch.testing.assert_close(torch.autograd.grad(out, x, grad)[0], dense.T @ grad)


def test_gcn_operator_matches_pyg(device):
    edge_index = torch.tensor([[0, 1, 1, 2, 2], [1, 0, 2, 2, 0]], device=device)
    weight, x = torch.rand(5, device=device), torch.randn(4, 3, device=device)
    conv = GCNConv(3, 3, bias=False).to(device)
    torch.testing.assert_close(
        gcn_operator(edge_index, 4, weight) @ conv.lin(x), conv(x, edge_index, weight)
    )


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_keeps_half_precision(dtype):
    edge_index, x = torch.tensor([[0, 1], [1, 0]]), torch.randn(2, 3).to(dtype)
    out = GraphOperator.from_edges(edge_index, 2) @ x
    torch.testing.assert_close(out, to_dense_adj(edge_index)[0].to(dtype) @ x)
