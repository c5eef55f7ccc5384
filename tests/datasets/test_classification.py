import io
import pickle
import shutil
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.io import savemat
from torch_geometric.datasets import WebKB
from torch_geometric.transforms import NormalizeFeatures, ToUndirected

from pyg_fairhet import datasets
from pyg_fairhet.datasets import classification


@pytest.mark.parametrize(
    ("name", "folder", "shape", "edges"),
    [
        ("cora", "Planetoid", (2708, 1433), 10_556),
        ("CiteSeer", "Planetoid", (3327, 3703), 9104),
        ("photo", "Amazon", (7650, 745), 238_162),
        ("texas", "WebKB", (183, 1703), 325),
        ("cornell", "WebKB", (183, 1703), 298),
        ("wisconsin", "WebKB", (251, 1703), 515),
        ("chameleon", "WikipediaNetwork", (2277, 2325), 36_101),
        ("washington", "other", (230, 1703), 446),
    ],
)
def test_published_sizes_and_split(real_root, name, folder, shape, edges):
    data, again = (datasets.load(name, real_root(folder), seed=seed)[0] for seed in (0, 1))
    assert (data.x.shape, data.num_edges) == (shape, edges)
    masks = torch.stack([data.train_mask, data.val_mask, data.test_mask]).float()
    assert masks.sum(0).tolist() == [1] * shape[0]
    assert masks.mean(1).tolist() == pytest.approx([0.4, 0.2, 0.4], abs=0.015)
    assert not torch.equal(data.test_mask, again.test_mask)


def test_shares_a_root_with_pyg_but_not_its_stored_copy(real_root, tmp_path):
    shutil.copytree(real_root("WebKB") / "texas/raw", tmp_path / "texas/raw")
    WebKB(tmp_path, "texas", pre_transform=NormalizeFeatures())
    dataset = datasets.load("texas", tmp_path, pre_transform=ToUndirected())
    assert dataset[0].x.max() == 1
    assert pickle.loads(pickle.dumps(dataset))[0].is_undirected()
    assert datasets.load("texas", tmp_path)[0].is_directed()
    assert WebKB(tmp_path, "texas", pre_transform=NormalizeFeatures())[0].x.max() < 1


@pytest.mark.parametrize(
    ("family", "raw"),
    [
        (classification.Planetoid, "Planetoid/Cora/raw"),
        (classification.WebKB, "WebKB/texas/raw"),
        (classification.Washington, "other/washington/raw"),
    ],
)
def test_downloads_are_checked(real_root, server, tmp_path, monkeypatch, family, raw):
    for path in (real_root(raw.split("/")[0]).parent / raw).iterdir():
        folder = {"out1": "/new_data/texas", "texas": "/splits"}.get(path.name.split("_")[0], "")
        server.files[f"{folder}/{path.name}"] = path.read_bytes()
    monkeypatch.setattr(family, "url", server.url)
    name, filters = raw.split("/")[1], list(warnings.filters)
    assert all(source.sha256 for source in datasets.load(name, tmp_path / "a").sources)
    assert warnings.filters == filters
    server.files[server.requests[-1]] += b" "
    with pytest.raises(OSError, match="has the checksum"):
        datasets.load(name, tmp_path / "b")
    assert not list((tmp_path / "b").rglob(Path(server.requests[-1]).name))


def test_washington_equals_an_independent_copy(real_root):
    data = datasets.Washington(real_root("other"))[0]
    arrays = np.load(real_root("other") / "washington/washington.npz")
    assert np.array_equal(data.x, arrays["x"])
    assert np.array_equal(data.y, arrays["y"])
    assert data.edge_index.T.tolist() == sorted(arrays["edge_index"].T.tolist())


def test_filtered_chameleon(real_root, tmp_path):
    arrays = np.load(real_root("other") / "chameleon_filtered/chameleon_filtered.npz")
    path = tmp_path / "chameleon_filtered/raw/chameleon_filtered.npz"
    path.parent.mkdir(parents=True)
    np.savez(path, y=arrays["y"])
    with pytest.raises(ValueError, match=r"must hold .*node_features"):
        datasets.ChameleonFiltered(tmp_path)
    edges = arrays["edge_index"].T
    once = edges[edges[:, 0] < edges[:, 1]]
    np.savez(path, node_features=arrays["x"], node_labels=arrays["y"], edges=once)
    data = datasets.load("Chameleon-filtered", tmp_path)[0]
    assert data.x.shape == (890, 2325)
    assert data.edge_index.T.tolist() == sorted(edges.tolist())


@pytest.mark.parametrize(
    ("dataset", "unlabelled"), [(datasets.YelpChi, 0), (datasets.AmazonFraud, 3305)]
)
def test_fraud_graphs(server, tmp_path, monkeypatch, dataset, unlabelled):
    size = 3405
    features, label = sp.random(size, 4, 0.5, "csc", random_state=0), np.arange(size) % 2
    homo = sp.diags([1.0, 1.0, 1.0], [-1, 0, 1], (size, size), "csc")
    buffer = io.BytesIO()
    savemat(mat := io.BytesIO(), {"features": features, "label": label[None] * 1.0, "homo": homo})
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(f"{dataset.stem}.mat", mat.getvalue())
    server.files[f"/{dataset.stem}.zip"] = buffer.getvalue()
    monkeypatch.setattr(dataset, "url", server.url)

    data = datasets.load(dataset.name, tmp_path)[0]
    assert np.allclose(data.x, features.toarray())
    assert data.y.tolist() == [-1] * unlabelled + label[unlabelled:].tolist()
    assert torch.equal(data.train_mask | data.val_mask | data.test_mask, data.y >= 0)
    assert (data.num_edges, data.is_undirected()) == (2 * (size - 1), True)
