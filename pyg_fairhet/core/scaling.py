"""Putting feature columns on a common scale."""

import torch
from torch import Tensor

from pyg_fairhet.core.chunks import row_chunks
from pyg_fairhet.core.sparse import count_filled, scale_columns, with_values


def column_range(x: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest value in each column."""
    if x.is_sparse:
        full, col, values = count_filled(x, 0) == len(x), x.indices()[1], x.values()
        zeros = values.new_zeros(x.size(1))
        low = zeros.masked_fill(full, torch.inf).scatter_reduce(0, col, values, "amin")
        return low, zeros.masked_fill(full, -torch.inf).scatter_reduce(0, col, values, "amax")
    # torch is ten times slower down a narrow matrix, so lay runs of 32 rows side by side.
    head, tail = x.tensor_split([len(x) // 32 * 32])
    if len(head) > 0 and x.is_contiguous():
        wide = head.unflatten(0, (-1, 32))
        x = torch.cat([wide.amin(0), wide.amax(0), tail])
    return x.amin(0), x.amax(0)


def standardize(x: Tensor) -> Tensor:
    """Columns with mean 0 and standard deviation 1. A constant column becomes 0."""
    x = to_unit_range(x)  # Keeps huge, tiny and constant columns exact.
    x = x - _mean(x)
    return x / _mean(x, squared=True).sqrt().clamp(min=torch.finfo(x.dtype).tiny)


def column_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, in double precision."""
    if x.is_sparse:
        col, values = x.indices()[1], x.values().double()
        mean = _column_sums(with_values(x, values)) / len(x)
        squares = _column_sums(with_values(x, (values - mean[col]).square()))
        return mean, ((squares + (len(x) - count_filled(x, 0)) * mean.square()) / len(x)).sqrt()
    peak = x.abs().amax(0).double().clamp_(min=torch.finfo(torch.double).tiny)
    std, mean = torch.std_mean(x / peak, 0, correction=0)  # So that squares cannot overflow.
    return mean * peak, std * peak


def restore_dtype(scaled: Tensor, x: Tensor) -> Tensor:
    """``scaled`` in the type of ``x``, unless that is an integer, which cannot hold it."""
    return scaled.to(x.dtype) if x.is_floating_point() else scaled


def to_unit_range(x: Tensor) -> Tensor:
    """Columns that run from 0 to 1. A constant column becomes 0."""
    low, high = column_range(x)
    if (high - low).isinf().any():
        x, low, high = x / 2, low / 2, high / 2
    return (x - low).div_((high - low).masked_fill_(high == low, 1))


def to_unit_norm(x: Tensor) -> Tensor:
    """Columns with an L2 norm of 1. A column of zeros stays as it is."""
    tiny = torch.finfo(x.dtype).tiny
    low, high = column_range(x)
    peak = torch.maximum(-low, high).clamp_(min=tiny)  # Keeps the squares from overflowing.
    if x.is_sparse:
        x = scale_columns(x, 1 / peak)
        return scale_columns(x, _column_sums(with_values(x, x.values().square())).rsqrt())
    x = x / peak
    return x.div_(_mean(x, squared=True).mul_(len(x)).sqrt_().clamp_(min=tiny))


def to_percentiles(x: Tensor) -> Tensor:
    """Each value's rank within its column, from 0 to 1. Ties share their mean rank."""
    rows = x.detach().T.contiguous()
    # NumPy sorts several times as fast.
    order = torch.from_numpy(rows.numpy().argsort()) if x.is_cpu else rows.argsort()
    ordered = rows.gather(1, order)
    is_first = torch.ones_like(ordered, dtype=torch.bool)  # Of a run of equal values.
    is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = is_first.flatten().nonzero()[:, 0]
    counts = starts.diff(append=starts.new_tensor([x.numel()]))
    twice = (2 * (starts % len(x)) + counts).repeat_interleave(counts).view_as(rows)
    return torch.empty_like(rows).scatter_(1, order, twice.to(x.dtype) / (2 * len(x))).T


def _column_sums(x: Tensor) -> Tensor:
    return x.values().new_zeros(x.size(1)).index_add_(0, x.indices()[1], x.values())


def _mean(x: Tensor, squared: bool = False) -> Tensor:
    # Summing in double precision gives the same rounded result for any number of threads.
    total = x.new_zeros(x.shape[1:], dtype=torch.double)
    for (rows,) in row_chunks(x):
        total += (rows * rows if squared else rows).sum(0, dtype=torch.double)
    return (total / len(x)).to(x.dtype)
