"""The rows on which groups are compared."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_fairhet.core.groups import Groups

# Groups are compared on about this many values, but on no fewer rows of each than LEAST_NODES.
SAMPLE_VALUES, LEAST_NODES = 2**20, 2000


@dataclass(frozen=True)
class Sample:
    """The ``nodes`` on which groups are compared.

    Half of each group's are ``held_out``. A predictor of the group learns without them and is
    tested on them, so its predictions are independent of their groups where there is no bias.
    """

    groups: Groups
    nodes: Tensor
    held_out: Tensor

    @classmethod
    def draw(cls, groups: Groups, width: int, seed: int) -> "Sample":
        """All nodes in a group, unless with ``width`` columns they are very many."""
        generator = torch.Generator().manual_seed(seed)
        most = max(SAMPLE_VALUES // width // len(groups), LEAST_NODES)
        parts = [
            nodes[torch.randperm(len(nodes), generator=generator)[:most].to(nodes.device)]
            for nodes in groups.members()
        ]
        return cls(groups, torch.cat(parts), torch.cat([part[::2] for part in parts]))

    @property
    def training(self) -> Groups:
        """The groups, with the held-out nodes in none."""
        everyone = torch.ones_like(self.groups.index, dtype=torch.bool)
        return self.groups.within(everyone.index_fill(0, self.held_out, False))

    def targets(self) -> np.ndarray:
        """Each training node's group as a centred one-hot row. Other nodes have zeros."""
        known = self.training
        shares = np.array(known.sizes) / max(sum(known.sizes), 1)
        rows = np.vstack([np.eye(len(known)) - shares, np.zeros_like(shares)])
        return rows.astype(np.float32)[known.index.cpu().numpy()]
