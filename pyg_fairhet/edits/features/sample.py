"""Samples of the nodes that have a group, which bound the cost of a fit."""

import torch
from torch import Tensor

from pyg_fairhet.core.groups import Groups

# A sample has at most this many rows of each group, and fewer to keep within this many values.
MOST_ROWS, MOST_VALUES = 2**15, 2**24
LEAST_ROWS = 1024


def sample(groups: Groups, width: int, generator: torch.Generator) -> tuple[Tensor, Groups, Tensor]:
    """Shuffled nodes of ``width`` values each, their groups, and each group's share of all nodes.

    A small group is taken whole, so it may have more than its share of the sample.
    """
    rows = min(MOST_ROWS, max(MOST_VALUES // (width * len(groups)), LEAST_ROWS))
    order = torch.randperm(len(groups.index), generator=generator).to(groups.index.device)
    nodes = order[first_of_each(groups.take(order), rows)]
    sizes = torch.tensor(groups.sizes, device=groups.index.device).double()
    return nodes, groups.take(nodes), sizes / sizes.sum()


def first_of_each(groups: Groups, count: int) -> Tensor:
    """The first ``count`` nodes of each group, in order."""
    return torch.cat([nodes[:count] for nodes in groups.members()]).sort().values
