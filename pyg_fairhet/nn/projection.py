"""A linear map that is quick on a CPU, and skips the zeros of bags of words."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor
from torch.backends.cpu import get_cpu_capability
from torch.nn.grad import conv2d_weight

from pyg_fairhet.core import cache
from pyg_fairhet.core.fingerprint import fingerprint
from pyg_fairhet.core.operator import GraphOperator
from pyg_fairhet.core.sparse import to_coo, to_scipy
from pyg_fairhet.nn.graph import constants, is_transformed

# Past these limits the dense product is as quick.
_LEAST_WIDTH, _MOST_FILLED = 256, 0.05
_SAMPLE_ROWS = 64
# With AVX-512, oneDNN can be twice as fast as torch's default, which does not use it on every CPU.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and get_cpu_capability() == "AVX512"
_LEAST_PRODUCTS = 2**25  # Fewer do not repay its setting up.
_DILATION = (1, 2)  # It changes no value. Without it, torch does not use oneDNN on one thread.


def project(x: Tensor, weight: Tensor) -> Tensor:
    """``F.linear(x, weight)``, by a sparse product if ``x`` is constant, wide and mostly zeros."""
    if (weight.dtype, weight.size(1)) != (x.dtype, x.size(1)):
        return F.linear(x, weight)
    if x.is_sparse:
        return F.linear(x, weight) if x.requires_grad else _sparse_operator(x) @ weight.T
    if torch.compiler.is_compiling() or not _is_plain(x):
        return F.linear(x, weight)
    if not x.requires_grad and _is_mostly_zero(x):
        return _operator(x) @ weight.T
    if _HAS_ONEDNN and len(x) * weight.numel() >= _LEAST_PRODUCTS and not is_transformed():
        return _Convolution.apply(x, weight)
    return F.linear(x, weight)


class _Convolution(torch.autograd.Function):
    """``x @ weight.T`` as a 1 x 1 convolution over the rows, which torch hands to oneDNN."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, weight).detach()  # Detached, it may be changed in place.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        x_grad = weight_grad = None
        if ctx.needs_input_grad[0]:
            x_grad = _convolve(grad, weight.T)
        if ctx.needs_input_grad[1]:
            # `x.T @ grad`. On a wide `x`, autograd's `grad.T @ x` takes oneDNN twice as long.
            shape = (*weight.T.shape, 1, 1)
            kernel = conv2d_weight(_image(grad), shape, _image(x), dilation=_DILATION)
            weight_grad = kernel[:, :, 0, 0].T
        return x_grad, weight_grad


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    out = F.conv2d(_image(x), weight[:, :, None, None], dilation=_DILATION)
    return out[0, :, :, 0].T.contiguous()


def _image(x: Tensor) -> Tensor:
    """A view of ``x`` as an image that is one pixel wide, with the columns as its channels."""
    return x.contiguous()[None, :, None].permute(0, 3, 1, 2)


def _is_plain(x: Tensor) -> bool:
    is_float = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_float and x.is_cpu and x.is_contiguous()


def _is_mostly_zero(x: Tensor) -> bool:
    if x.size(1) < _LEAST_WIDTH or len(x) == 0:
        return False
    sample = x[:: len(x) // _SAMPLE_ROWS + 1]
    return int(sample.count_nonzero()) <= _MOST_FILLED * sample.numel()


def _operator(x: Tensor) -> GraphOperator:
    """The kept form of ``x``. It serves if it has the same entries, and ``x`` has no others."""
    bits = x.numpy().reshape(-1).view(np.int32)  # NumPy counts integers several times as fast.
    key = f"features {x.shape}"
    if (entry := cache.get(key)) is not None:
        places, values, operator = entry
        if np.count_nonzero(bits) == len(places) and np.array_equal(bits[places], values):
            return operator
    places = np.flatnonzero(bits != 0)
    values = bits[places]
    matrix = csr_array((values.view(np.float32), np.divmod(places, x.size(1))), x.shape)
    operator = _with_transpose(matrix, x.device)
    cache.put(key, (places, values, operator), 36 * len(places))
    return operator


def _sparse_operator(x: Tensor) -> GraphOperator:
    key = f"features {x.device} {fingerprint(x)}"
    if (operator := cache.get(key)) is None:
        matrix = to_scipy(to_coo(x).to(torch.promote_types(x.dtype, torch.float32)))
        operator = _with_transpose(matrix, x.device)
        cache.put(key, operator, 24 * matrix.nnz + 8 * sum(x.shape))
    return operator


def _with_transpose(matrix: csr_array, device: torch.device) -> GraphOperator:
    with constants():
        operator = _from_scipy(matrix, device)
        operator.transposed = _from_scipy(matrix.T.tocsr(), device)
    return operator


def _from_scipy(matrix: csr_array, device: torch.device) -> GraphOperator:
    parts = matrix.indptr, matrix.indices, matrix.data
    rowptr, col, value = (torch.from_numpy(part).to(device) for part in parts)
    return GraphOperator(rowptr, col, value, matrix.shape[1])
