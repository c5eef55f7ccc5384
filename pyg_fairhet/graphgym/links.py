"""Splitting a graph's links, under the names that GraphGym's head for pairs reads."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.graphgym.config import cfg
from torch_geometric.graphgym.models.transform import neg_sampling_transform
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from pyg_fairhet.core.checks import check_choice
from pyg_fairhet.core.splits import MASKS
from pyg_fairhet.graphgym.labels import split_shares
from pyg_fairhet.training.pairs import PairSpace

_SPLITS = ("train", "val", "test")
Labels = dict[str, tuple[Tensor, Tensor]]  # The pairs of each split, and their labels.


def split_links(data: Data, transforms: list[Callable]) -> Data:
    """``data`` with the pairs of each split. The transforms act on its message edges alone."""
    for key in ("train", "val"):
        check_choice(cfg[key].sampler, ("full_batch",), f"{key}.sampler")
    resamples = cfg.dataset.resample_negative or "train_pos_edge_index" in data
    if "train_pos_edge_index" in data:
        data = neg_sampling_transform(data)
    for name in ("y", "train_pos_edge_index", *MASKS):  # GraphGym would size the output by y.
        del data[name]
    data, labels = _take_split(data) if "train_edge_index" in data else _draw_split(data)

    space = PairSpace(None, (data.num_nodes, data.num_nodes))
    if transforms:
        pairs = torch.cat([pairs for pairs, _ in labels.values()], 1)
        # EDITS neither adds nor removes these.
        data.edge_label_index = pairs[
            :, ~torch.isin(space.keys(pairs), space.keys(data.edge_index))
        ]
        for transform in transforms:
            data = transform(data)
        del data.edge_label_index
    for split, (pairs, y) in labels.items():
        data.edge_label_index, data.edge_label = pairs, y
        pairs, y = space.take_labels(data, split)  # Less those that EDITS made true or false.
        data[f"{split}_edge_index"], data[f"{split}_edge_label"] = pairs, y.float()
    if resamples:
        data.train_pos_edge_index = data.train_edge_index[:, data.train_edge_label == 1]
    return data


def _take_split(data: Data) -> tuple[Data, Labels]:
    """The split that the dataset came with."""
    return data, {
        split: (data.pop(f"{split}_edge_index"), data.pop(f"{split}_edge_label"))
        for split in _SPLITS
        if f"{split}_edge_index" in data
    }


def _draw_split(data: Data) -> tuple[Data, Labels]:
    """Links lose their direction, as the reverse of a held-out link would give it away."""
    check_choice(cfg.dataset.edge_train_mode, ("all", "disjoint"), "dataset.edge_train_mode")
    is_disjoint = cfg.dataset.edge_train_mode == "disjoint"
    split = RandomLinkSplit(
        *split_shares()[1:],
        is_undirected=True,
        neg_sampling_ratio=cfg.dataset.edge_negative_sampling_ratio,
        disjoint_train_ratio=1 - cfg.dataset.edge_message_ratio if is_disjoint else 0.0,
    )
    parts = split(ToUndirected("max")(data))
    labels = [(part.pop("edge_label_index"), part.pop("edge_label")) for part in parts]
    return parts[0], dict(zip(_SPLITS, labels, strict=True))
