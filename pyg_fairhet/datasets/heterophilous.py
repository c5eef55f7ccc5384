"""The graphs of Platonov et al. (ICLR 2023), and Chameleon's traffic, for regression."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_fairhet.core.checks import check_edge_index
from pyg_fairhet.core.splits import MASKS, Split
from pyg_fairhet.datasets.base import GITHUB, GraphDataset


class _Platonov(GraphDataset):
    url = (
        f"{GITHUB}/yandex-research/heterophilous-graphs/"
        "a431395582e929d88271309716bea4fe24ce6318/data"
    )
    files = ("{name}.npz",)
    splits = ("random", "published")

    def read(self) -> Data:
        x, y, edges = self._arrays("node_features", "node_labels", "edges")
        return Data(x.float(), to_undirected(edges.T.long(), num_nodes=len(x)), y=y.long())

    def published_split(self, data: Data) -> Split:
        return Split(*(masks.T for masks in self._arrays(*(f"{name}s" for name in MASKS))))

    def _arrays(self, *keys: str) -> list[Tensor]:
        with np.load(self.raw_paths[0]) as arrays:
            if not set(keys) <= set(arrays):
                raise ValueError(f"{self.raw_paths[0]} must hold {keys}, got {list(arrays)}")
            return [torch.from_numpy(arrays[key]) for key in keys]


class RomanEmpire(_Platonov):
    """The words of a Wikipedia article, and their syntactic roles. See :class:`Minesweeper`."""

    name = "roman_empire"


class AmazonRatings(_Platonov):
    """Products that are bought together, and their ratings. See :class:`Minesweeper`."""

    name = "amazon_ratings"


class Minesweeper(_Platonov):
    """A grid of 10,000 cells, a fifth of which hold mines.

    It is from Platonov et al. (ICLR 2023), with ten published splits. The arguments are those of
    :class:`German`.
    """

    name = "minesweeper"


class Tolokers(_Platonov):
    """11,758 crowd workers, and whether they were banned. See :class:`Minesweeper`."""

    name = "tolokers"


class Questions(_Platonov):
    """Users who answer each other, and whether they stay active. See :class:`Minesweeper`."""

    name = "questions"


class ChameleonFiltered(_Platonov):
    """Chameleon without the duplicate nodes that leak its labels. See :class:`Minesweeper`."""

    name, shares = "chameleon_filtered", (0.4, 0.2)


class SquirrelFiltered(_Platonov):
    """Squirrel without the duplicate nodes that leak its labels. See :class:`Minesweeper`."""

    name, shares = "squirrel_filtered", (0.4, 0.2)


class ChameleonTraffic(GraphDataset):
    """2,277 Wikipedia articles with 3,132 words. ``y`` is the logarithm of their monthly traffic.

    The data is from Rozemberczki, Allen and Sarkar (2021). The arguments are those of
    :class:`German`.
    """

    name = "chameleon_traffic"
    url = f"{GITHUB}/benedekrozemberczki/MUSAE/5f901232957b6c9985d750aac48cda39a4b24285/input"
    files = ("edges/chameleon_edges.csv", "features/chameleon.json", "target/chameleon_target.csv")

    def read(self) -> Data:
        import pandas as pd

        edges, features, targets = self.raw_paths
        y = torch.tensor(pd.read_csv(targets, index_col=0).sort_index().iloc[:, 0].to_numpy())
        words = pd.Series(json.loads(Path(features).read_bytes())).explode().dropna().astype(int)
        x = torch.zeros(len(y), words.max() + 1)
        x[words.index.astype(int).tolist(), words.tolist()] = 1
        pairs = check_edge_index(torch.tensor(pd.read_csv(edges).to_numpy().T), len(y))
        return Data(x, to_undirected(remove_self_loops(pairs)[0]), y=y.double().log().float())
