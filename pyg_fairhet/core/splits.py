"""Train, validation and test masks."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.storage import NodeStorage

from pyg_fairhet.core.checks import (
    ArrayLike,
    check_count,
    check_labels,
    check_length,
    check_range,
    reject,
    to_tensor,
    to_vector,
)

MASKS = ("train_mask", "val_mask", "test_mask")


class Split(NamedTuple):
    """Boolean masks of the nodes to train, validate and test on."""

    train: Tensor
    val: Tensor
    test: Tensor

    @classmethod
    def of(cls, nodes: Data | NodeStorage, seed: int) -> "Split":
        """The masks on ``nodes``, read by :func:`to_mask`. One that is absent picks no node."""
        size = nodes.num_nodes
        masks = {name: to_mask(nodes[name], size, name, seed) for name in MASKS if name in nodes}
        device = next((mask.device for mask in masks.values()), None)
        none = torch.zeros(size, dtype=torch.bool, device=device)
        train, val, test = (masks.get(name, none) for name in MASKS)
        for name, mask in (("train_mask", train), ("val_mask", val)):
            reject(mask & test, test, "test_mask", f"must not overlap '{name}'")
        return cls(train, val, test)

    def complete(
        self, y: Tensor, shares: tuple[float, float, float] = (0.5, 0.25, 0.25), seed: int = 0
    ) -> "Split":
        """This split, with each empty mask drawn from the labelled nodes that are in no other.

        Where every such node is taken, the empty masks get their share of the training nodes.
        """
        y = check_labels(y)
        train, val, test = (mask.to(y.device) for mask in self)
        wanted = [0.0 if mask.any() else share for mask, share in zip(self, shares, strict=True)]
        if not any(wanted):
            return self
        pool = (y >= 0) & ~(train | val | test)
        if not pool.any():
            pool, train, wanted[0] = train & ~val, train & val, shares[0]
        total = sum(wanted)
        free = y.double().where(pool, torch.nan)
        drawn = random_split(free, wanted[0] / total, wanted[1] / total, seed=seed)
        return Split(train | drawn.train, val | drawn.val, test | drawn.test)

    def as_dict(self) -> dict[str, Tensor]:
        """The masks under PyG's names, for ``data.update``."""
        return dict(zip(MASKS, self, strict=True))


def to_mask(mask: ArrayLike, num_nodes: int, name: str = "mask", seed: int | None = None) -> Tensor:
    """Read a mask of nodes.

    A mask with several columns holds several splits. A run's ``seed`` picks among them, in
    turn. Where there is no seed, the caller has to pick.
    """
    mask = to_tensor(mask, name)
    if mask.dim() == 2 and mask.size(1) > 1:
        if seed is None:
            raise ValueError(f"'{name}' holds {mask.size(1)} splits: pick one, as {name}[:, 0]")
        mask = mask[:, seed % mask.size(1)]
    mask = to_vector(mask, name)
    check_length(mask, num_nodes, name)
    if mask.dtype != torch.bool:
        reject((mask != 0) & (mask != 1), mask, name, "must be boolean")
    return mask.bool()


def random_split(
    y: Tensor,
    train: float = 0.5,
    val: float = 0.25,
    *,
    max_train: int | None = None,
    seed: int = 0,
) -> Split:
    """Split each class at random. Nodes labelled -1 are in no mask.

    Args:
        y: The class of each node.
        train: The share of nodes to train on.
        val: The share to validate on. What ``train`` and ``val`` leave is the test set.
        max_train: The most training nodes to keep, shared equally among the classes. The nodes
            that it drops are in no mask, so the other two masks do not depend on it.
        seed: Fixes the split, without touching the global random state.
    """
    check_range(train, "train", 0, 1)
    check_range(round(val, 12), "val", 0, round(1 - train, 12))
    if max_train is not None:
        check_count(max_train, "max_train", 1)
    y = check_labels(y)
    labels = y.cpu().numpy()  # NumPy indexes several times as fast.
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(int(seed))).numpy()
    order = order[labels[order] >= 0]
    if len(order) == 0:
        raise ValueError("'y' has no labelled node to split")
    shuffled = labels[order]
    classes, masks = np.unique(shuffled), np.zeros((3, len(y)), bool)
    limit = None if max_train is None else max(max_train // len(classes), 1)
    for label in classes:
        nodes = order[np.flatnonzero(shuffled == label)]
        first, *others = np.split(nodes, [round(s * len(nodes)) for s in (train, train + val)])
        for mask, part in zip(masks, (first[:limit], *others), strict=True):
            mask[part] = True
    return Split(*(torch.tensor(mask, device=y.device) for mask in masks))
