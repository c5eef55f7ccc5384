"""Classification: its loss, and its validation scores."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from pyg_fairhet.core import checks
from pyg_fairhet.metrics import evaluate
from pyg_fairhet.metrics.utility import binary_auc
from pyg_fairhet.nn import feedback_losses
from pyg_fairhet.nn.loss import class_logits, squared_errors
from pyg_fairhet.nn.sharing import gnfbc_layers
from pyg_fairhet.training.batches import Batcher
from pyg_fairhet.training.items import Graphs, Nodes
from pyg_fairhet.training.parity import class_scores
from pyg_fairhet.training.settings import ClassWeight, TaskSettings
from pyg_fairhet.training.supervised import SupervisedTask
from pyg_fairhet.training.task import Predictions

_MAX_FLOAT_CLASSES = 20


class Classification(SupervisedTask):
    """One class for each node or graph."""

    def __init__(
        self, model: Module, items: Nodes | Graphs, batcher: Batcher, settings: TaskSettings
    ) -> None:
        settings.check(("accuracy", "auc"), has_classes=True)
        super().__init__(model, items, batcher)
        logits, y = self.first_output(), self.table.y
        refuse_numbers(checks.to_vector(self.all_labels, "y", y.device)[y >= 0])
        classes = logits.size(1)
        if len(y[y >= 0].unique()) == 1:
            raise ValueError(
                "'y' has one class on the training and validation nodes (-1 is no label)"
            )
        rule = f"must be below the model's {classes} outputs (for numbers, pass task='regression')"
        checks.reject(y >= classes, y, "y", rule)
        checks.check_positive(settings.positive, classes)

        class_weight, monitor = settings.class_weight, settings.monitor
        self.feedback, self.positive = settings.feedback, settings.positive
        self.squared = settings.criterion == "squared_error"
        self.paper_layers = [layer for layer in gnfbc_layers(model) if layer.variant == "paper"]
        if settings.balances_by_default:
            class_weight = "balanced" if classes == 2 and not self.squared else None
        self.weight = _class_weight(class_weight, y[self.train_items], classes).to(logits)
        self.has_auc = classes == 2 and len(y[self.val_items].unique()) == 2
        if monitor == "auc" and not self.has_auc:
            raise ValueError("monitor='auc' needs two classes, both among the validation nodes")
        self.monitor = ("auc" if self.has_auc else "accuracy") if monitor == "auto" else monitor

    def read_labels(self, y: checks.ArrayLike, mask: Tensor) -> tuple[Tensor, Tensor]:
        y = checks.to_tensor(y, "y", mask.device)
        if y.dim() == 2 and y.size(1) > 1:
            raise ValueError(
                f"'y' must have one value per node or graph, got shape {list(y.shape)}. For "
                "several targets, pass task='multilabel' or task='regression'"
            )
        y = checks.check_labels(y, "y", mask=mask)
        return y, y >= 0

    def read_output(self, out: Tensor) -> Tensor:
        return class_logits(out)

    def losses(self, out: Tensor, batch: Predictions) -> tuple[Tensor, dict[str, Tensor]]:
        on_nodes = isinstance(self.items, Nodes) and self.items.node_type is None
        terms = {}
        if self.paper_layers and not self.squared:
            terms["uncorrected_loss"] = self._uncorrected_loss(len(batch.y))
        if self.feedback == 0 or not on_nodes:
            return self._label_loss(batch), terms
        factor, reduction = self.feedback, "mean"
        if self.squared:  # Eq. 10 sums both terms. Both are divided by the nodes in the first.
            fitted = len(self.train_items if self.batcher.size is None else batch.y)
            factor, reduction = factor / fitted, "sum"
        for name, term in feedback_losses(self.model, out, batch.data, reduction).items():
            terms[f"{name}_loss"] = factor * term
        return self._label_loss(batch), terms

    def scores(self, out: Tensor) -> Tensor:
        return class_scores(out)

    def measure(self, val: Predictions) -> tuple[dict[str, float], tuple[float, float]]:
        row = {
            "val_loss": float(self._label_loss(val)),
            "val_accuracy": int((val.out.argmax(1) == val.y).sum()) / len(val.y),
        }
        if self.has_auc:
            row["val_auc"] = binary_auc(self.scores(val.out)[:, 0], val.y)
        utility = -row["val_loss"] if self.monitor == "loss" else row[f"val_{self.monitor}"]
        # Few nodes give many ties. The squared error breaks them, as no one node can sway it.
        return row, (utility, -float(squared_errors(val.out.softmax(1), val.y).mean()))

    def report(self, out: Tensor, y: Tensor) -> dict[str, float]:
        unseen = int(y.max()) + 1 - out.size(1)
        if unseen > 0:  # Classes that only test items have, and that the model never predicts.
            out = F.pad(out, (0, unseen), value=float(out.min()) - 100)
        return evaluate(out, y, sens=self.table.get("sens"), mask=y >= 0, positive=self.positive)

    def _uncorrected_loss(self, count: int) -> Tensor:
        """The loss of the pass that the paper's variant predicts with, on so many items."""
        items = self.batcher.draw(self.train_items, count)
        try:
            for layer in self.paper_layers:
                layer.training = False  # Unlike `eval`, this leaves dropout and norms as they are.
            _, rows, batch = self.items.forward(self.model, items)
        finally:
            for layer in self.paper_layers:
                layer.training = True
        return self._label_loss(Predictions(self.read_output(rows), *self._targets(items), batch))

    def _label_loss(self, batch: Predictions) -> Tensor:
        if not self.squared:
            return F.cross_entropy(batch.out, batch.y, self.weight)
        weight = self.weight[batch.y]
        return squared_errors(batch.out.softmax(1), batch.y) @ weight / weight.sum()


def refuse_numbers(labels: Tensor) -> None:
    """Refuse floats that take so many values that they are amounts, even if all are whole."""
    if labels.is_floating_point() and (count := len(labels.unique())) > _MAX_FLOAT_CLASSES:
        raise ValueError(
            f"'y' holds {count} different floats, which look like numbers to predict: pass "
            "task='regression', or set GraphGym's 'dataset.task_type'. If they are classes, give "
            "them as integers, with -1 for no label"
        )


def _class_weight(class_weight: ClassWeight, y: Tensor, classes: int) -> Tensor:
    if class_weight is None:
        return torch.ones(classes)
    if isinstance(class_weight, str):
        checks.check_choice(class_weight, ("auto", "balanced", None), "class_weight")
        return len(y) / (classes * y.bincount(minlength=classes).clamp(min=1))
    weight = checks.to_vector(class_weight, "class_weight")
    checks.check_length(weight, classes, "class_weight", "class")
    checks.check_finite(weight, "class_weight")
    checks.reject(weight <= 0, weight, "class_weight", "must be positive")
    return weight
