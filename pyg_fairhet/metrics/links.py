"""Fairness of predicted links: between pairs of nodes, and in each node's recommendations."""

import math
from collections.abc import Hashable

import torch
from torch import Tensor

from pyg_fairhet.core import checks
from pyg_fairhet.core.checks import ArrayLike
from pyg_fairhet.core.chunks import CHUNK_SIZE
from pyg_fairhet.core.groups import Groups, to_groups
from pyg_fairhet.metrics.evaluation import evaluate
from pyg_fairhet.metrics.fairness import demographic_parity_difference
from pyg_fairhet.metrics.utility import average_precision

PAIR_GROUPS = ("across groups", "within a group")


def pair_groups(edge_label_index: Tensor, *, sens: ArrayLike) -> Tensor:
    """1 for each pair within a group, 0 for one across groups, and -1 if a node is in none.

    Pass it as the ``sens`` of any measure of predictions, such as :func:`rank_gap`.

    Example:
        >>> pair_groups(torch.tensor([[0, 0, 0], [1, 2, 3]]), sens=["f", "f", "m", None])
        tensor([ 1,  0, -1])
    """
    groups = _groups(sens, edge_label_index.device)
    pairs = checks.check_edge_index(edge_label_index, len(groups.index))
    return same_group(groups.numbers, pairs)


def same_group(groups: Tensor, pairs: Tensor) -> Tensor:
    """:func:`pair_groups` of numbered groups, with -1 for none."""
    source, target = (groups.index_select(0, end) for end in pairs)
    return (source == target).long().masked_fill_(torch.minimum(source, target) < 0, -1)


def link_parity_difference(
    pred: ArrayLike, edge_label_index: Tensor, *, sens: ArrayLike, threshold: float | None = None
) -> float:
    """The gap in the share of pairs predicted to link, between those within and across groups.

    Args:
        pred: Each pair's decision, or its score if there is a ``threshold``.
        edge_label_index: The pairs, of shape ``[2, pairs]``.
        sens: The group of each node.
        threshold: Scores above it are predicted links.

    Example:
        >>> pairs = torch.tensor([[0, 0, 1], [1, 2, 2]])
        >>> link_parity_difference([1, 1, 0], pairs, sens=["f", "f", "m"])
        0.5
    """
    groups = pair_groups(edge_label_index, sens=sens)
    return demographic_parity_difference(pred, sens=groups, threshold=threshold)


def evaluate_pairs(
    score: Tensor, y: Tensor, groups: Tensor | None, threshold: float
) -> dict[str, float]:
    """The scores of :func:`evaluate` and ``average_precision``, with gaps if groups differ."""
    if groups is not None and len(groups[groups >= 0].unique()) < 2:
        groups = None
    scores = evaluate(score - threshold, y, sens=groups, threshold=0)
    return scores | {"average_precision": average_precision(score, y), "threshold": threshold}


def top_k_links(
    z: Tensor, k: int, *, targets: Tensor | None = None, exclude: Tensor | None = None
) -> Tensor:
    """For each node, the ``k`` others with the highest dot product, best first.

    It is the ``pred_index_mat`` of PyG's ranking metrics. Scores are made for a block of nodes at
    a time, so memory does not grow with the number of pairs.

    Args:
        z: The embeddings of the nodes to recommend to, of shape ``[N, channels]``.
        k: The length of each list.
        targets: Those of the candidates, such as items. By default the other rows of ``z``.
        exclude: Pairs never to recommend, such as the known ``edge_index``.

    Returns:
        Candidates, of shape ``[N, k]``. A node with fewer than ``k`` gets -1 for the rest.

    Example:
        >>> top_k_links(torch.tensor([[1.0], [2.0], [3.0]]), 1, exclude=torch.tensor([[0], [2]]))
        tensor([[1],
                [2],
                [1]])
    """
    z = checks.check_features(z, "z").detach()
    candidates = z if targets is None else checks.check_features(targets, "targets").detach().to(z)
    checks.check_count(k, "k", 1)
    checks.check_range(k, "k", 1, len(candidates))
    checks.check_length(candidates[0], z.size(1), "targets", "channel of 'z'")
    banned = z.new_empty(2, 0, dtype=torch.long) if exclude is None else exclude.to(z.device)
    banned = checks.check_pairs(banned, (len(z), len(candidates)), "exclude")
    if targets is None:
        banned = torch.cat([banned, torch.arange(len(z), device=z.device).expand(2, -1)], 1)
    banned = banned[:, banned[0].argsort()]
    step = max(CHUNK_SIZE // len(candidates), 1)
    counts = (banned[0] // step).bincount(minlength=math.ceil(len(z) / step)).tolist()
    lists = []
    for block, (source, target) in zip(z.split(step), banned.split(counts, 1), strict=True):
        scores = block @ candidates.T
        scores[source % step, target] = -math.inf
        best, index = scores.topk(k)
        lists.append(index.masked_fill_(best == -math.inf, -1))
    return torch.cat(lists)


def exposure(pred_index_mat: Tensor, *, sens: ArrayLike) -> dict[Hashable, float]:
    r"""Each group's share of the exposure in the lists, over its share of the candidates.

    Place :math:`r` in a list gives :math:`1 / \log_2(1 + r)`, as in Singh and Joachims (2018).
    A group that is shown in proportion to its size gets 1.

    Args:
        pred_index_mat: Each node's top candidates, best first, with -1 for an empty place.
        sens: The group of each candidate. Those in no group do not count.

    Example:
        >>> exposure(torch.tensor([[0], [0], [1], [2]]), sens=["f", "f", "m", "m"])
        {'f': 1.5, 'm': 0.5}
    """
    lists = checks.to_tensor(pred_index_mat, "pred_index_mat")
    if lists.dim() != 2 or lists.is_floating_point():
        raise ValueError("'pred_index_mat' must hold candidates' numbers, with shape [nodes, k]")
    groups = _groups(sens, lists.device)
    size = len(groups.index)
    rule = f"must name candidates 0 to {size - 1}"
    checks.reject((lists < -1) | (lists >= size), lists, "pred_index_mat", rule)
    shown = groups.index[lists].masked_fill_(lists < 0, len(groups))
    weight = 1 / torch.arange(2, lists.size(1) + 2, dtype=torch.double, device=lists.device).log2()
    totals = shown.flatten().bincount(weight.repeat(len(lists)), len(groups))[: len(groups)]
    if not totals.any():
        raise ValueError("'pred_index_mat' names no candidate that is in a group")
    ratios = totals / totals.sum() * sum(groups.sizes) / totals.new_tensor(groups.sizes)
    return dict(zip(groups.labels, ratios.tolist(), strict=True))


def exposure_difference(pred_index_mat: Tensor, *, sens: ArrayLike) -> float:
    """The largest gap between groups in :func:`exposure`."""
    ratios = exposure(pred_index_mat, sens=sens).values()
    return max(ratios) - min(ratios)


def _groups(sens: ArrayLike, device: torch.device) -> Groups:
    return to_groups(sens, len(sens), device)  # type: ignore[arg-type]
