"""Sparse features, which the package holds as a coalesced COO tensor with no stored zeros.

Of torch's layouts it is the one that PyG can sample, batch and copy.
"""

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array
from torch import Tensor

from pyg_fairhet.core.edges import edge_keys

# A dense matrix is worth making sparse from this width on, with at most this share filled.
_LEAST_WIDTH, _MOST_FILLED = 512, 0.05


def is_sparse(x: Tensor) -> bool:
    """Whether ``x`` has any of the sparse layouts."""
    return x.layout != torch.strided


def to_coo(x: Tensor) -> Tensor:
    """A matrix of any layout in the package's sparse form, which the functions below expect."""
    x = x.to_sparse_coo().coalesce()
    if x.dense_dim() > 0:  # Stored as whole rows.
        part = x.values().to_sparse_coo()
        row, col = part.indices()
        x = coo(torch.stack([x.indices()[0, row], col]), part.values(), x.shape)
    filled = x.values() != 0
    return x if filled.all() else coo(x.indices()[:, filled], x.values()[filled], x.shape)


def coo(indices: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The matrix with entries at ``indices``, which are distinct and in row-major order."""
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=True, check_invariants=False
    )


def with_values(x: Tensor, values: Tensor) -> Tensor:
    """``x`` with other values in the same places."""
    return coo(x.indices(), values, x.shape)


def to_scipy(x: Tensor) -> csr_array:
    """``x`` for SciPy, on the CPU."""
    x = x.detach().cpu()
    return csr_array((x.values().numpy(), tuple(x.indices().numpy())), x.shape)


def from_scipy(matrix: coo_array | csr_array) -> Tensor:
    """The inverse of :func:`to_scipy`."""
    matrix = matrix.tocsr()
    matrix.sum_duplicates()
    matrix = matrix.tocoo()
    indices = torch.from_numpy(np.stack([matrix.row, matrix.col])).long()
    return to_coo(coo(indices, torch.from_numpy(matrix.data), matrix.shape))


def count_filled(x: Tensor, dim: int) -> Tensor:
    """``x.count_nonzero(dim)``, dense or sparse."""
    if not x.is_sparse:
        return x.count_nonzero(dim)
    return x.indices()[1 - dim].bincount(minlength=x.size(1 - dim))


def select_columns(x: Tensor, columns: Tensor) -> Tensor:
    """``x[:, columns]``, dense or sparse, for a mask or for distinct column numbers."""
    numbers = column_numbers(columns)
    if not x.is_sparse:
        return x.gather(1, numbers.expand(len(x), -1))
    place = numbers.new_full((x.size(1),), -1)
    place[numbers] = torch.arange(len(numbers), device=x.device)
    indices = torch.stack([x.indices()[0], place[x.indices()[1]]])
    kept = (indices[1] >= 0).nonzero()[:, 0]
    return _entries(indices[:, kept], x.values()[kept], (len(x), len(numbers)))


def column_numbers(columns: Tensor) -> Tensor:
    """The numbers of ``columns``, which may be a mask."""
    return columns.nonzero()[:, 0] if columns.dtype == torch.bool else columns


def _entries(indices: Tensor, values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """:func:`coo` for distinct ``indices`` in any order."""
    keys = edge_keys(indices[0], indices[1], shape[1])
    if (keys[1:] > keys[:-1]).all():
        return coo(indices, values, shape)
    order = keys.argsort()
    return coo(indices[:, order], values[order], shape)


def without_empty_columns(x: Tensor) -> Tensor:
    """A sparse ``x`` without the columns that hold only zeros. A dense one is left as it is."""
    return select_columns(x, count_filled(x, 0) > 0) if x.is_sparse else x


def contents(x: Tensor) -> tuple[Tensor, ...]:
    """The dense tensors that hold ``x``, of any layout, to be hashed or measured."""
    if not is_sparse(x):
        return (x,)
    if x.layout == torch.sparse_csr:
        return x.crow_indices(), x.col_indices(), x.values()
    x = x.to_sparse_coo().coalesce()
    return x.indices(), x.values()


def take_rows(x: Tensor, rows: Tensor) -> Tensor:
    """``x[rows]``, dense or sparse."""
    if not x.is_sparse:
        return x.index_select(0, rows)
    return from_scipy(to_scipy(x)[rows.numpy(force=True)]).to(x.device)


def dense_columns(x: Tensor, columns: Tensor) -> Tensor:
    """:func:`select_columns` as a dense matrix, for a few columns."""
    return select_columns(x, columns).to_dense()


def scale_columns(x: Tensor, factors: Tensor) -> Tensor:
    """``x * factors``, dense or sparse."""
    if not x.is_sparse:
        return x * factors
    return to_coo(with_values(x, x.values() * factors[x.indices()[1]]))


def replace_columns(x: Tensor, columns: Tensor, new: Tensor) -> Tensor:
    """A copy of ``x`` with ``new``, of the same layout, in the :func:`select_columns`."""
    numbers = column_numbers(columns)
    if not x.is_sparse:
        return x.scatter(1, numbers.expand_as(new), new)
    row, col = new.indices()
    placed = _entries(torch.stack([row, numbers[col]]), new.values(), x.shape)
    stays = x.values().new_ones(x.size(1)).index_fill_(0, numbers, 0)
    return to_coo(scale_columns(x, stays) + placed)


def sparse_if_mostly_zero(x: Tensor) -> Tensor:
    """``x`` in the sparse form, if it is wide and so empty that this saves time."""
    if x.is_sparse or not x.is_cpu or x.size(1) < _LEAST_WIDTH:
        return x
    filled = x.numpy() != 0
    if np.count_nonzero(filled) > _MOST_FILLED * filled.size:
        return x
    indices = torch.from_numpy(np.stack(np.divmod(np.flatnonzero(filled), x.size(1))))
    return coo(indices, x[indices[0], indices[1]], x.shape)


def to_layout(x: Tensor, like: Tensor) -> Tensor:
    """``x`` in the layout of ``like``."""
    if not is_sparse(like):
        return x.to_dense()
    blocks = like.layout in (torch.sparse_bsr, torch.sparse_bsc)
    return x.to_sparse(layout=like.layout, blocksize=like.values().shape[1:] if blocks else None)
