"""The graphs of the GNFBC paper. They have no sensitive attribute, and are split 40/20/40."""

import io
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.io import loadmat
from torch_geometric import datasets
from torch_geometric.data import Data
from torch_geometric.utils import coalesce, index_to_mask, remove_self_loops

from pyg_fairhet.core.splits import Split
from pyg_fairhet.datasets.base import GITHUB, GraphDataset
from pyg_fairhet.datasets.download import Source, checksums, zip_member


class _Classification(GraphDataset):
    shares = (0.4, 0.2)


class _Stock(_Classification):
    """Parsed by PyG's class, in PyG's folders, from files that are pinned and checked."""

    stock: ClassVar[type]
    splits = ("random", "published")

    def __init__(self, name: str, *args: Any, seed: int = 0, **kwargs: Any) -> None:
        self.name = name
        super().__init__(*args, seed=seed, **kwargs)

    def read(self) -> Data:
        data = self.read_with(self.stock, name=self.name)[0]
        return Data(x=data.x, edge_index=data.edge_index, y=data.y)

    def published_split(self, data: Data) -> Split:
        return super().published_split(self.read_with(self.stock, name=self.name)[0])


class Planetoid(_Stock):
    """Papers that cite papers: Cora, CiteSeer and PubMed."""

    stock = datasets.Planetoid
    url = f"{GITHUB}/kimiyoung/planetoid/af6abf468a772cc055bec88c52e4d6f51b7c37e3/data"
    parts = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
    files = tuple("ind.{name}." + part for part in parts)


class Amazon(_Stock):
    """Products that are bought together: Computers and Photo.

    Their published split is that of Luo, Shi and Wu (NeurIPS 2024).
    """

    stock = datasets.Amazon
    url = f"{GITHUB}/shchur/gnn-benchmark/1e72912a0810cdf27ae54fd589a3b43358a2b161/data/npz"
    files = ("amazon_electronics_{name}.npz",)
    split_url = (
        f"{GITHUB}/LUOyk1999/tunedGNN/23f9604e8b13a9a6d3faa2f691cd844006979153/medium_graph/data"
    )

    @property
    def sources(self) -> list[Source]:
        if self.split == "random":
            return super().sources
        name = self.name.lower()
        file = f"amazon-{name.removesuffix('s')}_split.npz"
        return [*super().sources, Source(f"{self.split_url}/{file}", checksums()[f"{name}/{file}"])]

    def published_split(self, data: Data) -> Split:
        with np.load(self.raw_paths[1]) as arrays:
            parts = [torch.from_numpy(arrays[part]) for part in ("train", "valid", "test")]
        return Split(*(index_to_mask(nodes, len(data.y)) for nodes in parts))


class WebKB(_Stock):
    """Web pages of universities: Texas, Cornell and Wisconsin."""

    stock = datasets.WebKB
    url = f"{GITHUB}/bingzhewei/geom-gcn/1124af17444d7fd09686504ec46caa3f39f4f632"
    files = (
        "new_data/{name}/out1_node_feature_label.txt",
        "new_data/{name}/out1_graph_edges.txt",
        *(f"splits/{{name}}_split_0.6_0.2_{index}.npz" for index in range(10)),
    )


class Wikipedia(WebKB):
    """Wikipedia articles: Chameleon and Squirrel."""

    stock = datasets.WikipediaNetwork
    url = f"{GITHUB}/graphdml-uiuc-jlu/geom-gcn/f1fc0d14b3b019c562737240d06ec83b07d16a8f"

    @property
    def raw_dir(self) -> str:
        return str(Path(self.root, self.name, "geom_gcn", "raw"))


class Washington(_Classification):
    """230 web pages of the University of Washington, with 1,703 words and 446 directed links.

    Classes 0 to 4 are course, faculty, project, staff and student. The data is from Craven et al.
    (1998), as prepared by the LINQS group. The arguments are those of :class:`German`.
    """

    name = "washington"
    url = f"{GITHUB}/hazdzz/ChebyNet/c8564bdb86c144df7f7238f480b52d751830ccb9/data/washington"
    files = ("washington.content", "washington.cites")

    def read(self) -> Data:
        import pandas as pd

        pages, links = (pd.read_csv(path, sep=r"\s+", header=None) for path in self.raw_paths)
        rows = pd.Index(pages[0])
        edge_index = torch.tensor(np.stack([rows.get_indexer(links[end]) for end in (1, 0)]))
        if (edge_index < 0).any():
            raise ValueError(f"{self.raw_paths[1]} links a page that {self.raw_paths[0]} lacks")
        return Data(
            x=torch.tensor(pages.iloc[:, 1:-1].to_numpy(np.float32)).contiguous(),
            edge_index=coalesce(edge_index, num_nodes=len(pages)),
            y=torch.tensor(pd.factorize(pages.iloc[:, -1], sort=True)[0]),
        )


class _Fraud(_Classification):
    url = f"{GITHUB}/YingtongDou/CARE-GNN/a64ff7523e187a24251f7ca88435d2c9d8f7dcd9/data"
    files = ("{stem}.zip",)
    num_unlabelled: ClassVar[int] = 0

    def read(self) -> Data:
        with zip_member(self.raw_paths[0], f"{self.stem}.mat") as file:
            content = io.BytesIO(file.read())
        arrays = loadmat(content, variable_names=["features", "label", "homo"], spmatrix=False)
        y = torch.from_numpy(arrays["label"].ravel().astype(np.int64))
        y[: self.num_unlabelled] = -1
        edge_index = remove_self_loops(torch.tensor(np.stack(arrays["homo"].nonzero())).long())[0]
        x = torch.from_numpy(arrays["features"].astype(np.float32).toarray(order="C"))
        return Data(x, coalesce(edge_index, num_nodes=len(x)), y=y)


class YelpChi(_Fraud):
    """45,954 reviews with 32 features, and all three relations merged. ``y`` is 1 for spam.

    The data is from Rayana and Akoglu (KDD 2015), and the graph from Dou et al. (CIKM 2020). The
    arguments are those of :class:`German`.
    """

    name, stem = "yelpchi", "YelpChi"


class AmazonFraud(_Fraud):
    """11,944 reviewers with 25 features, and all three relations merged. ``y`` is 1 for fraud.

    The first 3,305 nodes have no label. The data is from McAuley and Leskovec (WWW 2013), and the
    graph from Dou et al. (CIKM 2020). The arguments are those of :class:`German`.
    """

    name, stem = "amazon_fraud", "Amazon"
    num_unlabelled = 3305
