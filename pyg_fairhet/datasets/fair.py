"""German, Bail, Credit and COMPAS: tables of people, linked by similarity."""

import os
import random
from collections.abc import Callable
from functools import cached_property
from typing import IO, Any, ClassVar, Literal

import numpy as np
import torch
from scipy.spatial import KDTree
from torch_geometric.data import Data

from pyg_fairhet import tables
from pyg_fairhet.core.checks import check_choice
from pyg_fairhet.core.edges import both_ways
from pyg_fairhet.core.similarity import similarity_edges
from pyg_fairhet.core.splits import Split
from pyg_fairhet.datasets.base import GITHUB, GraphDataset, SplitName
from pyg_fairhet.datasets.download import zip_member


class TableGraph(GraphDataset):
    """A dataset that goes through :func:`read_table`.

    Attributes:
        group_names: The group that each value of ``sens`` stands for.
    """

    group_names: ClassVar[tuple[str, ...]]

    def table(self) -> "tables.Table":
        """Read the raw files."""
        raise NotImplementedError

    @cached_property
    def feature_names(self) -> list[str]:
        """The names of the columns of ``x``."""
        return self.table().feature_names

    def read(self) -> Data:
        table = self.table()
        if len(table.group_names) != 2 or table.missing:
            raise ValueError(
                f"{self.raw_paths[0]} is not as published: it has the groups {table.group_names}, "
                f"and these counts of missing values: {table.missing}"
            )
        return Data(table.data.x, table.data.edge_index, y=table.data.y, sens=table.data.sens)


class _Nifty(TableGraph):
    url = f"{GITHUB}/chirag126/nifty/6c270c5ec736c5138d455609112cf6dfcc63dcca/dataset"
    roles: ClassVar[dict[str, Any]]
    files: tuple[str, ...] = ("{name}/{name}.csv", "{name}/{name}_edges.txt")
    splits = ("random", "published")
    max_train: ClassVar[int]

    def published_split(self, data: Data) -> Split:
        """The fixed split of Agarwal et al., which rests on Python's own generator."""
        generator, masks = random.Random(20), torch.zeros(3, len(data.y), dtype=torch.bool)
        for label in (0, 1):
            nodes = (data.y == label).nonzero()[:, 0].tolist()
            generator.shuffle(nodes)
            half, three_quarters = len(nodes) // 2, 3 * len(nodes) // 4
            masks[0, nodes[: min(half, self.max_train // 2)]] = True
            masks[1, nodes[half:three_quarters]] = True
            masks[2, nodes[three_quarters:]] = True
        return Split(*masks)

    def table(self) -> "tables.Table":
        return self._with_edges(self.raw_paths[1])

    @cached_property
    def feature_names(self) -> list[str]:
        """The names of the columns of ``x``."""
        return self._with_edges(False).feature_sources

    def _with_edges(self, edges: str | IO[bytes] | Literal[False]) -> "tables.Table":
        return tables.read_table(self.raw_paths[0], edges, sens_as_feature=True, **self.roles)


class German(_Nifty):
    """1,000 clients of a German bank, with 27 features and 21,742 linked pairs.

    ``y`` is 1 for a good customer, and ``sens`` is 1 for women. The table is Hofmann's, and the
    graph is from Agarwal, Lakkaraju and Zitnik (UAI 2021). As there, 100 nodes are for training.
    The arguments are ``root``, ``transform``, ``pre_transform``, ``force_reload``, ``seed`` and
    ``split``, which is ``"random"`` or ``"published"``.
    """

    name = "german"
    roles: ClassVar = {
        "label": "GoodCustomer",
        "sens": "Gender",
        "ignore": ("PurposeOfLoan", "OtherLoansAtStore"),
    }
    group_names = ("Male", "Female")
    max_train = 100

    def read(self) -> Data:
        data = super().read()
        data.sens = 1 - data.sens  # The reader sorts groups, and the papers number women 1.
        data.x[:, self.feature_names.index("Gender")] = data.sens
        return data


class Bail(_Nifty):
    """18,876 people released from prison, with 18 features and 311,870 linked pairs.

    ``y`` is 1 for those who reoffended, and ``sens`` is 1 for white people. The table is Schmidt
    and Witte's, and the graph is from Agarwal, Lakkaraju and Zitnik (UAI 2021). As there, 100
    nodes are for training. The arguments are those of :class:`German`.
    """

    name = "bail"
    roles: ClassVar = {"label": "RECID", "sens": "WHITE"}
    group_names = ("not white", "white")
    max_train = 100


Recidivism = Bail


class Credit(_Nifty):
    """30,000 credit card holders, with 13 features.

    ``y`` is 1 for no default next month, and ``sens`` is the table's binary ``Age``. The table is
    Yeh and Lien's, and the graph is from Agarwal, Lakkaraju and Zitnik (UAI 2021). As there,
    6,000 nodes are for training.

    Args:
        edges: ``"published"`` downloads the graph that the EDITS paper uses. ``"rebuilt"`` needs
            the table alone, and applies ``SimilarityGraph(0.7)`` to it. That gives 137,377 pairs,
            a tenth as many, so results on the two are not comparable.

    The other arguments are those of :class:`German`.
    """

    name = "credit"
    roles: ClassVar = {"label": "NoDefaultNextMonth", "sens": "Age", "ignore": "Single"}
    group_names = ("Age=0", "Age=1")
    max_train = 6000

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable | None = None,
        pre_transform: Callable | None = None,
        force_reload: bool = False,
        *,
        seed: int = 0,
        split: SplitName = "random",
        edges: Literal["published", "rebuilt"] = "published",
    ) -> None:
        check_choice(edges, ("published", "rebuilt"), "edges")
        self.edges = edges
        table, pairs = self.files
        self.files = (table,) if edges == "rebuilt" else (table, f"{pairs}.zip")
        super().__init__(root, transform, pre_transform, force_reload, seed=seed, split=split)

    def download(self) -> None:
        try:
            super().download()
        except OSError as error:
            error.add_note("With edges='rebuilt', Credit needs credit.csv alone.")
            raise

    def table(self) -> "tables.Table":
        if self.edges == "rebuilt":
            table = self._with_edges(False)
            table.data.edge_index = similarity_edges(table.data.x, 0.7)
            return table
        with zip_member(self.raw_paths[1], "credit_edges.txt") as file:
            return self._with_edges(file)


class COMPAS(TableGraph):
    """6,150 defendants in Broward County, with 7 features, each linked to the five most alike.

    They are the two largest groups in ProPublica's table (Angwin, Larson, Mattu and Kirchner,
    2016). ``y`` is 1 for reoffending within two years, and ``sens`` is 1 for Caucasian. Neither
    race nor the COMPAS score is a feature. The links are ours. The arguments are those of
    :class:`German`.
    """

    name = "compas"
    url = f"{GITHUB}/propublica/compas-analysis/bafff5da3f2e45eca6c2d5055faad269defd135a"
    files = ("compas-scores-two-years.csv",)
    group_names = ("African-American", "Caucasian")

    def table(self) -> "tables.Table":
        import pandas as pd

        counts = ["age", "juv_fel_count", "juv_misd_count", "juv_other_count", "priors_count"]
        columns = [*counts, "sex", "c_charge_degree", "race", "two_year_recid"]
        people = pd.read_csv(self.raw_paths[0])[columns]
        people = people[people.race.isin(self.group_names)].reset_index(drop=True)
        table = tables.read_table(
            people, False, sens="race", label="two_year_recid", numbers=counts
        )
        x = table.data.x.double().numpy()
        # Many rows are equal. Without noise, all of them would pick the same five.
        points = x / x.std(0) + np.random.RandomState(0).normal(0, 1e-3, x.shape)
        nearest = KDTree(points).query(points, 6)[1][:, 1:]
        table.data.edge_index = both_ways(np.stack([np.arange(len(x)).repeat(5), nearest.ravel()]))
        return table
