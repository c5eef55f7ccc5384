"""Making the labels and the split of nodes, or of graphs, fit for GraphGym."""

import math

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.graphgym import register
from torch_geometric.graphgym.config import cfg
from torch_geometric.utils import index_to_mask

from pyg_fairhet.core.checks import check_choice, check_labels
from pyg_fairhet.core.splits import MASKS, Split
from pyg_fairhet.graphgym.config import settings
from pyg_fairhet.graphgym.loaded import Loaded, Target
from pyg_fairhet.training.classification import refuse_numbers
from pyg_fairhet.training.regression import check_minus_one


def read_labels(data: Data) -> Loaded:
    """Find what ``data.y`` holds, and put the labelled rows in three masks."""
    target = _find_target(data)
    if target is None:
        return Loaded()
    if target == "classification":
        positive = _number_classes(data)
        _complete_split(data, data.y)
        return Loaded(target=target, positive=positive)
    _read_columns(data, target)
    if target == "multilabel":
        return Loaded(target=target)
    y = data.y[data.train_mask]
    variance = float((y - y.nanmean(0)).square().nanmean())
    return Loaded(target=target, loss_scale=variance or 1.0)


def split_shares() -> tuple[float, float, float]:
    """``dataset.split``, checked."""
    shares = tuple(cfg.dataset.split)
    if len(shares) != 3 or min(shares) <= 0 or abs(sum(shares) - 1) > 1e-6:
        raise ValueError(f"'dataset.split' must be three shares that add up to 1, got {shares}")
    return shares


def _find_target(data: Data) -> Target | None:
    """What ``y`` holds. GraphGym trains on several labels at once, but cannot score them."""
    if not isinstance(data.y, Tensor):
        return None
    if "classification" not in cfg.dataset.task_type:
        return "regression" if cfg.dataset.task_type == "regression" else None
    if data.y.numel() == len(data.y):
        if cfg.dataset.task_type in ("classification_binary", "classification_multi"):
            cfg.dataset.task_type = "classification"  # GraphGym tells which from the labels.
        return "classification" if cfg.dataset.task_type == "classification" else None
    if not cfg.custom_metrics:
        cfg.dataset.task_type, cfg.custom_metrics = "classification_multilabel", ["multilabel_auc"]
        cfg.metric_best = "multilabel_auc" if cfg.metric_best == "auto" else cfg.metric_best
    return "multilabel"


def _read_columns(data: Data, target: Target) -> None:
    """Make ``y`` floats with NaN for no label, and split the rows that have labels."""
    data.y = data.y if data.y.is_floating_point() else data.y.float()
    has_stock_loss = list(register.loss_dict) == ["fairhet"]
    if target == "multilabel" and has_stock_loss:
        check_minus_one(data.y)
    if target == "multilabel" and (data.y == 0).any():
        data.y = data.y.masked_fill(data.y == -1, math.nan)
    missing = data.y.reshape(len(data.y), -1).isnan()
    if (missing.any(1) != missing.all(1)).any() and has_stock_loss:
        raise ValueError(
            "Some rows of 'y' lack only some of their labels, which GraphGym's losses cannot "
            "skip. Register a loss that does, or train with pyg_fairhet.fit"
        )
    _complete_split(data, torch.where(missing.all(1), math.nan, 0))


def _number_classes(data: Data) -> int | None:
    """Number the classes from 0, and return the number of ``fairhet.positive``.

    Of two classes, the favourable one becomes 1, which GraphGym's own metrics take as positive.
    """
    y, positive = data.y.flatten(), settings().positive
    if (y.nan_to_num() % 1 != 0).any():
        raise ValueError("'y' holds fractions, not classes: set 'dataset.task_type: regression'")
    refuse_numbers(y[y >= 0])
    classes = y[~y.isnan()].unique().tolist()
    if len(classes) != 2 or -1 not in classes:
        check_labels(y)
        classes = [label for label in classes if label != -1]
    elif positive is None:
        raise ValueError(f"'y' holds {classes}. If -1 is a class, set 'fairhet.positive'")
    if len(classes) < 2:
        raise ValueError(f"'y' must hold at least two classes beside -1, got {classes}")
    if positive is not None:
        check_choice(positive, classes, "fairhet.positive")
    if len(classes) == 2 and positive == classes[0]:
        classes.reverse()
    data.y = torch.full_like(y, -1, dtype=torch.long)
    for number, label in enumerate(classes):
        data.y[y == label] = number
    return None if positive is None else classes.index(positive)


def _complete_split(data: Data, classes: Tensor) -> None:
    """Give the rows with a class one split. Only the masks that ``data`` lacks are drawn."""
    for name in MASKS:
        if name in data and data[name].dtype == torch.long and len(data[name]) < len(classes):
            data[name] = index_to_mask(data[name], len(classes))  # GraphGym takes indices too.
    split = Split.of(data, cfg.seed)
    if not all(name in data for name in MASKS):
        split = split.complete(classes, split_shares(), cfg.seed)
    data.update({name: mask & (classes >= 0) for name, mask in split.as_dict().items()})
