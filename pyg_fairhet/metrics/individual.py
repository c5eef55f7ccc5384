"""Fairness beyond groups' rates: to similar nodes, to counterfactual ones, and across degrees."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from pyg_fairhet.core import checks
from pyg_fairhet.core.checks import ArrayLike
from pyg_fairhet.core.inputs import call_model, input_names
from pyg_fairhet.core.operator import GraphOperator
from pyg_fairhet.core.sparse import dense_columns, replace_columns, to_layout
from pyg_fairhet.core.splits import to_mask
from pyg_fairhet.metrics.predictions import labels_for, to_decisions


def individual_unfairness(
    out: ArrayLike, edge_index: Tensor, edge_weight: Tensor | None = None, reduction: str = "mean"
) -> float:
    r"""How differently a model treats similar nodes, as in InFoRM (Kang et al., KDD 2020).

    .. math::
        \frac{1}{2} \sum_{i, j} s_{ij} \| y_i - y_j \|^2 = \operatorname{tr}(Y^T L_S Y)

    Args:
        out: The output, of shape ``[N]`` or ``[N, channels]``. Probabilities compare across models.
        edge_index: The pairs of similar nodes, in both directions, as from ``SimilarityGraph``.
        edge_weight: Their similarities :math:`s_{ij}`. By default 1.
        reduction: ``"sum"`` for the trace, or ``"mean"`` for the mean squared distance of a pair.

    Example:
        >>> individual_unfairness([0.0, 0.5, 1.0], torch.tensor([[0, 1], [1, 0]]))
        0.25
    """
    checks.check_choice(reduction, ("mean", "sum"), "reduction")
    out = checks.to_tensor(out, "out")
    out = checks.check_features(out[:, None] if out.dim() == 1 else out, "out").double()
    edge_index = checks.check_edge_index(edge_index, len(out))
    edge_weight = checks.check_edge_weight(edge_weight, edge_index.size(1))
    similarity = GraphOperator.from_edges(edge_index, len(out), edge_weight, out.dtype)
    if not similarity.value.any():
        raise ValueError("'edge_index' holds no pair of similar nodes")
    out = out - out.mean(0)  # The square is expanded, and centring keeps its terms from cancelling.
    norms = out.square().sum(1)
    squares = similarity.degree() @ norms + (similarity @ norms[:, None]).sum()
    total = (squares - 2 * (out * (similarity @ out)).sum()).clamp(min=0)
    return float(total / (2 if reduction == "sum" else similarity.value.sum()))


def counterfactual_flip_rate(
    model: Module | Callable[[Data], Tensor],
    data: Data,
    *,
    column: int,
    mask: ArrayLike | None = None,
    threshold: float = 0.0,
) -> float:
    """The share of nodes whose class changes when a column's two values are swapped.

    This is the counterfactual unfairness of NIFTY (Agarwal et al., UAI 2021). All nodes are
    flipped at once. Other columns and the edges stay, so what they give away is not measured.

    Args:
        model: A model that ``fit`` can call, or a function from a ``Data`` to logits.
        data: The graph.
        column: The column of ``x`` that holds the sensitive attribute, on any scale.
        mask: The nodes to count. By default all.
        threshold: For one column of scores: those above it are decisions for class 1.
    """
    x = checks.check_features(data.x, sparse=True)
    (column,) = checks.check_columns([column], x.size(1), "column")
    given = dense_columns(x, torch.tensor([column]))
    values = given.unique()
    if len(values) != 2:
        raise ValueError(f"Column {column} of 'x' must hold two values to swap, got {len(values)}")
    picked = _picked(mask, len(x), x.device)
    swapped = to_layout(values[(given == values[0]).long()], x)
    flipped = replace_columns(x, torch.arange(x.size(1), device=x.device) == column, swapped)
    before, after = (
        _decide(model, Data.from_dict({**data.to_dict(), "x": features}), threshold)
        for features in (x, flipped)
    )
    return float((before != after)[picked].double().mean())


def degree_gap(
    pred: ArrayLike,
    y: ArrayLike,
    edge_index: Tensor,
    *,
    mask: ArrayLike | None = None,
    share: float = 0.2,
    threshold: float | None = None,
) -> float:
    """The accuracy on the nodes of highest degree, less that on the nodes of lowest degree.

    Nodes tied at a cut all count, with a weight that keeps the share, so their order has no say.

    Args:
        pred: Each node's predicted class, or its score if there is a ``threshold``.
        y: The true classes, with -1 for nodes to leave out.
        edge_index: The whole graph. A node's degree is the number of edges that it receives.
        mask: The nodes to score, such as ``data.test_mask``.
        share: The share of the scored nodes at each end, up to 0.5.
        threshold: Scores above it are decisions for class 1.

    Example:
        >>> degree_gap([1, 1, 0], [1, 1, 1], torch.tensor([[1, 2, 0], [0, 0, 1]]), share=1 / 3)
        1.0
    """
    checks.check_range(share, "share", math.ulp(0), 0.5)
    pred, y, mask = checks.align(pred=pred, y=y, mask=mask)
    pred = to_decisions(pred, threshold)
    y = labels_for(y, pred, _picked(mask, len(pred), pred.device))
    degree = checks.check_edge_index(edge_index, len(y))[1].to(y.device).bincount(minlength=len(y))
    sizes = degree[y >= 0].bincount().double()
    accuracy = degree[y >= 0].bincount((pred == y)[y >= 0].double()) / sizes.clamp(min=1)
    wanted, below = share * sizes.sum(), sizes.cumsum(0) - sizes
    above = sizes.sum() - sizes - below
    high, low = ((wanted - outer).clamp(min=0).minimum(sizes) for outer in (above, below))
    return float((high - low) @ accuracy / wanted)


def _picked(mask: ArrayLike | None, size: int, device: torch.device) -> Tensor:
    picked = torch.ones(size, dtype=torch.bool) if mask is None else to_mask(mask, size)
    if not picked.any():
        raise ValueError("'mask' picks no node")
    return picked.to(device)


@torch.no_grad()
def _decide(model: Module | Callable[[Data], Tensor], data: Data, threshold: float) -> Tensor:
    if isinstance(model, Module):
        modes = {module: module.training for module in model.modules()}
        try:
            out = call_model(model.eval(), input_names(model), data)
        finally:
            for module, training in modes.items():
                module.training = training
    else:
        out = model(data)
    checks.check_finite(out, "the model's output")
    return out.flatten() > threshold if out.numel() == len(out) else out.argmax(1)
