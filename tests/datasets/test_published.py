"""The published splits, and the graphs that are checked against a plain reading of their files."""

import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric import datasets as stock
from torch_geometric.transforms import LargestConnectedComponents

from pyg_fairhet import datasets
from pyg_fairhet.core.splits import MASKS
from pyg_fairhet.datasets import classification
from pyg_fairhet.datasets.download import file_hash


def test_the_fixed_split_of_german_is_that_of_the_recipe(real_root):
    data, other = (datasets.German(real_root("fair"), split="published", seed=s)[0] for s in (0, 1))
    random.seed(20)
    for label in (0, 1):
        nodes = np.flatnonzero(data.y == label)
        random.shuffle(nodes)
        parts = nodes[:50], *np.split(nodes, [int(0.5 * len(nodes)), int(0.75 * len(nodes))])[1:]
        for name, part in zip(MASKS, parts, strict=True):
            assert np.flatnonzero(data[name] & (data.y == label)).tolist() == sorted(part)
    assert torch.equal(data.test_mask, other.test_mask)
    assert not torch.equal(data.test_mask, datasets.German(real_root("fair"))[0].test_mask)


@pytest.mark.parametrize(
    ("name", "folder", "family"),
    [
        ("minesweeper", "heterophilous", stock.HeterophilousGraphDataset),
        ("texas", "WebKB", stock.WebKB),
    ],
)
def test_the_seed_picks_among_pygs_splits(real_root, name, folder, family):
    theirs = family(real_root(folder), name)[0]
    for seed in (0, 13):
        ours = datasets.load(name, real_root(folder), split="published", seed=seed)[0]
        assert all(torch.equal(ours[key], theirs[key]) for key in ("x", "edge_index", "y"))
        assert all(torch.equal(ours[key], theirs[key][:, seed % 10].bool()) for key in MASKS)


def test_a_published_split_follows_its_nodes_through_a_pre_transform(real_root):
    load = lambda **how: datasets.load("cora", real_root("Planetoid"), split="published", **how)[0]  # noqa: E731
    largest = LargestConnectedComponents()
    assert [int(load()[name].sum()) for name in MASKS] == [140, 500, 1000]
    assert torch.equal(load(pre_transform=largest).test_mask, largest(load()).test_mask)


def test_photos_split_is_fetched_when_asked_for(real_root, server, monkeypatch):
    file = real_root("splits") / "amazon-photo_split.npz"
    server.files[f"/{file.name}"] = file.read_bytes()
    monkeypatch.setattr(classification.Amazon, "split_url", server.url)
    data = datasets.load("photo", real_root("Amazon"), split="published")[0]
    assert np.flatnonzero(data.val_mask).tolist() == sorted(np.load(file)["valid"])


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("nba", "published"),
        ("german", "public"),
        ("pokec_z_small", "published"),
        ("three_groups", "published"),
        ("ogbn-arxiv", "random"),
    ],
)
def test_a_split_that_a_dataset_lacks_is_refused_before_any_download(name, split, tmp_path):
    with pytest.raises(ValueError, match=f"has no split '{split}', only '"):
        datasets.load(name, tmp_path, split=split)


@pytest.mark.parametrize(
    ("name", "folder", "shape", "pairs"),
    [
        ("nba", "fair", (403, 96), 10_621),
        ("github", "fair", (32_132, 7), 251_232),
        ("tolokers", "heterophilous", (11_758, 10), 519_000),
        ("squirrel_filtered", "heterophilous", (2223, 2089), 46_998),
        ("chameleon_filtered", "heterophilous", (890, 2325), 8854),
    ],
)
def test_sizes_and_checksums(real_root, name, folder, shape, pairs):
    dataset = datasets.load(name, real_root(folder))
    assert (dataset[0].x.shape, dataset[0].num_edges) == (shape, 2 * pairs)
    assert [source.sha256 for source in dataset.sources] == list(map(file_hash, dataset.raw_paths))


@pytest.mark.parametrize(
    ("name", "label", "sens"),
    [("nba", "SALARY", "country"), ("github", "followers", "location_category")],
)
def test_nba_and_github_equal_a_plain_reading(real_root, name, label, sens):
    dataset = datasets.load(name, real_root("fair"))
    data, table = dataset[0], pd.read_csv(dataset.raw_paths[0], index_col=0)
    y = table.pop(label)
    assert np.array_equal(data.y, y if name == "nba" else y >= 35)
    assert np.array_equal(data.sens, table[sens])
    assert np.array_equal(data.x, table.to_numpy(np.float32))


def test_compas(real_root, tmp_path):
    (tmp_path / "compas/raw").mkdir(parents=True)
    shutil.copy(
        real_root("tables") / "compas.csv", tmp_path / "compas/raw" / datasets.COMPAS.files[0]
    )
    data = datasets.load("compas", tmp_path)[0]
    # ProPublica's counts: 1,901 of 3,696 and 966 of 2,454 reoffended.
    assert (2 * data.sens + data.y).bincount().tolist() == [1795, 1901, 1488, 966]
    degree = data.edge_index[0].bincount()
    assert (data.num_features, degree.min()) == (7, 5)
    assert degree.max() < 25


def test_chameleon_traffic(real_root, tmp_path):
    arrays = dict(np.load(real_root("other") / "chameleon_traffic/chameleon_traffic.npz"))
    (raw := tmp_path / "chameleon_traffic/raw").mkdir(parents=True)
    words = {str(node): np.flatnonzero(row).tolist() for node, row in enumerate(arrays["x"])}
    (raw / "chameleon.json").write_text(json.dumps(dict(sorted(words.items()))))
    pd.DataFrame(arrays["edge_index"].T).to_csv(raw / "chameleon_edges.csv", index=False)
    pd.Series(np.exp(arrays["y"]).round().astype(int)).to_csv(raw / "chameleon_target.csv")
    data = datasets.load("chameleon_traffic", tmp_path)[0]
    assert np.array_equal(data.x, arrays["x"])
    assert np.allclose(data.y, arrays["y"])
    assert (data.num_edges, data.train_mask.sum()) == (2 * 31_371, 1138)
