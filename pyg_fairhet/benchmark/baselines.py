"""The plain baselines. Those from PyG keep its weights, and propagate by sparse products."""

import warnings

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.nn import Embedding, Linear, Module, ModuleDict, ModuleList, Parameter
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import MLP, FAConv, GINConv, models, to_hetero

from pyg_fairhet.core.checks import check_count, check_range
from pyg_fairhet.core.inputs import input_names
from pyg_fairhet.nn.dropout import Dropout
from pyg_fairhet.nn.graph import get_graph
from pyg_fairhet.nn.projection import project


class Constant(Module):
    """The same ``output`` for every node."""

    def __init__(self, output: Tensor) -> None:
        super().__init__()
        self.output = Parameter(output)

    def forward(self, data: Data | HeteroData) -> Tensor | dict[str, Tensor]:
        if isinstance(data, Data):
            return self.output.repeat(data.num_nodes, 1)
        return {name: self.output.repeat(nodes.num_nodes, 1) for name, nodes in data.node_items()}


class PerRelation(Module):
    """``to_hetero(model)``, with learned inputs for the types of node that have no features."""

    def __init__(self, model: Module, data: HeteroData, width: int = 64) -> None:
        super().__init__()
        if any(isinstance(layer, GINConv) for layer in model.modules()):
            _check_equal_widths(data, width)
        self.takes_edges = "edge_index" in input_names(model)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* with keyword argument 'training'")
            self.model = to_hetero(model, data.metadata())
        _follow_training_mode(self.model)
        sizes = {name: nodes.num_nodes for name, nodes in data.node_items() if "x" not in nodes}
        self.embeddings = ModuleDict({name: Embedding(sizes[name], width) for name in sizes})

    def forward(self, data: HeteroData) -> dict[str, Tensor]:
        x = data.collect("x", allow_empty=True)
        for name, embedding in self.embeddings.items():
            x[name] = embedding(data[name].n_id) if "n_id" in data[name] else embedding.weight
        return self.model(x, data.edge_index_dict) if self.takes_edges else self.model(x)


def _check_equal_widths(data: HeteroData, learned_width: int) -> None:
    widths = {name: nodes.num_features or learned_width for name, nodes in data.node_items()}
    for source, _, target in data.edge_types:
        if widths[source] != widths[target]:
            raise ValueError(
                f"GINConv adds the features of linked nodes, but {source!r} has {widths[source]} "
                f"and {target!r} has {widths[target]}; try sage"
            )


def _follow_training_mode(traced: GraphModule) -> None:
    """Tracing fixes ``F.dropout(training=self.training)`` at true, in evaluation too."""
    for node in list(traced.graph.nodes):
        if "training" in node.kwargs:
            with traced.graph.inserting_before(node):
                node.update_kwarg("training", traced.graph.create_node("get_attr", "training"))
    traced.recompile()


def check_size(hidden_channels: int, num_layers: int, dropout: float, least: int = 1) -> None:
    """Refuse the settings that all models share, if they make no model."""
    check_count(hidden_channels, "hidden_channels", 1)
    check_count(num_layers, "num_layers", least)
    check_range(dropout, "dropout", 0, 1)


def mlp(
    in_channels: int,
    hidden_channels: int,
    num_layers: int,
    out_channels: int,
    dropout: float,
    norm: str | None = None,
) -> Module:
    """PyG's MLP, which ignores the edges."""
    check_size(hidden_channels, num_layers, dropout)
    widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels]
    return MLP(widths, dropout=float(dropout), norm=norm)


class PMLP(models.PMLP):
    """PyG's PMLP (Yang et al., 2023): trained as an MLP, with message passing in evaluation."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float,
        norm: bool = True,
    ) -> None:
        check_size(hidden_channels, num_layers, dropout, least=2)
        super().__init__(in_channels, hidden_channels, out_channels, num_layers, dropout, norm)
        self.conv = _MeanWithSelf()


class _MeanWithSelf(Module):
    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        operator = get_graph(edge_index, None, x).operator("sum")
        return (operator @ x + x) / (operator.degree()[:, None] + 1)


class FAGCN(Module):
    """FAGCN (Bo et al., 2021): PyG's ``FAConv`` layers between two linear maps."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float,
        eps: float = 0.3,
    ) -> None:
        super().__init__()
        check_size(hidden_channels, num_layers, dropout)
        check_range(eps, "eps", 0, 1)
        self.first = Linear(in_channels, hidden_channels)
        self.convs = ModuleList(FAConv(hidden_channels, eps, dropout) for _ in range(num_layers))
        self.last, self.dropout = Linear(hidden_channels, out_channels), Dropout(dropout)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        h = start = self.dropout((project(x, self.first.weight) + self.first.bias).relu())
        operator = get_graph(edge_index, None, x).operator("gcn")
        row, col = operator.row.long(), operator.col.long()
        conv: FAConv
        for conv in self.convs:
            other, own = conv.att_l(h)[:, 0], conv.att_r(h)[:, 0]
            gate = self.dropout(torch.tanh(other.index_select(0, col) + own.index_select(0, row)))
            h = operator.reweighted_product(gate * operator.value, h) + conv.eps * start
        return self.last(h)
