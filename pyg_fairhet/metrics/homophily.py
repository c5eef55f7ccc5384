"""What a neighbour's class says about a node's own (Platonov et al., NeurIPS 2023)."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor

from pyg_fairhet.core.checks import ArrayLike, align, check_edge_index, check_labels, to_vector
from pyg_fairhet.core.edges import pair_keys
from pyg_fairhet.core.groups import encode_numbers
from pyg_fairhet.core.splits import to_mask


def adjusted_homophily(edge_index: Tensor, y: ArrayLike, mask: ArrayLike | None = None) -> float:
    r"""The share of edges within a class, corrected for what chance would give.

    .. math::
        h_{adj} = \frac{h_{edge} - \sum_c p_c^2}{1 - \sum_c p_c^2}

    Here :math:`p_c` is the share of edge ends in class :math:`c`. The value is 1 if all edges stay
    within a class, 0 if they ignore the classes, and negative if they avoid their own. A link
    counts once, in whichever directions it is listed. Self-loops and unlabelled nodes are
    ignored. Unless the remaining edges touch two classes, the result is NaN, with a warning.

    Args:
        edge_index: The edges, of shape ``[2, E]``.
        y: The class of each node, with -1 for no label.
        mask: Picks the nodes whose labels may be read, such as ``data.train_mask``.

    Example:
        >>> adjusted_homophily(torch.tensor([[0, 2], [1, 3]]), [0, 1, 0, 1])
        -1.0
    """
    counts = class_pairs(edge_index, y, mask)
    return assortativity(counts) if _is_defined(counts, "Adjusted homophily") else math.nan


def label_informativeness(edge_index: Tensor, y: ArrayLike, mask: ArrayLike | None = None) -> float:
    r"""The share of the entropy of a node's class that a neighbour's class removes.

    .. math::
        \mathrm{LI} = I(y_\xi, y_\eta) / H(y_\xi)

    Here :math:`\xi` and :math:`\eta` are the ends of a random edge. The value runs from 0 to 1,
    and can be high where homophily is low. The arguments and conventions are those of
    :func:`adjusted_homophily`.

    Example:
        >>> label_informativeness(torch.tensor([[0, 2], [1, 3]]), [0, 1, 0, 1])
        1.0
    """
    counts = class_pairs(edge_index, y, mask)
    if not _is_defined(counts, "Label informativeness"):
        return math.nan
    joint = counts / counts.sum()
    return max(
        2 - float(torch.special.entr(joint).sum() / torch.special.entr(joint.sum(0)).sum()), 0.0
    )


def class_pairs(edge_index: Tensor, y: ArrayLike, mask: ArrayLike | None = None) -> Tensor:
    """Symmetric counts of the edges between each two classes that edges touch."""
    edge_index, y, mask = align(edge_index=edge_index, y=y, mask=mask)
    y = to_vector(y, "y")
    edge_index = check_edge_index(edge_index, len(y))
    mask = None if mask is None else to_mask(mask, len(y))
    index, classes = encode_numbers(check_labels(y, mask=mask))
    counts = count_links(edge_index, index, len(classes))
    touched = counts.sum(0) > 0
    return counts[touched][:, touched]


def count_links(edge_index: Tensor, index: Tensor, size: int) -> Tensor:
    """Symmetric counts of linked pairs by their ends' ``index``, where both are below ``size``."""
    source, target = edge_index.cpu()
    keys = pair_keys(source, target, len(index)).numpy()
    if len(index) <= 2**16:
        keys = keys.astype(np.uint32)  # Half the bytes sort twice as fast.
    keys.sort()
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    keys = keys.compress(is_first)
    low = keys // len(index)
    high = keys - low * len(index)
    classes, width = index.cpu().numpy(), size + 1
    cell = classes.take(low) * width + classes.take(high)
    cell[low == high] = size  # Self-loops go to a column that is dropped.
    counts = np.bincount(cell, minlength=width**2).reshape(width, width)[:size, :size]
    return torch.from_numpy(counts + counts.T).double()


def assortativity(counts: Tensor) -> float:
    """Adjusted homophily, from :func:`class_pairs` of at least two classes."""
    joint = counts / counts.sum()
    chance = joint.sum(0).square().sum()
    return float((joint.trace() - chance) / (1 - chance))


def _is_defined(counts: Tensor, name: str) -> bool:
    if len(counts) < 2:
        cause = "touch one class alone" if len(counts) else "are missing"
        warnings.warn(f"{name} is NaN: edges between labelled nodes {cause}", stacklevel=3)
    return len(counts) >= 2
