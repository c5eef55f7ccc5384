"""Bias in a graph, before any model sees it (Eq. 1 to 3 of the EDITS paper)."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy.sparse import csr_array, diags, identity
from torch import Tensor

from pyg_fairhet.core.checks import (
    ArrayLike,
    check_edge_index,
    check_edge_weight,
    check_features,
    check_range,
)
from pyg_fairhet.core.chunks import CACHE_SIZE, column_chunks
from pyg_fairhet.core.groups import Groups, to_groups
from pyg_fairhet.core.operator import gcn_scale, looped_operator
from pyg_fairhet.core.scaling import column_range, to_unit_norm
from pyg_fairhet.core.sparse import count_filled, to_scipy, without_empty_columns
from pyg_fairhet.core.wasserstein import sparse_wasserstein, wasserstein

ALPHA, BETAS = 0.5, (1.0, 0.9)


def attribute_bias(x: Tensor, sens: ArrayLike, *, per_feature: bool = False) -> float | Tensor:
    r"""How differently the groups' features are distributed, by Eq. 1 of `"EDITS: Modeling and
    Mitigating Data Bias for Graph Neural Networks" <https://arxiv.org/abs/2108.05233>`_.

    .. math::
        b_\text{attr} = \frac{1}{M} \sum_m W(\mathcal{X}^0_m, \mathcal{X}^1_m)

    Columns are scaled to unit L2 norm, and columns of zeros are left out of the mean. With more
    than two groups, the result is the mean over pairs of groups.

    Args:
        x: Node features of shape ``[N, M]``, dense or sparse.
        sens: The group of each node. NaN, ``None`` and -1 mean no group.
        per_feature: Return a tensor with each column's distance instead of their mean.

    Example:
        >>> round(attribute_bias(torch.tensor([[0.0], [0.0], [3.0], [4.0]]), [0, 0, 1, 1]), 3)
        0.7
    """
    x = check_features(x, sparse=True).detach()
    distances = column_distances(x, to_groups(sens, len(x), x.device))
    return distances.mean(0) if per_feature else float(mean_distance(distances, x).mean())


def structural_bias(
    x: Tensor,
    edge_index: Tensor,
    sens: ArrayLike,
    alpha: float = ALPHA,
    betas: Sequence[float] = BETAS,
    *,
    edge_weight: Tensor | None = None,
    per_feature: bool = False,
) -> float | Tensor:
    r"""The :func:`attribute_bias` that remains or appears after propagation (Eq. 2 and 3).

    .. math::
        P = \alpha \hat{D}^{-1/2} \hat{A} \hat{D}^{-1/2} + (1 - \alpha) I, \qquad
        R = \sum_h \beta_h P^h X, \qquad
        b_\text{stru} = \frac{1}{M} \sum_m W(\mathcal{R}^0_m, \mathcal{R}^1_m)

    where :math:`\hat{A}` has self-loops. The paper's figures correspond to ``betas=(1.9,)``,
    since the authors' script applies :math:`P` once for both hops.

    Args:
        x: Node features of shape ``[N, M]``, dense or sparse.
        edge_index: Edges of shape ``[2, E]``. Messages flow from the first row to the second.
        sens: The group of each node. Nodes in no group still pass messages.
        alpha: The weight of the neighbours against the node itself.
        betas: The weight of each hop.
        edge_weight: Non-negative weights of shape ``[E]``.
        per_feature: Return a tensor with each column's distance instead of their mean.
    """
    x = check_features(x, sparse=True).detach()
    edge_index = check_edge_index(edge_index, len(x))
    edge_weight = check_edge_weight(edge_weight, edge_index.size(1))
    check_range(alpha, "alpha", 0, 1)
    if len(betas) == 0 or not torch.tensor(betas).isfinite().all():
        raise ValueError(f"'betas' must hold a finite weight for each hop, got {betas!r}")
    groups = to_groups(sens, len(x), x.device)
    operator = looped_operator(edge_index, len(x), edge_weight, x.dtype)
    distances = None
    if x.is_sparse:
        distances = sparse_structural_distances(x, operator.to_scipy(), groups, alpha, betas)
    if distances is None:
        scale = gcn_scale(operator.degree())[:, None]  # Cheaper than scaling every edge.
        propagate = sum_over_hops(lambda hop: (operator @ (hop * scale)).mul_(scale), alpha, betas)
        distances = column_distances(x, groups, propagate)
    return distances.mean(0) if per_feature else float(mean_distance(distances, x).mean())


def sum_over_hops(
    multiply: Callable[[Tensor], Tensor], alpha: float = ALPHA, betas: Sequence[float] = BETAS
) -> Callable[[Tensor], Tensor]:
    """The map from features to their weighted sum over hops (Eq. 2).

    ``multiply`` must return a new tensor, which is overwritten.
    """

    def propagate(hop: Tensor) -> Tensor:
        total = torch.zeros_like(hop)
        for beta in betas:
            hop = multiply(hop).lerp_(hop, 1 - alpha)
            total.add_(hop, alpha=beta)
        return total

    return propagate


def sparse_structural_distances(
    x: Tensor,
    looped: csr_array,
    groups: Groups,
    alpha: float = ALPHA,
    betas: Sequence[float] = BETAS,
) -> Tensor | None:
    """:func:`column_distances` after propagation on the matrix ``looped``, with no dense column.

    It is ``None`` if so many zeros would fill in that dense columns are quicker.
    """
    scale = diags(gcn_scale(torch.from_numpy(looped.sum(1))).numpy())
    step = csr_array(alpha * (scale @ looped @ scale) + (1 - alpha) * identity(len(x), scale.dtype))
    linked, filled = step.astype(bool), count_filled(x, 1).double().numpy(force=True)
    for _ in betas:  # At most this many values reach each node.
        filled = np.minimum(linked @ filled, x.size(1))
    if filled.sum() >= x.numel() / 2:
        return None
    # The columns take turns, in runs that have about equal numbers of values.
    columns, distances = to_scipy(to_unit_norm(x)).tocsc(), []
    shares = np.linspace(0, columns.nnz, int(filled.sum() / CACHE_SIZE) + 2)[1:-1]
    for start, stop in pairwise(np.unique([0, *columns.indptr.searchsorted(shares), x.size(1)])):
        part = columns[:, start:stop].tocsr()
        total = step @ (betas[-1] * part)
        for beta in reversed(betas[:-1]):  # The sum over hops, by Horner's rule.
            total = step @ (beta * part + total)
        distances.append(sparse_wasserstein(total, groups))
    return torch.cat(distances, 1).to(x.values())


def column_distances(
    x: Tensor, groups: Groups, propagate: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Distances of shape ``[pairs, M]`` in unit-norm columns, propagated if asked."""
    if x.is_sparse and propagate is None:
        return sparse_wasserstein(to_scipy(to_unit_norm(x)), groups).to(x.values())
    distances = []
    for part in column_chunks(without_empty_columns(x)):
        part = to_unit_norm(part.contiguous())
        distances.append(wasserstein(propagate(part) if propagate else part, groups))
    if not x.is_sparse:
        return torch.cat(distances, 1)
    result = x.values().new_zeros(math.comb(len(groups), 2), x.size(1))
    if distances:
        result[:, count_filled(x, 0) > 0] = torch.cat(distances, 1)
    return result


def mean_distance(distances: Tensor, x: Tensor) -> Tensor:
    """Each pair of groups' mean over the columns of ``x`` that are not all zero."""
    used = torch.stack(column_range(x)).any(0)
    return distances[:, used].sum(1) / used.sum().clamp(min=1)
