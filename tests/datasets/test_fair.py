import gzip
import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.transforms import AddSelfLoops, Compose, RandomNodeSplit
from torch_geometric.utils import to_undirected

from pyg_fairhet import EDITS, SimilarityGraph, datasets

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def german_root(real_root, tmp_path):
    shutil.copytree(real_root("fair") / "german/raw", tmp_path / "german/raw")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "options", "shape", "pairs", "sens", "train", "positives"),
    [
        ("german", {}, (1000, 27), 21_742, "Gender", 100, 700),
        ("Recidivism", {}, (18_876, 18), 311_870, "WHITE", 100, 7104),
        ("credit", {"edges": "rebuilt"}, (30_000, 13), 137_377, "Age", 6000, 23_364),
    ],
)
def test_published_sizes(real_root, name, options, shape, pairs, sens, train, positives):
    for _ in range(2):  # The second load reads the stored copy.
        dataset = datasets.load(name, real_root("fair"), **options)
    data = dataset[0]
    assert data.validate()
    assert (data.x.shape, data.num_edges, data.y.sum()) == (shape, 2 * pairs, positives)
    assert data.is_undirected()
    assert not data.has_self_loops()
    assert len(dataset.feature_names) == shape[1]
    assert torch.equal(data.x[:, dataset.feature_names.index(sens)].long(), data.sens)
    assert data.y[data.train_mask].bincount().tolist() == [train // 2] * 2
    assert (data.train_mask.int() + data.val_mask + data.test_mask).max() == 1
    assert torch.load(dataset.processed_paths[0], weights_only=True)[0]["x"].shape == shape


def test_german_equals_a_plain_reading(real_root):
    data, raw = datasets.German(real_root("fair"))[0], real_root("fair") / "german/raw"
    table = pd.read_csv(raw / "german.csv").drop(columns=["PurposeOfLoan", "OtherLoansAtStore"])
    table["Gender"] = table["Gender"] == "Female"
    assert np.array_equal(data.y, table.pop("GoodCustomer") > 0)
    assert np.array_equal(data.x, table.to_numpy(np.float32))
    pairs = torch.from_numpy(np.loadtxt(raw / "german_edges.txt")).long().T
    assert torch.equal(data.edge_index, to_undirected(pairs))


def test_names(real_root):
    assert datasets.Recidivism is datasets.Bail
    assert isinstance(datasets.load("bail", real_root("fair")), datasets.Bail)
    with pytest.raises(ValueError, match=r"Did you mean 'bail'\? Valid names: .*credit.*german"):
        datasets.load("Bial", "nowhere")


def test_seed_picks_the_split(german_root):
    a, b, c = (datasets.German(german_root, seed=seed)[0].test_mask for seed in (0, 1, 0))
    assert torch.equal(a, c)
    assert not torch.equal(a, b)


def test_a_changed_pre_transform_is_never_stale(german_root):
    plain = datasets.German(german_root)[0]
    assert datasets.German(german_root, pre_transform=AddSelfLoops())[0].has_self_loops()
    assert datasets.German(german_root)[0].num_edges == plain.num_edges
    split = RandomNodeSplit(num_val=7, num_test=9)
    assert datasets.German(german_root, pre_transform=split)[0].val_mask.sum() == 7
    split = Compose([RandomNodeSplit(num_val=7, num_test=9)])
    for size in (8, 9):  # Its repr leaves the sizes out.
        split.transforms[0].num_val = size
        assert datasets.German(german_root, pre_transform=split)[0].val_mask.sum() == size
    for change in (lambda data: data.update({"v": 1}), lambda data: data.update({"w": 1})):
        dataset = datasets.German(german_root, pre_transform=change)
    assert "w" in dataset[0]


def test_an_edited_raw_file_is_read_again(german_root):
    before, path = datasets.German(german_root)[0], german_root / "german/raw/german.csv"
    path.write_text(path.read_text().replace(",1169,", ",1170,", 1))
    assert (datasets.German(german_root)[0].x - before.x).abs().sum() == 1


def test_an_equal_pre_transform_reuses_the_stored_copy(german_root):
    both = [datasets.German(german_root, pre_transform=Compose([EDITS()])) for _ in range(2)]
    assert both[0].processed_dir == both[1].processed_dir


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("german.csv", "Female", "F", r"german.csv is not as published.*\['F', 'Female', 'Male'\]"),
        ("german.csv", ",1169,", ",,", "missing values: {'LoanAmount': 1}"),
        ("german.csv", "Gender", "Sex", "no column 'Gender'"),
        ("german_edges.txt", "8.380000000000000000e+02", "1000", "german_edges.txt.*0 to 999"),
        ("german_edges.txt", "8.380000000000000000e+02", "1.5", "is not a row number"),
    ],
)
def test_damaged_raw_files_are_named(german_root, file, old, new, message):
    path = german_root / "german/raw" / file
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ValueError, match=message):
        datasets.German(german_root)


@pytest.fixture
def upstream(server, real_root, monkeypatch):
    for path in real_root("fair").glob("*/raw/*"):
        server.files[f"/{path.parts[-3]}/{path.name}"] = path.read_bytes()
    for dataset in (datasets.German, datasets.Bail, datasets.Credit):
        monkeypatch.setattr(dataset, "url", server.url)
    return server


def test_downloads_what_is_missing_once(upstream, tmp_path):
    upstream.cut.add("/german/german_edges.txt")
    with pytest.raises(OSError, match=r"german_edges\.txt.*cut short"):
        datasets.German(tmp_path)
    assert [path.name for path in (tmp_path / "german/raw").iterdir()] == ["german.csv"]
    upstream.cut.clear()
    for _ in range(2):
        assert datasets.German(tmp_path)[0].num_edges == 2 * 21_742
    assert [Path(path).suffix for path in upstream.requests] == [".csv", ".txt", ".txt"]


def test_bail_downloads_pass_their_checksums(upstream, tmp_path):
    edges = gzip.decompress(upstream.files["/bail/bail_edges.txt.gz"])
    upstream.files["/bail/bail_edges.txt"] = edges
    assert datasets.Bail(tmp_path)[0].num_edges == 2 * 311_870


def test_a_wrong_checksum_leaves_nothing(upstream, tmp_path):
    upstream.files["/german/german.csv"] += b"\n"
    with pytest.raises(OSError, match=r"german\.csv has the checksum"):
        datasets.German(tmp_path)
    assert not list((tmp_path / "german/raw").iterdir())


def test_credit_reads_published_edges_and_never_swaps_them(upstream, tmp_path):
    with pytest.raises(OSError, match="edges='rebuilt'"):
        datasets.Credit(tmp_path)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("credit_edges.txt", "0.0e+00 2.9999e+04\n")
    upstream.files["/credit/credit_edges.txt.zip"] = buffer.getvalue().replace(b"9999", b"9998")
    with pytest.raises(OSError, match="CRC"):
        datasets.Credit(tmp_path)
    upstream.files["/credit/credit_edges.txt.zip"] = buffer.getvalue()
    rebuilt = datasets.Credit(tmp_path, edges="rebuilt")[0]
    published = datasets.Credit(tmp_path)[0]
    assert published.edge_index.tolist() == [[0, 29_999], [29_999, 0]]
    assert torch.equal(SimilarityGraph(0.7)(published).edge_index, rebuilt.edge_index)
