"""``fairhet.fairness``: the groups of a batch's nodes, pairs or graphs, and their penalty."""

from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.graphgym.config import cfg

from pyg_fairhet.core.distributed import ProcessGroup
from pyg_fairhet.core.groups import numbered_groups, to_groups
from pyg_fairhet.graphgym.config import settings
from pyg_fairhet.graphgym.loaded import Loaded
from pyg_fairhet.metrics.links import PAIR_GROUPS, same_group
from pyg_fairhet.training.fairness import Fairness, check_fairness
from pyg_fairhet.training.parity import class_scores
from pyg_fairhet.training.task import Predictions


def add_fairness(loaded: Loaded, data: Data) -> Loaded:
    """Number any groups in ``data.sens_group``, and set up what ``fairhet.fairness`` asks for."""
    groups = None
    if "sens" in data and loaded.target is not None:
        groups = to_groups(data.sens, data.num_nodes)
        data.sens_group = groups.numbers
    given = settings()
    if given.positive is not None and loaded.target != "classification":
        raise ValueError("'fairhet.positive' needs one class for each node or graph")
    if given.fairness is None:
        return loaded
    if groups is None:
        raise ValueError(
            f"'fairhet.fairness' needs labels and groups, but {cfg.dataset.name} has no 'y' or no "
            "'sens': 'fairhet.sens' names the attribute, or the column of x, that holds the groups"
        )
    check_fairness(given.fairness, given.fairness_weight, loaded.target)
    if loaded.target == "link":
        pairs = same_group(data.sens_group, data.train_edge_index)
        population = data.train_edge_label, numbered_groups(pairs, PAIR_GROUPS)
    else:
        population = (
            data.y,
            groups.within(~data.test_mask if _compares_all_nodes() else data.train_mask),
        )
    one_process = ProcessGroup(torch.device("cpu"))
    fair = Fairness(given.fairness, given.fairness_weight, loaded.positive, population, one_process)
    return replace(loaded, fairness=fair)


def fairness_term(loaded: Loaded, batch: Data, pred: Tensor, true: Tensor) -> Tensor:
    """The penalty of a training pass, after which ``batch.x`` holds a node task's logits."""
    assert loaded.fairness is not None
    if _compares_all_nodes():
        nodes = ~batch.test_mask
        pred, true, groups = batch.x[nodes], batch.y[nodes], batch.sens_group[nodes]
    else:
        groups = batch_groups(batch)
    items = to_predictions(loaded, pred, true, groups, batch)
    return loaded.loss_scale * loaded.fairness.loss(items)


def batch_groups(batch: Data) -> Tensor:
    """The group of each row that the head returns for ``batch``."""
    if cfg.dataset.task == "link_pred":
        return same_group(batch.sens_group, batch[f"{batch.split}_edge_index"])
    if cfg.dataset.task == "node":
        return batch.sens_group[batch[f"{batch.split}_mask"]]
    return batch.sens_group


def to_predictions(
    loaded: Loaded, pred: Tensor, true: Tensor, groups: Tensor, batch: Data
) -> Predictions:
    """The output of a head, as the scores on which groups are compared."""
    scores = pred.reshape(len(pred), -1) / loaded.loss_scale**0.5
    if loaded.target == "classification":
        scores = class_scores(scores)
    return Predictions(scores, read_targets(loaded, true), groups, batch)


def read_targets(loaded: Loaded, true: Tensor) -> Tensor:
    """Classes as a vector of integers, and other targets as columns."""
    if loaded.target in ("classification", "link"):
        return true.flatten().long()
    return true.reshape(len(true), -1)


def _compares_all_nodes() -> bool:
    """Whether all nodes outside the test set are compared, labelled or not, as in ``fit``."""
    is_whole = cfg.dataset.task == "node" and cfg.train.sampler == "full_batch"
    return is_whole and cfg.fairhet.fairness == "demographic_parity"
