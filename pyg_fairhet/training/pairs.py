"""Pairs of nodes: reading them from a split of links, and scoring them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage
from torch_geometric.typing import EdgeType

from pyg_fairhet.core.checks import check_length, check_pairs, reject, to_vector
from pyg_fairhet.core.edges import edge_keys, pair_keys
from pyg_fairhet.core.groups import Groups, numbered_groups, to_groups
from pyg_fairhet.core.operator import GraphOperator
from pyg_fairhet.metrics.links import PAIR_GROUPS, same_group
from pyg_fairhet.nn.graph import to_edges
from pyg_fairhet.training.runner import nodes_of

# Where RandomLinkSplit puts pairs, with their label unless `edge_label` has it.
_LABELLED = {"edge_label_index": 1, "pos_edge_label_index": 1, "neg_edge_label_index": 0}


@dataclass(frozen=True)
class PairSpace:
    """The pairs that may be linked. With two node types, targets are numbered after sources.

    Attributes:
        edge_type: The type of the links, or ``None`` outside ``HeteroData``.
        size: The number of sources and of targets.
    """

    edge_type: EdgeType | None
    size: tuple[int, int]

    @classmethod
    def of(cls, data: Data | HeteroData) -> "PairSpace":
        """That of the one edge type of ``data`` that has pairs to predict."""
        stores = [edges for edges in data.edge_stores if any(key in edges for key in _LABELLED)]
        if len(stores) != 1:
            raise ValueError(
                "task='link' needs 'edge_label_index' on exactly one edge type, as from "
                f"RandomLinkSplit, but found it on {len(stores)}"
            )
        return cls(stores[0]._key, stores[0].size())

    @property
    def offset(self) -> int:
        """The number of the first target."""
        return self.size[0] if len(self.node_types) == 2 else 0

    @property
    def shift(self) -> Tensor:
        """What to add to an ``edge_index`` to number its nodes in this way."""
        return torch.tensor([[0], [self.offset]])

    @property
    def num_nodes(self) -> int:
        """The number of nodes, sources and targets together."""
        return self.offset + self.size[1]

    @property
    def node_types(self) -> list[str | None]:
        """That of the sources, and that of the targets if it differs."""
        return [None] if self.edge_type is None else list(dict.fromkeys(self.edge_type[::2]))

    def edges(self, data: Data | HeteroData) -> BaseStorage:
        """What holds the links of ``data``."""
        return data.stores[0] if self.edge_type is None else data[self.edge_type]

    def draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        """Pairs at random."""
        source, target = (torch.randint(size, (count,), generator=generator) for size in self.size)
        return torch.stack([source, target + self.offset])

    def keys(self, pairs: Tensor) -> Tensor:
        """One number for each pair, whichever way round it is."""
        return pair_keys(pairs[0], pairs[1], self.num_nodes)

    def take_labels(self, data: Data | HeteroData, name: str) -> tuple[Tensor, Tensor]:
        """Remove the labelled pairs from ``data``. Return those that EDITS did not change."""
        edges, pairs, labels = self.edges(data), [], []
        for key, label in _LABELLED.items():
            if key in edges:
                pairs.append(self._number(edges.pop(key), f"{name}.{key}"))
                given = edges.pop(key.removesuffix("_index"), None)
                if given is None:
                    labels.append(torch.full_like(pairs[-1][0], label))
                else:
                    labels.append(_check_labels(given, pairs[-1], f"{name}.edge_label"))
        found, y = torch.cat(pairs, 1), torch.cat(labels)
        keys = self.keys(found)
        added = torch.isin(keys, self._edited(data, "added_edge_index")) & (y == 1)
        removed = torch.isin(keys, self._edited(data, "removed_edge_index")) & (y == 0)
        return found[:, ~(added | removed)], y[~(added | removed)]

    def messages(self, data: Data | HeteroData) -> Tensor:
        """The keys of the links that the model is shown, but for those that EDITS added."""
        keys = self.keys(self._number(_edge_list(self.edges(data)), "edge_index"))
        if self.edge_type is not None:
            keys = torch.cat([keys, *self._reversed(data, self.edge_type, keys)])
        return keys[~torch.isin(keys, self._edited(data, "added_edge_index"))]

    def _reversed(self, data: HeteroData, links: EdgeType, own: Tensor) -> Iterator[Tensor]:
        """The keys of the reverse relation, known by its name or by holding all ``own`` links."""
        for (source, relation, target), edges in data.edge_items():
            if (target, source) == links[::2]:
                keys = self.keys(self._number(_edge_list(edges).flip(0), "edge_index"))
                is_unnamed = source != target and not relation.startswith("rev_")
                if relation == f"rev_{links[1]}" or (is_unnamed and torch.isin(own, keys).all()):
                    yield keys

    def _edited(self, data: Data | HeteroData, key: str) -> Tensor:
        """The keys of the pairs that EDITS lists under ``key``."""
        empty = torch.empty(2, 0, dtype=torch.long)
        return self.keys(self._number(self.edges(data).get(key, empty), key))

    def _number(self, pairs: Tensor, name: str) -> Tensor:
        return check_pairs(pairs, self.size, name).cpu() + self.shift


@dataclass(frozen=True)
class PairGroups:
    """Pairs lie within a group or across. Between two node types, they take that of one end.

    Attributes:
        space: The pairs.
        end: 0 if the sources have a ``sens``, and 1 if only the targets do.
        nodes: The groups of those nodes.
    """

    space: PairSpace
    end: int
    nodes: Groups

    @classmethod
    def find(
        cls, space: PairSpace, data: Data | HeteroData, device: torch.device
    ) -> "PairGroups | None":
        """The groups in ``data``, if either end of the pairs has any."""
        for end, node_type in enumerate(space.node_types):
            if (sens := nodes_of(data, node_type).get("sens")) is not None:
                return cls(space, end, to_groups(sens, space.size[end], device))
        return None

    def numbers(self, pairs: Tensor) -> Tensor:
        """Each pair's group, from 0, with -1 for none."""
        if self.space.offset == 0:
            return same_group(self.nodes.numbers, pairs)
        return self.nodes.numbers[pairs[self.end] - self.end * self.space.offset]

    def of(self, pairs: Tensor) -> Groups:
        """The same, with their labels and sizes."""
        labels = PAIR_GROUPS if self.space.offset == 0 else self.nodes.labels
        return numbered_groups(self.numbers(pairs), labels)


def pair_scores(z: Tensor, pairs: Tensor) -> Tensor:
    """``z[i] . z[j]`` for each pair, by sparse products: no row of ``z`` is gathered."""
    keys, entry = edge_keys(pairs[0], pairs[1], len(z)).unique(return_inverse=True)
    with torch.autocast(z.device.type, enabled=False):
        return _SampledProduct.apply(z, keys).index_select(0, entry)


class _SampledProduct(torch.autograd.Function):
    r"""The entries of :math:`Z Z^T` at sorted keys. Their gradient G gives :math:`(G + G^T) Z`."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, keys: Tensor) -> Tensor:
        ctx.save_for_backward(z)
        ctx.pattern = GraphOperator.from_keys(keys, len(z), z.new_zeros(len(keys)))
        return ctx.pattern.add_sampled_(z.new_zeros(len(keys)), z.detach(), z.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        z = ctx.saved_tensors[0]
        operator = GraphOperator(ctx.pattern.rowptr, ctx.pattern.col, grad)
        return operator @ z + operator.transposed @ z, None


def _edge_list(edges: BaseStorage) -> Tensor:
    adjacency = edges.get("edge_index", edges.get("adj_t"))
    return torch.empty(2, 0, dtype=torch.long) if adjacency is None else to_edges(adjacency)[0]


def _check_labels(labels: Tensor, pairs: Tensor, name: str) -> Tensor:
    labels = to_vector(labels, name, pairs.device)
    check_length(labels, pairs.size(1), name, "pair")
    reject((labels != 0) & (labels != 1), labels, name, "must be 1 for a link and 0 for none")
    return labels.long()
