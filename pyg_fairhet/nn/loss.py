"""The negative feedback loss."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_fairhet.core.checks import check_choice, check_labels, check_length, reject
from pyg_fairhet.core.splits import to_mask
from pyg_fairhet.nn.conv import check_beta
from pyg_fairhet.nn.graph import Graph, get_graph


def feedback_loss(
    out: Tensor,
    edge_index: Adj,
    beta: Tensor,
    *,
    edge_weight: Tensor | None = None,
    y: Tensor | None = None,
    mask: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    r"""Eq. 10 of the GNFBC paper, on the class probabilities :math:`p` of the logits ``out``.

    .. math::
        \sum_{i \in \mathrm{mask}} \| p_i - y_i \|^2
        + \sum_i \beta_i \sum_{j \to i} a_{ij} \| p_i - p_j \|^2

    Without ``y`` this is the second term alone, to be added to a loss such as cross-entropy.
    With ``y`` and ``reduction="sum"`` it is the paper's whole loss.

    Args:
        out: The logits of all nodes, of shape ``[N, classes]``, or ``[N]`` for two classes.
        edge_index: The edges, or a sparse transposed adjacency matrix.
        beta: Each node's feedback coefficient.
        edge_weight: The weights :math:`a_{ij}`, of which the absolute value counts.
        y: The class of each node, with -1 for no label.
        mask: The nodes whose labels to fit. It must come with ``y``.
        reduction: ``"sum"``, or ``"mean"`` to average each term over its nodes or edges.

    Example:
        >>> out, edge_index = torch.tensor([[99.0, 0.0], [0.0, 99.0]]), torch.tensor([[0], [1]])
        >>> feedback_loss(out, edge_index, beta=torch.tensor([1.0, 0.5]))
        tensor(1.)
    """
    check_choice(reduction, ("mean", "sum"), "reduction")
    if (y is None) != (mask is None):
        raise ValueError("'y' and 'mask' must be given together, so that no test label is fitted")
    logits = class_logits(out)
    beta = check_beta(beta, logits.size(0))
    graph = get_graph(edge_index, edge_weight, logits)

    chances = logits.T.softmax(0)  # A row for each class: a CPU is slow along short rows.
    loss, edges = _edge_term(chances, graph, beta)
    if reduction == "mean":
        loss = loss / edges.clamp(min=torch.finfo(edges.dtype).tiny)
    if y is None or mask is None:
        return loss

    check_length(y, len(logits), "y")
    mask = to_mask(mask, len(logits)).to(out.device)
    y = check_labels(y, device=out.device, mask=mask)
    y, chances = y[mask], chances.T[mask]
    reject(y >= chances.size(1), y, "y[mask]", f"must be below {chances.size(1)}")
    if not (y >= 0).any():
        raise ValueError("'mask' picks no labelled node")
    errors = squared_errors(chances[y >= 0], y[y >= 0])
    return loss + (errors.mean() if reduction == "mean" else errors.sum())


def _edge_term(chances: Tensor, graph: Graph, beta: Tensor) -> tuple[Tensor, Tensor]:
    """The sum over edges in Eq. 10, for ``chances`` of shape ``[C, N]``, and the edges' weight."""
    # The square expands into a sparse product. Centring keeps its terms from cancelling.
    centred = chances - chances.detach().mean(1, keepdim=True)
    if graph.is_symmetric and not beta.requires_grad and len(beta) and beta.min() == beta.max():
        return 2 * beta[0] * _LaplacianForm.apply(centred, graph), graph.degree.sum()
    norms = centred.square().sum(0, keepdim=True)
    sums = _neighbour_sums(torch.cat([centred, norms, torch.ones_like(norms)]), graph)
    neighbours, their_norms, degree = sums.split([len(chances), 1, 1])
    gaps = degree.detach() * norms + their_norms - 2 * (centred * neighbours).sum(0)
    return (beta * gaps.clamp(min=0)).sum(), degree.detach().sum()


class _LaplacianForm(torch.autograd.Function):
    """The sum of :math:`p^T L p` over the rows :math:`p`, with the Laplacian :math:`L = D - A`.

    On a symmetric graph the gradient is :math:`2 L p`, so the backward pass needs no product.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, graph: Graph) -> Tensor:
        pulled = _laplacian(rows, graph)
        ctx.save_for_backward(rows, pulled)
        ctx.graph = graph
        return (rows * pulled).sum().clamp(min=0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        rows, pulled = ctx.saved_tensors
        if torch.is_grad_enabled():  # For a second derivative.
            pulled = _laplacian(rows, ctx.graph)
        return 2 * grad * pulled, None


def _laplacian(rows: Tensor, graph: Graph) -> Tensor:
    return graph.degree * rows - _neighbour_sums(rows, graph)


def _neighbour_sums(rows: Tensor, graph: Graph) -> Tensor:
    return graph.multiply("magnitude", rows.T).T.contiguous()


def class_logits(out: Tensor) -> Tensor:
    """Logits with a column for each class, in at least single precision."""
    if out.dim() not in (1, 2):
        raise ValueError(f"'out' must have shape [nodes, classes], got {list(out.shape)}")
    out = out.to(torch.promote_types(out.dtype, torch.float32))
    out = out[:, None] if out.dim() == 1 else out
    return F.pad(out, (1, 0)) if out.size(1) == 1 else out


def squared_errors(chances: Tensor, y: Tensor) -> Tensor:
    """Each node's squared distance from its one-hot label."""
    return (chances - F.one_hot(y, chances.size(1))).square().sum(1)
