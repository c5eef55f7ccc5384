"""Dropout that is quick on a CPU."""

import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import Module, ReLU

from pyg_fairhet.nn.fused import has_hooks
from pyg_fairhet.nn.graph import is_transformed

_LEVELS = 2**16
_BITS = torch.arange(256, device="cpu")[:, None] >> torch.arange(8, device="cpu") & 1  # By byte.


class Dropout(torch.nn.Dropout):
    """Decides for 64 values at once, with ``p`` rounded to 16 binary digits.

    On a CPU, torch's own dropout takes longer than all the rest of a fused training step.
    """

    def forward(self, x: Tensor) -> Tensor:
        return x * self._mask(x)[0] if self._is_quick(x) else super().forward(x)

    def _is_quick(self, x: Tensor) -> bool:
        if torch.compiler.is_compiling() or is_transformed() or not isinstance(x, Tensor):
            return False
        return self.training and x.is_cpu and 0 < round(self.p * _LEVELS) < _LEVELS

    def _mask(self, x: Tensor) -> tuple[Tensor, float]:
        """A mask like ``x``, and the value that it has where it is not 0, which keeps the mean."""
        kept = _LEVELS - round(self.p * _LEVELS)
        scale = _LEVELS / kept
        bits = _random_bits(math.ceil(x.numel() / 64), kept).view(torch.uint8)
        mask = _BITS.to(x.dtype).mul(scale).index_select(0, bits.int())
        return mask.resize_(x.shape), scale


def _random_bits(count: int, ones: int) -> Tensor:
    """64-bit integers in which each bit is set with the probability ``ones / _LEVELS``.

    OR with a fair bit turns a probability ``q`` into ``(1 + q) / 2``, and AND into ``q / 2``. So
    each puts one binary digit in front, and a probability of 1/2 needs a single draw.
    """
    digits = f"{ones:016b}".rstrip("0")
    bits = torch.zeros(count, dtype=torch.long, device="cpu")
    for digit in reversed(digits):
        fair = torch.empty_like(bits).random_(-(2**63), None)
        bits = bits | fair if digit == "1" else bits & fair
    return bits


def activate_and_drop(x: Tensor, act: Callable[[Tensor], Tensor], dropout: Module) -> Tensor:
    """``dropout(act(x))``, which for a ReLU takes half the memory."""
    is_quick = type(dropout) is Dropout and dropout._is_quick(x)
    if not is_quick or type(act) is not ReLU or has_hooks(act) or has_hooks(dropout):
        return dropout(act(x))
    return _ReluDropout.apply(x, *cast(Dropout, dropout)._mask(x))


class _ReluDropout(torch.autograd.Function):
    """The output overwrites the mask. Its zeros then say where no gradient passes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, scale: float) -> Tensor:
        out = mask.mul_(x).relu_()
        ctx.mark_dirty(out)
        ctx.save_for_backward(out)
        ctx.scale = scale
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        passed = torch.ops.aten.threshold_backward(grad, ctx.saved_tensors[0], 0)
        return passed.mul_(ctx.scale), None, None
