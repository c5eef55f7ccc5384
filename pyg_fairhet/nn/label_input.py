"""Training labels as an input of a model."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, Module

from pyg_fairhet.core.checks import check_count, check_range, reject


class LabelInput(Module):
    """Embeds the known labels, for a model to pass on to the nodes around them.

    Each training step shows a random share of the labels. Leave those nodes out of that step's
    loss, or the model learns to copy a node's own label. In evaluation all are shown.

    Args:
        num_classes: The number of classes, or of columns where the labels are real numbers.
        channels: The width of the embedding.
        rate: The share of the labels that a training step shows.

    Example:
        >>> embedding, shown = LabelInput(3, 8).eval()(torch.tensor([2, -1, 0]))
        >>> embedding.shape, shown
        (torch.Size([3, 8]), tensor([ True, False,  True]))
    """

    def __init__(self, num_classes: int, channels: int, rate: float = 0.7) -> None:
        super().__init__()
        check_count(num_classes, "num_classes", 1)
        check_range(rate, "rate", 0, 1)
        self.num_classes, self.rate = num_classes, rate
        # The last input says that a label is shown, which tells a target of 0 from none.
        self.lin = Linear(num_classes + 1, channels, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights."""
        torch.nn.init.normal_(self.lin.weight, std=0.3)
        torch.nn.init.zeros_(self.lin.weight[:, -1])

    def forward(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding of each node, which is 0 if it shows no label, and the nodes that do.

        Args:
            y: The labels of the training nodes alone. Either classes, of shape ``[N]`` and with
                -1 for all other nodes, or floats of shape ``[N, num_classes]``, with NaN.
        """
        shown = has_label(y)
        if y.is_floating_point():
            values = y.reshape(len(y), self.num_classes).nan_to_num()
        else:
            reject(y >= self.num_classes, y, "y", f"must be below {self.num_classes}")
            values = F.one_hot(y.long().clamp(min=0), self.num_classes)
        if self.training:
            shown &= torch.rand(len(y), device=y.device) < self.rate
        inputs = F.pad(values.to(self.lin.weight.dtype), (0, 1), value=1)
        return self.lin(inputs * shown[:, None]), shown


def has_label(y: Tensor) -> Tensor:
    """Which nodes have a class, or any target that is not NaN."""
    return ~y.reshape(len(y), -1).isnan().all(1) if y.is_floating_point() else y >= 0


def hide_labels(y: Tensor, nodes: Tensor) -> Tensor:
    """``y`` with no label on the ``nodes`` of a mask."""
    mask = nodes if y.dim() == 1 else nodes[:, None]
    return y.masked_fill(mask, torch.nan if y.is_floating_point() else -1)
