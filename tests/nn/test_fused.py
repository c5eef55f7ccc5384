import copy
from unittest import mock

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.utils import to_torch_csr_tensor

from pyg_fairhet import GNFBCConv
from tests.graphs import random_graph, trained

FUSED = {
    "gcn": pyg.GCNConv,
    "gcn, no loops": lambda *size: pyg.GCNConv(*size, add_self_loops=False, bias=False),
    "gcn, raw sums": lambda *size: pyg.GCNConv(*size, normalize=False),
    "sgc": lambda *size: pyg.SGConv(*size, K=3),
    "sgc, no loops": lambda *size: pyg.SGConv(*size, add_self_loops=False),
    "sage": pyg.SAGEConv,
    "sage, sums": lambda *size: pyg.SAGEConv(*size, aggr="sum", root_weight=False),
    "sage, projected": lambda *size: pyg.SAGEConv(*size, project=True),
    "gin": lambda a, b: pyg.GINConv(pyg.MLP([a, 5, b], act="tanh"), eps=0.3, train_eps=True),
    "gat": lambda *size: pyg.GATConv(*size, heads=2, residual=True),
    "gat, averaged": lambda *size: pyg.GATConv(*size, heads=3, concat=False, bias=False),
}


def outcome(layer, x, *graph):
    """On constant features, whose propagation is first kept and then reused, and learned ones."""
    for features in (x, x, x.clone().requires_grad_()):
        out = layer(features, *graph)
        leaves = [each for each in (features, *layer.parameters()) if each.requires_grad]
        yield out, torch.autograd.grad(out.sin().sum(), leaves), copy.deepcopy(layer.state_dict())


@pytest.mark.parametrize("name", FUSED)
@settings(max_examples=12)
@given(
    size=st.sampled_from([(3, 5), (5, 3)]),
    edges=st.integers(1, 40),
    variant=st.sampled_from(["default", "paper", "plain"]),
    form=st.sampled_from(["edges", "weights", "sparse"]),
    seed=st.integers(0, 999),
)
def test_equals_the_general_path(name, size, edges, variant, form, seed):
    torch.manual_seed(seed)
    conv = FUSED[name](*size)
    for parameter in conv.parameters():
        torch.nn.init.normal_(parameter)
    general = trained(GNFBCConv(conv, variant, fused=False)).double()
    fused = copy.deepcopy(general)
    fused.fused = True

    # Directed, with loops, repeated edges and isolated nodes.
    x, graph = torch.randn(9, size[0]).double(), [torch.randint(8, (2, edges))]
    weight = torch.rand(edges).double() + 0.1
    if form == "weights" and "edge_weight" in general.arguments:
        graph.append(weight)
    elif form == "sparse" and not name.startswith("gat"):
        graph = [to_torch_csr_tensor(graph[0], weight, size=9)]
    with mock.patch.object(fused.conv, "propagate", side_effect=AssertionError("not fused")):
        torch.testing.assert_close(*(list(outcome(each, x, *graph)) for each in (fused, general)))


class Doubled(pyg.GCNConv):
    def message(self, x_j, edge_weight):
        return 2 * super().message(x_j, edge_weight)


def hooked():
    conv = pyg.SAGEConv(4, 6)
    conv.register_message_forward_hook(lambda module, inputs, out: out.relu())
    return conv


@pytest.mark.parametrize(
    "make",
    [
        lambda: Doubled(4, 6),
        hooked,
        lambda: pyg.GCNConv(4, 6, flow="target_to_source"),
        lambda: pyg.GCNConv(4, 6, aggr="mean"),
        lambda: pyg.GCNConv(4, 6, improved=True),
        lambda: pyg.SAGEConv(4, 6, normalize=True),
        lambda: pyg.SAGEConv(4, 6, aggr=["mean", "max"]),
        lambda: pyg.GATConv(4, 6, add_self_loops=False),
        lambda: pyg.GATConv((4, 4), 6),
    ],
)
def test_other_settings_take_the_general_path(make):
    conv, graph = make(), random_graph(12, 4)
    torch.testing.assert_close(GNFBCConv(conv, "plain")(*graph), conv(*graph))


def test_learned_edge_weights_get_their_gradient():
    x, edge_index = random_graph(12, 4)
    conv, weight = pyg.GCNConv(4, 6), torch.rand(edge_index.size(1), requires_grad=True)
    ours, stock = (
        torch.autograd.grad(layer(x, edge_index, weight).square().sum(), weight)
        for layer in (GNFBCConv(conv, "plain"), conv)
    )
    torch.testing.assert_close(ours, stock)
