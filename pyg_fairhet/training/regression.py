"""Tasks whose targets are columns of numbers: regression, and several labels at once."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from pyg_fairhet.core.checks import ArrayLike, check_length, reject, to_tensor
from pyg_fairhet.metrics.targets import evaluate_multilabel, evaluate_regression
from pyg_fairhet.metrics.utility import mixed_columns, multilabel_auc
from pyg_fairhet.nn.target_scale import scale_output
from pyg_fairhet.training.batches import Batcher
from pyg_fairhet.training.items import Graphs, Nodes
from pyg_fairhet.training.settings import TaskSettings
from pyg_fairhet.training.supervised import SupervisedTask
from pyg_fairhet.training.task import Predictions


class _ColumnTask(SupervisedTask):
    """One output for each column of ``y``, in which NaN is no label."""

    def read_labels(self, y: ArrayLike, mask: Tensor) -> tuple[Tensor, Tensor]:
        y = to_tensor(y, "y", mask.device)
        if y.dim() not in (1, 2):
            raise ValueError(f"'y' must have shape [N] or [N, targets], got {list(y.shape)}")
        check_length(y, len(mask), "y")
        y = y.reshape(len(y), -1).to(torch.promote_types(y.dtype, torch.float32))
        y = self.check_values(y.where(mask[:, None], math.nan))
        return y, ~y.isnan().all(1)

    def check_values(self, y: Tensor) -> Tensor:
        reject(y.isinf(), y, "y", "must be finite, or NaN for no label")
        return y

    def read_output(self, out: Tensor) -> Tensor:
        width = self.table.y.size(1)
        if out.dim() > 2 or out.numel() != len(out) * width:
            raise ValueError(
                f"'model' must give one output for each column of 'y' ({width}), got shape "
                f"{list(out.shape)}. For one class out of several, pass task='classification'"
            )
        return out.reshape(-1, width).to(torch.promote_types(out.dtype, torch.float32))

    def scores(self, out: Tensor) -> Tensor:
        return out


class Regression(_ColumnTask):
    """Numbers in any units. Errors are in standard deviations of the training targets."""

    def __init__(
        self, model: Module, items: Nodes | Graphs, batcher: Batcher, settings: TaskSettings
    ) -> None:
        settings.check(("r2",), has_classes=False)
        super().__init__(model, items, batcher)
        out, y = self.first_output(), self.table.y[self.train_items].double()
        mean = y.nanmean(0)
        std = (y - mean).square().nanmean(0).sqrt()
        if not (std > 0).all():
            column = int((~(std > 0)).nonzero()[0])
            raise ValueError(f"Column {column} of 'y' needs two different training targets")
        _check_precision(mean, std, next(model.parameters()).dtype)
        scale_output(getattr(model, "_orig_mod", model), mean, std)  # Look through torch.compile.
        self.std, self.watches_loss = std.to(out), settings.monitor == "loss"

    def scores(self, out: Tensor) -> Tensor:
        return out / self.std

    def losses(self, out: Tensor, batch: Predictions) -> tuple[Tensor, dict[str, Tensor]]:
        known = ~batch.y.isnan()
        return ((batch.out - batch.y.nan_to_num()) / self.std)[known].square().mean(), {}

    def measure(self, val: Predictions) -> tuple[dict[str, float], tuple[float, float]]:
        loss = float(self.losses(val.out, val)[0])
        error, spread = (
            ((val.y - guess) / self.std).square().nansum(0) for guess in (val.out, val.y.nanmean(0))
        )
        if not spread.any():  # R² is undefined for targets that are all equal.
            return {"val_loss": loss}, (-loss, 0)
        r2 = 1 - float((error / spread)[spread > 0].mean())
        return {"val_loss": loss, "val_r2": r2}, (-loss if self.watches_loss else r2, -loss)

    def report(self, out: Tensor, y: Tensor) -> dict[str, float]:
        return evaluate_regression(out, y, sens=self.table.get("sens"))


def _check_precision(mean: Tensor, std: Tensor, dtype: torch.dtype) -> None:
    """Refuse targets that a model's output, which is in their units, cannot tell apart."""
    limits = torch.finfo(dtype)
    lost = (limits.eps * mean.abs() > std / 2) | (mean.abs() + std > limits.max)
    if lost.any():
        column = int(lost.nonzero()[0])
        raise ValueError(
            f"Column {column} of 'y' has mean {mean[column]:g} and standard deviation "
            f"{std[column]:g}, which {dtype} cannot resolve. Subtract the mean, or use a "
            "higher precision"
        )


def check_minus_one(y: Tensor) -> None:
    """Refuse columns of labels in which -1 seems to mean no, and not a missing label."""
    if (y == -1).any() and not (y == 0).any():
        raise ValueError("'y' has -1, which marks no label, and no 0. Pass y > 0 if it means no")


class MultiLabel(_ColumnTask):
    """Any number of labels at once, each 0 or 1, with a logit for each."""

    def __init__(
        self, model: Module, items: Nodes | Graphs, batcher: Batcher, settings: TaskSettings
    ) -> None:
        settings.check(("auc",), has_classes=False)
        super().__init__(model, items, batcher)
        self.first_output()
        self.has_auc = len(mixed_columns(self.table.y[self.val_items])) > 0
        if settings.monitor == "auc" and not self.has_auc:
            raise ValueError("monitor='auc' needs a label that is both 0 and 1 in validation")
        self.watches_loss = settings.monitor == "loss" or not self.has_auc

    def check_values(self, y: Tensor) -> Tensor:
        check_minus_one(y)
        y = y.masked_fill(y == -1, math.nan)
        rule = "must hold 0 or 1 for task='multilabel', or NaN or -1 for no label"
        reject((y != 0) & (y != 1) & ~y.isnan(), y, "y", rule)
        return y

    def losses(self, out: Tensor, batch: Predictions) -> tuple[Tensor, dict[str, Tensor]]:
        known = ~batch.y.isnan()
        return F.binary_cross_entropy_with_logits(batch.out[known], batch.y[known].to(out)), {}

    def measure(self, val: Predictions) -> tuple[dict[str, float], tuple[float, float]]:
        loss = float(self.losses(val.out, val)[0])
        row = {"val_loss": loss}
        if self.has_auc:
            row["val_auc"] = multilabel_auc(val.out, val.y)
        return row, (-loss if self.watches_loss else row["val_auc"], -loss)

    def report(self, out: Tensor, y: Tensor) -> dict[str, float]:
        return evaluate_multilabel(out, y, sens=self.table.get("sens"))
