import gzip
import io
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data

from pyg_fairhet import datasets
from pyg_fairhet.datasets import download
from pyg_fairhet.datasets.base import GraphDataset
from tests.ogb_files import write_ogb

ZEROS = bytes(2**21)


@pytest.fixture
def bomb(monkeypatch):
    monkeypatch.setattr(download, "MAX_BYTES", 2**20)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("YelpChi.mat", ZEROS)
    return buffer.getvalue()


def test_a_download_that_unpacks_past_the_limit_is_not_kept(bomb, server, tmp_path, monkeypatch):
    server.files["/YelpChi.zip"] = bomb
    monkeypatch.setattr(datasets.YelpChi, "url", server.url)
    with pytest.raises(ValueError, match=r"YelpChi\.zip unpacks to more than the limit"):
        datasets.YelpChi(tmp_path)
    assert not list((tmp_path / "yelpchi/raw").iterdir())


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("yelpchi", "yelpchi/raw/YelpChi.zip"),
        ("chameleon_filtered", "chameleon_filtered/raw/chameleon_filtered.npz"),
        ("ucsd34", "ucsd34/raw/UCSD34.mat.gz"),
        ("ogbn-products", "products.zip"),
        ("ogbn-arxiv", "ogbn_arxiv/raw/edge.csv.gz"),
    ],
)
def test_nor_is_such_a_file_read_if_it_is_put_in_place(bomb, tmp_path, name, file):
    if name == "ogbn-arxiv":
        write_ogb(tmp_path)
    path = tmp_path / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(ZEROS) if path.suffix == ".gz" else bomb)
    with pytest.raises(ValueError, match=f"{path.name} unpacks to more than the limit"):
        datasets.load(name, tmp_path)


def test_loads_at_once_each_get_their_own_graph(server, tmp_path):
    together = threading.Barrier(2, timeout=30)
    server.files["/x.txt"] = b"3"

    class Tiny(GraphDataset):
        name, url, files = "tiny", server.url, ("x.txt",)

        def read(self):
            return Data(torch.tensor([float(Path(self.raw_paths[0]).read_text())]))

        def load(self, path):
            together.wait()  # Both have written, and neither has read.
            super().load(path)

    def load(factor):
        return Tiny(tmp_path, pre_transform=lambda data: Data(data.x * factor))[0].x.item()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(load, [1, 2])) == [3, 6]
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["data.pt", "raw.txt", "x.txt"]
