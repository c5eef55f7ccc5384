"""Raw columns, in any units, as inputs that a network learns from quickly."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor
from torch.nn import Module

from pyg_fairhet.core.checks import check_count, check_features
from pyg_fairhet.core.sparse import count_filled, dense_columns, select_columns, to_coo, with_values
from pyg_fairhet.core.wasserstein import sort_rows

_QUANTILES, _SAMPLE_ROWS = 512, 50_000
_MOSTLY_ZERO = 0.9
_MOST_STEPS = 256  # In all columns together. Wider inputs would slow training more than help it.


class ColumnEncoder(Module):
    """Puts columns on one scale, with no weights to train.

    A column of flags, or one that is mostly 0 such as the count of a word, keeps its zeros and
    becomes ``asinh(x / s)``, where ``s`` is the mean size of its other values. Any other column
    becomes the normal score of its rank among the fitted rows, so that units, skew and outliers
    make no difference. It also gets up to ``steps`` ramps along that score, from which a linear
    layer can form a curve. Each row is encoded on its own, and a sparse ``x`` stays sparse.

    Args:
        steps: The most ramps for one column.

    Example:
        >>> x = torch.tensor([[0, 1e3], [1, 2e3], [0, 9e9]])
        >>> ColumnEncoder(steps=0).fit(x)(x).round(decimals=1)
        tensor([[ 0.0000, -1.0000],
                [ 0.9000,  0.0000],
                [ 0.0000,  1.0000]])
    """

    ranked: Tensor
    scale: Tensor
    quantiles: Tensor
    ramps: Tensor

    def __init__(self, steps: int = 8) -> None:
        super().__init__()
        check_count(steps, "steps")
        self.steps = steps
        self.register_buffer("ranked", torch.empty(0, dtype=torch.bool))
        for name in ("scale", "quantiles", "ramps"):
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(_take_shapes)

    @property
    def out_channels(self) -> int:
        """The number of encoded columns."""
        return len(self.ranked) + len(self.quantiles) * len(self.ramps)

    def fit(self, x: Tensor) -> Self:
        """Learn the scale of each column of ``x``, of shape ``[N, columns]``."""
        x = check_features(x, sparse=True).detach()
        filled = count_filled(x, 0)
        is_common = filled > (1 - _MOSTLY_ZERO) * len(x)
        common = dense_columns(x, is_common)
        is_flag = (common == common.amax(0)).sum(0) == filled[is_common]
        self.ranked = is_common.masked_scatter(is_common, ~is_flag)
        scale = x.abs().sum(0).to_dense() / filled
        self.scale = scale.masked_fill(filled == 0, 1)[~self.ranked]

        rows = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))[:_SAMPLE_ROWS]
        ordered = sort_rows(common[:, ~is_flag][rows.to(x.device)].T.contiguous())
        places = (torch.arange(_QUANTILES, device=x.device) + 0.5) * (len(rows) / _QUANTILES)
        self.quantiles = ordered[:, places.long()].contiguous()
        steps = min(self.steps, _MOST_STEPS // max(len(ordered), 1))
        self.ramps = torch.linspace(-2, 2, steps + 1)[: steps if steps > 1 else 0].to(x)
        return self

    def forward(self, x: Tensor) -> Tensor:
        """The encoded rows, of shape ``[N, out_channels]``."""
        x = check_features(x, sparse=True).detach().to(self.scale.dtype)
        if len(self.ranked) == 0:
            raise ValueError("The encoder is not fitted: call its fit(x) first")
        if x.size(1) != len(self.ranked):
            raise ValueError(f"'x' must have {len(self.ranked)} columns, got {x.size(1)}")
        if not self.ranked.any():
            return self._squash(x)
        columns = dense_columns(x, self.ranked).T.contiguous()
        below = torch.searchsorted(self.quantiles, columns)
        up_to = torch.searchsorted(self.quantiles, columns, right=True)
        rank = ((below + up_to + 1).to(x.dtype) / (2 * _QUANTILES + 2)).T
        score = torch.special.ndtri(rank)
        steps = len(self.ramps)
        # Each ramp rises over its share of the scores from -2 to 2.
        ramps = ((score[:, :, None] - self.ramps) * (steps / 2) - 1).clamp_(-1, 1) / steps**0.5
        parts = [self._squash(select_columns(x, ~self.ranked)), score, ramps.flatten(1)]
        if x.is_sparse:
            return torch.cat([to_coo(part) for part in parts], 1).coalesce()
        return torch.cat(parts, 1)

    def _squash(self, x: Tensor) -> Tensor:
        if x.is_sparse:
            return with_values(x, (x.values() / self.scale[x.indices()[1]]).asinh_())
        return (x / self.scale).asinh_()


def _take_shapes(encoder: Module, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
    """Let an encoder that is not fitted load one that is."""
    for name, buffer in list(encoder.named_buffers()):
        if prefix + name in state:
            encoder.register_buffer(
                name, torch.empty_like(state[prefix + name], device=buffer.device)
            )
