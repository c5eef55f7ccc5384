"""Social networks: UCSD34, Pokec, NBA and GitHub. They are split 50/25/25."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scipy.io import loadmat
from scipy.sparse.csgraph import connected_components
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_fairhet import tables
from pyg_fairhet.core.checks import check_edge_index, check_features, check_length
from pyg_fairhet.datasets.base import GITHUB, GraphDataset, SplitName
from pyg_fairhet.datasets.fair import TableGraph

_FAIRGNN = f"{GITHUB}/EnyanDai/FairGNN/13cdca7627d7779a2396299cdc8edd3a790db7cc/dataset"


class UCSD34(TableGraph):
    """4,132 students of UC San Diego on Facebook in 2005, with 60,213 friendships.

    They are the largest connected part of those with a full profile. ``sens`` is gender, and ``y``
    is 1 for the commonest major, code 136; the EDITS paper does not say which it used. The major
    is not a feature. The data is from Traud, Mucha and Porter (2012). The arguments are those of
    :class:`German`.
    """

    name = "ucsd34"
    url = (
        f"{GITHUB}/sisaman/pyg-datasets/"
        "9a92bf1e84f73b7b24dd745eb14f13e4d1979769/datasets/facebook100"
    )
    group_names = ("gender=1", "gender=2")
    files = ("UCSD34.mat",)

    def table(self) -> "tables.Table":
        import pandas as pd

        arrays = loadmat(self.raw_paths[0], spmatrix=False)
        adjacency, profiles = arrays["A"].tocsr(), arrays["local_info"]
        keep = np.flatnonzero(profiles.all(1))
        part = connected_components(adjacency[keep][:, keep])[1]
        keep = keep[part == np.bincount(part).argmax()]
        columns = ["status", "gender", "major", "second major", "dorm", "year", "high school"]
        return tables.read_table(
            pd.DataFrame(profiles[keep], columns=columns),
            pd.DataFrame(np.transpose(adjacency[keep][:, keep].nonzero())),
            sens="gender",
            label="major",
            positive=136,
            categories=[column for column in columns if column != "year"],
            sens_as_feature=True,
        )


class NBA(TableGraph):
    """403 basketball players, with 96 features and 10,621 linked pairs.

    ``y`` is the table's binary ``SALARY``, with -1 for 90 players, and ``sens`` is its ``country``.
    The data is from Dai and Wang (WSDM 2021). 100 nodes are for training. The arguments are those
    of :class:`German`.
    """

    name = "nba"
    url = f"{_FAIRGNN}/NBA"
    files = ("nba.csv", "nba_relationship.txt")
    group_names = ("country=0", "country=1")
    max_train = 100

    def table(self) -> "tables.Table":
        return tables.read_table(
            *self.raw_paths, id="user_id", sens="country", label="SALARY", sens_as_feature=True
        )


class GitHub(TableGraph):
    """32,132 developers, with 7 features and 251,232 linked pairs.

    ``y`` is 1 for 35 followers or more, and ``sens`` is the table's ``location_category``. The data
    is from the authors of FairGuide. The arguments are those of :class:`German`.
    """

    name = "github"
    url = f"{GITHUB}/ljhds/FairGuide/650e72623f0ce71d6878b4d3170b55e02be66038/dataset/github"
    files = ("github.csv", "github_relationship.txt")
    group_names = ("location_category=0", "location_category=1")

    def table(self) -> "tables.Table":
        import pandas as pd

        people = pd.read_csv(self.raw_paths[0])
        return tables.read_table(
            people.assign(followers=(people.followers >= 35).astype(int)),
            self.raw_paths[1],
            id="id",
            sens="location_category",
            label="followers",
            numbers="language",
            sens_as_feature=True,
        )


class _Pokec(TableGraph):
    url = f"{_FAIRGNN}/pokec"
    files = ("{stem}.csv", "{stem}_relationship.txt")
    group_names = ("region=0", "region=1")

    def table(self) -> "tables.Table":
        table = tables.read_table(
            *self.raw_paths, id="user_id", sens="region", label="I_am_working_in_field"
        )
        fields = torch.tensor([*map(int, table.class_names or ()), -1])
        table.data.y = fields[table.data.y].clamp(max=1)
        return table


class PokecZ(_Pokec):
    """67,796 users of the Slovak network Pokec, with 276 features.

    ``sens`` is the region, which is not a feature. ``y`` is the working field, with all fields
    above 0 merged, and -1 for most users. The data is from Takac and Zabovsky (2012), and the
    sample from Dai and Wang (WSDM 2021). The arguments are those of :class:`German`.
    """

    name, stem = "pokec_z", "region_job"


class PokecN(_Pokec):
    """66,569 users of Pokec in another province, with 265 features. See :class:`PokecZ`."""

    name, stem = "pokec_n", "region_job_2"


class _SmallPokec(GraphDataset):
    url = (
        f"{GITHUB}/zhangbinchi/G-FairAttack/"
        "fc7f673647e93403ab4f13aa19fb8e796b324ab1/dataset/pokec_dataset"
    )
    files: tuple[str, ...] = ("{stem}_edges.npy", "{stem}_labels.npy", "{stem}_sens.npy")

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable | None = None,
        pre_transform: Callable | None = None,
        force_reload: bool = False,
        *,
        seed: int = 0,
        split: SplitName = "random",
        features: bool = True,
    ) -> None:
        if features:
            self.files += ("{stem}_features.npy",)
        super().__init__(root, transform, pre_transform, force_reload, seed=seed, split=split)

    @property
    def raw_dir(self) -> str:
        return str(Path(self.root, self.name.removesuffix("_small"), "raw"))

    def read(self) -> Data:
        edges, y, sens, *features = (torch.from_numpy(np.load(path)) for path in self.raw_paths)
        x = check_features(features[0]).float() if features else torch.ones(len(y), 1)
        check_length(x, len(y), self.raw_paths[-1])
        edge_index = remove_self_loops(check_edge_index(edges, len(y)))[0]
        return Data(x, to_undirected(edge_index, num_nodes=len(y)), y=y, sens=sens)


class PokecZSmall(_SmallPokec):
    """The 7,659 users of :class:`PokecZ` that the EDITS paper uses, as published by Zhang et al.
    (ICLR 2024).

    Args:
        features: With ``False``, the features are not fetched, and ``x`` is a column of ones.

    The other arguments are those of :class:`German`.
    """

    name, stem = "pokec_z_small", "region_job_1"


class PokecNSmall(_SmallPokec):
    """The 6,185 users of :class:`PokecN` that the EDITS paper uses. See :class:`PokecZSmall`."""

    name, stem = "pokec_n_small", "region_job_2_2"
