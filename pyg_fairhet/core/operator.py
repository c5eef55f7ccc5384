"""The sparse graph operator behind every propagation in the package."""

import warnings
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.utils import add_remaining_self_loops

from pyg_fairhet.core.sparse import coo
from pyg_fairhet.core.wasserstein import sort_rows

with warnings.catch_warnings():
    # torch warns once a process that CSR is in beta. Trigger that here, where it is silenced.
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    torch.zeros(1, 1).to_sparse_csr()

# From this many columns on, the CPU kernel of embedding bags outruns the CSR product.
_WIDE = 16


class GraphOperator:
    """A square sparse matrix in CSR form, whose row ``i`` gathers the messages to node ``i``.

    ``operator @ x`` is differentiable in ``x``, and its backward pass is one product with the
    transpose, which is built on first use and kept.

    Args:
        rowptr: Where each row starts in ``col``, with shape ``[N + 1]``.
        col: The column of each entry, sorted within rows.
        value: The value of each entry.
        width: The number of columns, if it is not square. Then it serves for products alone, and
            the caller sets ``transposed``.

    Example:
        >>> operator = GraphOperator.from_edges(torch.tensor([[0, 1], [2, 2]]), num_nodes=3)
        >>> operator @ torch.tensor([[1.0], [2.0], [4.0]])
        tensor([[0.],
                [0.],
                [3.]])
    """

    def __init__(
        self, rowptr: Tensor, col: Tensor, value: Tensor, width: int | None = None
    ) -> None:
        self.rowptr, self.col, self.value = rowptr, col, value
        self.num_nodes = len(rowptr) - 1
        self.width = self.num_nodes if width is None else width

    @classmethod
    def from_edges(
        cls,
        edge_index: Tensor,
        num_nodes: int,
        edge_weight: Tensor | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> "GraphOperator":
        """The operator that sums over incoming edges. Repeated edges add up, as in PyG."""
        source, target = _narrow(edge_index, num_nodes)
        keys = source.add(target, alpha=num_nodes)
        if edge_weight is None:
            keys, value = sort_rows(keys), torch.ones_like(keys, dtype=dtype)
        else:
            keys, order = keys.sort()
            value = edge_weight.to(dtype).index_select(0, order)
        if (keys[1:] == keys[:-1]).any():
            keys, entry = keys.unique_consecutive(return_inverse=True)
            value = value.new_zeros(len(keys)).index_add_(0, entry, value)
        return cls.from_keys(keys, num_nodes, value)

    @classmethod
    def from_keys(cls, keys: Tensor, num_nodes: int, value: Tensor) -> "GraphOperator":
        """The operator with entries at the sorted, distinct ``keys = row * num_nodes + col``."""
        starts = torch.arange(num_nodes + 1, device=keys.device, dtype=keys.dtype) * num_nodes
        small = max(len(keys), num_nodes) < 2**31
        rowptr = torch.searchsorted(keys, starts, out_int32=small)
        return cls(rowptr, (keys % num_nodes).to(rowptr.dtype), value)

    @property
    def row(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.rowptr.diff(), output_size=len(self.col))

    @cached_property
    def transposed(self) -> "GraphOperator":
        """The operator of the graph with every edge reversed. It shares what is the same."""
        edge_index = torch.stack([self.row, self.col])
        other = self.from_edges(edge_index, self.num_nodes, self.value, self.value.dtype)
        if not (torch.equal(other.rowptr, self.rowptr) and torch.equal(other.col, self.col)):
            return other
        value = self.value if torch.equal(other.value, self.value) else other.value
        return GraphOperator(self.rowptr, self.col, value)

    @property
    def is_symmetric(self) -> bool:
        """Whether the operator equals its transpose."""
        return self.transposed.value is self.value

    def to_scipy(self) -> csr_array:
        """The matrix for SciPy, on the CPU."""
        arrays = tuple(each.numpy(force=True) for each in (self.value, self.col, self.rowptr))
        return csr_array(arrays, (self.num_nodes, self.width))

    def degree(self) -> Tensor:
        """The sum of each row, that is, each node's weighted in-degree."""
        return (self @ self.value.new_ones(self.num_nodes, 1))[:, 0]

    def scale(self, rows: Tensor, columns: Tensor | None = None) -> "GraphOperator":
        """``diag(rows) @ self @ diag(columns)``."""
        factor = rows.index_select(0, self.row)
        if columns is not None:  # In this order, rounding keeps a symmetric operator symmetric.
            factor *= columns.index_select(0, self.col)
        return GraphOperator(self.rowptr, self.col, self.value * factor)

    def normalized(self) -> "GraphOperator":
        """GCN's normalisation, :math:`D^{-1/2} A D^{-1/2}`. It adds no self-loops."""
        scale = gcn_scale(self.degree())
        return self.scale(scale, scale)

    def add_sampled_(self, out: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """``out += left[i] . right[j]`` for each entry ``(i, j)``, with no temporary."""
        if len(self.col) > 0:
            matrix = GraphOperator(self.rowptr, self.col, out)._csr()
            torch.sparse.sampled_addmm(matrix, left, right.T, out=matrix)
        return out

    def add_product_(self, out: Tensor, x: Tensor) -> Tensor:
        """``out += self @ x`` with no temporary and no autograd, in the operator's precision."""
        with torch.no_grad(), torch.autocast(x.device.type, enabled=False):
            return out.addmm_(self._csr(), x)

    def reweighted_product(self, value: Tensor, x: Tensor) -> Tensor:
        """``self @ x`` with other entries, differentiable in both ``value`` and ``x``."""
        return F.embedding_bag(
            self.col, x, self.rowptr, mode="sum", per_sample_weights=value, include_last_offset=True
        )

    def __matmul__(self, x: Tensor) -> Tensor:
        if x.is_sparse:
            indices = torch.stack([self.row, self.col]).long()
            matrix = coo(indices, self.value.to(x.dtype), (self.num_nodes, self.width))
            return torch.sparse.mm(matrix, x)
        if x.requires_grad and torch.is_grad_enabled():
            return _Product.apply(self, x)
        with torch.autocast(x.device.type, enabled=False):  # CSR has no half-precision kernels.
            return self._multiply(x.to(self.value.dtype).contiguous()).to(x.dtype)

    def _multiply(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dtype == torch.float32 and x.dim() == 2 and x.size(1) >= _WIDE:
            return self.reweighted_product(self.value, x.detach())
        return self._csr() @ x

    def _csr(self) -> Tensor:
        size = (self.num_nodes, self.width)
        return torch.sparse_csr_tensor(
            self.rowptr, self.col, self.value, size, check_invariants=False
        )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: GraphOperator, x: Tensor) -> Tensor:
        ctx.operator = operator
        return operator @ x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.operator.transposed @ grad


def _narrow(edge_index: Tensor, num_nodes: int) -> Tensor:
    """``edge_index`` in the smallest type that can number every pair of nodes."""
    return edge_index.to(torch.int if num_nodes**2 < 2**31 else torch.long)


def inverse_power(degree: Tensor, exponent: float = 1.0) -> Tensor:
    """``degree ** -exponent``, and 0 where the degree is 0."""
    return degree.pow(-exponent).masked_fill_(degree == 0, 0)


def gcn_scale(degree: Tensor) -> Tensor:
    """The diagonal of :math:`D^{-1/2}`, for scaling features where scaling edges costs more."""
    return inverse_power(degree, 0.5)


def looped_operator(
    edge_index: Tensor,
    num_nodes: int,
    edge_weight: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
) -> GraphOperator:
    """:math:`A + I`, where a node that has a self-loop gets no second one."""
    edge_index = _narrow(edge_index, num_nodes)
    if edge_weight is None and not torch.eq(*edge_index).any():  # The usual case, made quick.
        loops = torch.arange(num_nodes, dtype=edge_index.dtype, device=edge_index.device)
        edge_index = torch.cat([edge_index, loops.expand(2, -1)], 1)
    else:
        edge_index, edge_weight = add_remaining_self_loops(edge_index, edge_weight, 1.0, num_nodes)
    return GraphOperator.from_edges(edge_index, num_nodes, edge_weight, dtype)


def gcn_operator(
    edge_index: Tensor,
    num_nodes: int,
    edge_weight: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
) -> GraphOperator:
    r""":math:`D^{-1/2} (A + I) D^{-1/2}`, on the :func:`looped_operator`."""
    return looped_operator(edge_index, num_nodes, edge_weight, dtype).normalized()
