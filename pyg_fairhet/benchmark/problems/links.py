"""The problem of predicting links."""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.transforms import RandomLinkSplit, RemoveSelfLoops, ToUndirected
from torch_geometric.typing import EdgeType

from pyg_fairhet.benchmark.problems.labelled import Graph, Problem, Transform
from pyg_fairhet.core.checks import check_choice
from pyg_fairhet.core.fingerprint import fingerprint
from pyg_fairhet.core.stores import reverse_stores
from pyg_fairhet.training.pairs import PairGroups, PairSpace

_EMBEDDING_WIDTH = 64


@dataclass(frozen=True)
class LinkProblem(Problem):
    """Links, split before any transform, so that all are judged on the same real pairs.

    Attributes:
        graph: The training edges, which carry the messages of all three parts.
        labels: The pairs of each part, as ``space`` numbers them, and whether they are links.
    """

    space: PairSpace
    labels: list[tuple[Tensor, Tensor]]

    @classmethod
    def of(cls, graphs: Sequence[Graph], edge_type: EdgeType | None) -> Self:
        """From one graph, or from the three of ``RandomLinkSplit``."""
        if len(graphs) != 3:
            graphs = _split_links(graphs[0], edge_type)
        parts = [copy.copy(graph) for graph in graphs]
        space = PairSpace.of(parts[0])
        labels = list(map(space.take_labels, parts, ("train", "val", "test")))
        return cls("link", parts[0], space, labels)

    def map(self, transform: Transform) -> Self:
        """The transform sees no held-out pair. Any that it adds is taken out, link or not."""
        graph, space = transform(self.graph), self.space
        held_out = space.keys(torch.cat([pairs for pairs, _ in self.labels[1:]], 1))

        def others(edge_index: Tensor) -> Tensor:
            keys = space.keys(edge_index.cpu() + self.space.shift)
            return ~torch.isin(keys, held_out).to(edge_index.device)

        if space.edge_type is None:
            return replace(self, graph=graph.edge_subgraph(others(graph.edge_index)))
        keep = {space.edge_type: others(graph[space.edge_type].edge_index)}
        if (reverse := _reverse(space.edge_type)) in graph.edge_types:
            keep[reverse] = others(graph[reverse].edge_index.flip(0))
        return replace(self, graph=graph.edge_subgraph(keep))

    def map_blind(self, transform: Transform) -> Self:
        return self.map(transform)

    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint(), *itertools.chain(*self.labels))

    def inputs(self) -> tuple:
        parts = tuple(copy.copy(self.graph) for _ in self.labels)
        for part, (pairs, y) in zip(parts, self.labels, strict=True):
            edges = self.space.edges(part)
            edges.edge_label_index, edges.edge_label = pairs - self.space.shift, y
            # These labels are real. `fit` would drop one that EDITS has since added by chance.
            del edges.added_edge_index, edges.removed_edge_index
        return parts

    def visible(self) -> Graph:
        return self.graph

    def constant_output(self) -> Tensor:
        return torch.zeros(_EMBEDDING_WIDTH)

    def test_group_sizes(self) -> list[int]:
        pairs = self.labels[2][0]
        groups = PairGroups.find(self.space, self.graph, pairs.device)
        return [] if groups is None else [size for size in groups.of(pairs).sizes if size > 0]


def _split_links(graph: Graph, edge_type: EdgeType | None) -> tuple[Graph, Graph, Graph]:
    """Hold out 5% and 10% of the links, each with as many other pairs. Links have no direction."""
    if "edge_index" not in graph:
        raise ValueError("task='link' needs the links in an 'edge_index'")
    graph, reverse = RemoveSelfLoops()(graph).coalesce(), None
    if isinstance(graph, HeteroData):
        forward = [kind for kind in graph.edge_types if not kind[1].startswith("rev_")]
        edge_type = edge_type or (forward[0] if len(forward) == 1 else None)
        check_choice(edge_type, forward, "edge_type")
        assert edge_type is not None
        # Reverse relations are made anew, since any other copy of the links would not be split.
        copies = {edges._key for edges in reverse_stores(graph, edge_type)}
        for kind in copies.union(map(_reverse, forward)).intersection(graph.edge_types):
            del graph[kind]
        reverse = _reverse(edge_type) if edge_type[0] != edge_type[2] else None
    return RandomLinkSplit(
        num_val=0.05,
        num_test=0.1,
        is_undirected=True,
        add_negative_train_samples=False,
        edge_types=edge_type,
        rev_edge_types=reverse,
    )(ToUndirected()(graph) if reverse or graph.is_directed() else graph)


def _reverse(edge_type: EdgeType) -> EdgeType:
    return edge_type[2], f"rev_{edge_type[1]}", edge_type[0]
