import gzip
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.transforms import AddSelfLoops

from pyg_fairhet import datasets
from pyg_fairhet.datasets import ogb
from tests.ogb_files import write_ogb


@pytest.fixture(autouse=True)
def _no_prompt(monkeypatch):
    monkeypatch.setattr("builtins.input", pytest.fail)


@pytest.mark.parametrize("name", ogb.NAMES)
def test_loads_twice_with_its_own_split(tmp_path, name):
    written = write_ogb(tmp_path, name)
    for seed in range(2):
        dataset = datasets.load(name.upper(), tmp_path, seed=seed)
        data = dataset[0]
        for mask in ("train_mask", "val_mask", "test_mask"):
            assert torch.equal(data[mask], written[mask])
    assert torch.equal(data.coalesce().edge_index, written.edge_index)
    assert torch.load(dataset.processed_paths[0], weights_only=True)[0]["x"].shape == (300, 8)
    if name == "ogbn-proteins":
        assert torch.allclose(data.x[0], data.edge_attr[data.edge_index[1] == 0].mean(0))
    else:
        unlabelled = (written.y == 3) & (name == "ogbn-papers100M")
        assert torch.equal(data.y, written.y.masked_fill(unlabelled, -1))
        assert torch.allclose(data.x, written.x)


def test_scores_come_from_the_evaluator():
    logits, y = torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, 1]]), torch.tensor([0, 1, 1, -1])
    assert datasets.ogb_score("ogbn-arxiv", logits, y) == {"acc": pytest.approx(2 / 3)}
    assert datasets.ogb_score("ogbn-arxiv", logits, y, y != 0) == {"acc": 0.5}
    with pytest.raises(ValueError, match="no labelled node"):
        datasets.ogb_score("ogbn-arxiv", logits, y, y < 0)
    logits, y = torch.randn(50, 112), torch.randint(2, (50, 112))
    expected = pytest.approx(roc_auc_score(y, logits))
    assert datasets.ogb_score("ogbn-proteins", logits, y) == {"rocauc": expected}


def test_the_stock_loader_works_once_prepared_and_checks_no_version(tmp_path):
    write_ogb(tmp_path)
    script = f"""
import sys, types
sys.modules["outdated"] = stand_in = types.SimpleNamespace(check_outdated=print)
from pyg_fairhet.datasets import prepare_ogb
prepare_ogb("ogbn-arxiv", {str(tmp_path)!r})
import ogb.nodeproppred
assert ogb.version.check_outdated is None and sys.modules["outdated"] is stand_in
for _ in range(2):
    assert ogb.nodeproppred.PygNodePropPredDataset("ogbn-arxiv", {str(tmp_path)!r})[0].num_nodes
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("file", ["RELEASE_v1.txt", "raw/edge.csv.gz"])
def test_a_folder_that_ogb_would_delete_is_refused_and_kept(tmp_path, file):
    write_ogb(tmp_path)
    (tmp_path / "ogbn_arxiv" / file).unlink()
    before = set(tmp_path.rglob("*"))
    with pytest.raises(ValueError, match=f"has no {file}"):
        datasets.load("ogbn-arxiv", tmp_path)
    assert set(tmp_path.rglob("*")) == before


def test_a_changed_file_is_parsed_again(tmp_path):
    write_ogb(tmp_path)
    assert datasets.load("ogbn-arxiv", tmp_path)[0].y.any()
    (tmp_path / "ogbn_arxiv/raw/node-label.csv.gz").write_bytes(gzip.compress(b"0\n" * 300))
    assert not datasets.load("ogbn-arxiv", tmp_path)[0].y.any()


def test_pre_transform_is_never_stale(tmp_path):
    write_ogb(tmp_path)
    assert datasets.load("ogbn-arxiv", tmp_path, pre_transform=AddSelfLoops())[0].has_self_loops()
    assert not datasets.load("ogbn-arxiv", tmp_path)[0].has_self_loops()


def test_download_is_all_or_nothing(tmp_path, server, monkeypatch):
    write_ogb(tmp_path)
    (tmp_path / "ogbn_arxiv").rename(tmp_path / "arxiv")
    shutil.make_archive(tmp_path / "arxiv", "zip", tmp_path, "arxiv")
    server.files["/arxiv.zip"] = (tmp_path / "arxiv.zip").read_bytes()
    download = ogb.Source.download
    monkeypatch.setattr(
        ogb.Source,
        "download",
        lambda source, folder: download(replace(source, url=f"{server.url}/{source.name}"), folder),
    )
    root = tmp_path / "root"
    server.cut.add("/arxiv.zip")
    with pytest.raises(OSError, match="cut short"):
        datasets.load("ogbn-arxiv", root)
    assert not list(root.glob("[!.]*"))
    server.cut.clear()
    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(datasets.prepare_ogb, ["ogbn-arxiv"] * 2, [root] * 2))) == 1
    assert len(server.requests) == 2
    assert datasets.load("ogbn-arxiv", root)[0].num_nodes == 300
    assert [path.name for path in root.glob("[!.]*")] == ["ogbn_arxiv"]
