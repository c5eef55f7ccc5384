"""Metrics that appear beside GraphGym's own. Each sees the logits of the whole graph."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_fairhet.datasets import ogb_score
from pyg_fairhet.datasets.ogb import NAMES as OGB_NAMES
from pyg_fairhet.graphgym.data import dataset_name
from pyg_fairhet.graphgym.loaded import Loaded, last_loaded
from pyg_fairhet.metrics import METRICS, evaluate, evaluate_multilabel, evaluate_regression, utility
from pyg_fairhet.nn.loss import class_logits

_BESIDE_GAPS = ("collapsed", "selection_rate", "num_ungrouped")


def fairness(logits: Tensor, data: Data, mask: Tensor) -> dict[str, float]:
    """If there is a ``sens``, the gaps and, for classes, the figures to read them by."""
    loaded = last_loaded()
    if "sens" not in data or loaded.target is None:
        return {}
    beside = () if loaded.target == "multilabel" else _BESIDE_GAPS
    scores = task_scores(loaded, logits, data, mask, data.sens)
    return {name: scores[name] for name in scores if METRICS[name].is_gap or name in beside}


def task_scores(
    loaded: Loaded, logits: Tensor, data: Data, mask: Tensor, sens: Tensor | None = None
) -> dict[str, float]:
    """The scores that ``fit`` and the benchmark give for the loaded kind of target."""
    if loaded.target == "regression":
        return evaluate_regression(logits, data.y, sens=sens, mask=mask)
    if loaded.target == "multilabel":
        return evaluate_multilabel(logits, data.y, sens=sens, mask=mask)
    return evaluate(class_logits(logits), data.y, sens=sens, mask=mask, positive=loaded.positive)


def ogb(logits: Tensor, data: Data, mask: Tensor) -> dict[str, float]:
    """On an ``ogbn-*`` dataset, the score of its own ``Evaluator``."""
    if dataset_name() not in OGB_NAMES:
        return {}
    scores = ogb_score(dataset_name(), logits, data.y, mask)
    return {f"ogb_{name}": score for name, score in scores.items()}


def multilabel_auc(true: list[Tensor], pred: list[Tensor], task_type: str) -> float:
    """For ``custom_metrics``: the mean AUC of the label columns that hold both 0 and 1."""
    return utility.multilabel_auc(torch.cat(pred).float(), torch.cat(true))
