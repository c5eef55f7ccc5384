"""Both passes of a layer that aggregates linearly, for the price of one sparse product."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch_geometric.nn import GATConv, GCNConv, GINConv, Linear, MessagePassing, SAGEConv, SGConv
from torch_geometric.utils import softmax

from pyg_fairhet.nn.graph import Graph, is_edge_list, is_transformed
from pyg_fairhet.nn.projection import project

_STEPS = ("", "_propagate", "_message", "_aggregate", "_message_and_aggregate")
_HOOKS = ["_backward_hooks"]
_HOOKS += [f"{step}_forward{when}_hooks" for step in _STEPS for when in ("_pre", "")]


class Passes(NamedTuple):
    """The graph-agnostic output, and what the graph adds to it (Eq. 14)."""

    agnostic: Tensor
    residual: Tensor


class Factors(NamedTuple):
    """The :class:`Passes` of a layer that widens its input, before they are multiplied out.

    Attributes:
        x: The layer's input.
        change: What the graph adds to it.
        own_weight: The map from ``x`` to the graph-agnostic output.
        weight: The map from ``change`` to the residual.
        bias: The layer's bias.
    """

    x: Tensor
    change: Tensor
    own_weight: Tensor
    weight: Tensor
    bias: Tensor | None

    @property
    def agnostic(self) -> Tensor:
        """The graph-agnostic output."""
        out = project(self.x, self.own_weight)
        return out if self.bias is None else out + self.bias

    @property
    def residual(self) -> Tensor:
        """What the graph adds to it."""
        return project(self.change, self.weight)


def is_fusable(conv: MessagePassing, inputs: dict[str, Any]) -> bool:
    """Whether the functions here compute all that ``conv(**inputs)`` would."""
    if is_transformed():
        return False
    # A subclass may compute anything.
    if type(conv) not in (GCNConv, SAGEConv, SGConv, GINConv, GATConv) or not _is_simple(inputs):
        return False
    if type(conv) is GATConv and not _has_plain_attention(conv, inputs):
        return False
    if conv.explain or conv.flow != "source_to_target" or conv.node_dim not in (0, -2):
        return False
    if conv.aggr not in (("mean", "sum", "add") if type(conv) is SAGEConv else ("sum", "add")):
        return False
    if getattr(conv, "improved", False) or (type(conv) is SAGEConv and conv.normalize):
        return False
    # Hooks expect to see the layer's own steps. One of them gives a lazy layer its size.
    return not has_hooks(conv)


def has_hooks(module: Module) -> bool:
    """Whether a hook waits for a step of ``module``, or of a module within it."""
    return any(vars(each).get(name) for each in module.modules() for name in _HOOKS)


def size_lazy_layer(conv: MessagePassing, x: Tensor) -> None:
    """Give their width to the lazy layers that cannot run on a sparse ``x`` unless fused."""
    if type(conv) in (SAGEConv, SGConv, GINConv):
        maps = [each for each in conv.modules() if type(each) is Linear and is_lazy(each.weight)]
        for lin in maps[:1] if type(conv) is GINConv else maps:
            lin(x.values().new_empty(0, x.size(1)))


def _is_simple(inputs: dict[str, Any]) -> bool:
    """Whether the inputs are a matrix of features and a graph with constant weights."""
    x, adjacency = inputs["x"], inputs["edge_index"]
    weight = inputs.get("edge_weight") if is_edge_list(adjacency) else adjacency
    given = {name for name, value in inputs.items() if value is not None}
    return (
        x.dim() == 2
        and isinstance(adjacency, Tensor)
        and adjacency.dim() == 2
        and not (weight is not None and weight.requires_grad)
        and given <= {"x", "edge_index", "edge_weight", "size"}
    )


def _has_plain_attention(conv: GATConv, inputs: dict[str, Any]) -> bool:
    return (
        conv.add_self_loops
        and conv.lin is not None
        and not (conv.training and conv.dropout > 0)
        and is_edge_list(inputs["edge_index"])
        and not torch.compiler.is_compiling()
    )


def gin_inputs(conv: GINConv, x: Tensor, graph: Graph) -> tuple[Tensor, Tensor]:
    """What the network of a GIN layer receives in the graph-aware and graph-agnostic pass."""
    root = (1 + conv.eps) * x
    return graph.multiply("sum", x) + root, x + root


def linear_passes(conv: MessagePassing, x: Tensor, graph: Graph, sparse: bool) -> Passes | Factors:
    """The passes of a GCN, SGC, SAGE or GAT layer. ``sparse`` says how the graph was given."""
    if isinstance(conv, SAGEConv):
        return _sage(conv, x, graph)
    if isinstance(conv, GATConv):
        return _gat(conv, x, graph)
    kind = "gcn_sparse" if sparse else "gcn"
    if not conv.add_self_loops:
        kind = "symmetric" if getattr(conv, "normalize", True) else "sum"
    bias = conv.lin.bias if isinstance(conv, SGConv) else conv.bias
    return _passes(x, graph, kind, getattr(conv, "K", 1), conv.lin.weight, bias)


def _sage(conv: SAGEConv, x: Tensor, graph: Graph) -> Passes | Factors:
    kind = "mean" if conv.aggr == "mean" else "sum"
    root = conv.lin_r.weight if conv.root_weight else None
    if not conv.project:
        return _passes(x, graph, kind, 1, conv.lin_l.weight, conv.lin_l.bias, root)
    passes = _passes(conv.lin(x).relu(), graph, kind, 1, conv.lin_l.weight, conv.lin_l.bias)
    return passes if root is None else Passes(passes.agnostic + project(x, root), passes.residual)


def _gat(conv: GATConv, x: Tensor, graph: Graph) -> Passes:
    pattern = graph.operator("looped")
    row, col = pattern.row.long(), pattern.col.long()
    h = project(x, conv.lin.weight).view(len(x), conv.heads, -1)
    own, other = ((h * side).sum(-1) for side in (conv.att_dst, conv.att_src))
    score = F.leaky_relu(own.index_select(0, row) + other.index_select(0, col), conv.negative_slope)
    attention = softmax(score + pattern.value.log()[:, None], row, num_nodes=len(x))
    heads = zip(attention.T.contiguous(), h.to(attention.dtype).unbind(1), strict=True)
    spread = torch.stack([pattern.reweighted_product(*head) for head in heads], 1).to(h.dtype)
    agnostic, residual = (
        part.flatten(1) if conv.concat else part.mean(1) for part in (h, spread - h)
    )
    if conv.res is not None:
        agnostic = agnostic + conv.res(x)
    return Passes(agnostic if conv.bias is None else agnostic + conv.bias, residual)


def _passes(
    x: Tensor,
    graph: Graph,
    kind: str,
    hops: int,
    weight: Tensor,
    bias: Tensor | None,
    root: Tensor | None = None,
) -> Passes | Factors:
    """Propagates before or after ``weight``, on the narrower side. ``root`` maps ``x`` alone."""
    own_weight = weight if root is None else weight + root
    if weight.size(1) < weight.size(0) and not x.is_sparse:
        return Factors(x, graph.cached(graph.change, kind, hops, x), own_weight, weight, bias)
    if root is None:
        own = h = project(x, weight)
    elif weight.size(1) < 4 * weight.size(0):
        own, h = project(x, own_weight), project(x, weight)
    else:  # Reading a wide `x` only once is worth the copies that split the result.
        own, h = project(x, torch.cat([own_weight, weight])).chunk(2, dim=1)
    return Passes(own if bias is None else own + bias, graph.change(kind, hops, h))
