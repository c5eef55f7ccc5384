import shutil

import numpy as np
import pytest
import torch

from pyg_fairhet import datasets


def test_ucsd34(real_root):
    dataset = datasets.load("UCSD34", real_root("fair"))
    data, names = dataset[0], dataset.feature_names
    assert (data.num_nodes, data.num_edges, data.y.sum()) == (4132, 2 * 60_213, 424)
    assert data.sens.bincount().tolist() == [2364, 1768]
    assert torch.equal(data.x[:, names.index("gender=2")].long(), data.sens)
    assert not any(name.startswith("major") for name in names)
    assert len(names) == data.num_features


@pytest.mark.parametrize("dataset", [datasets.PokecZ, datasets.PokecN])
def test_full_pokec(server, tmp_path, monkeypatch, dataset):
    server.files[f"/{dataset.stem}.csv"] = (
        b"user_id,public,region,AGE,I_am_working_in_field\n"
        b"90,1,0,26.0,-1\n7,0,1,0.0,0\n131,1,1,19.0,4\n12,1,0,33.0,1\n"
    )
    server.files[f"/{dataset.stem}_relationship.txt"] = b"7\t90\n90\t7\n12\t131\n"
    monkeypatch.setattr(dataset, "url", server.url)
    loaded = datasets.load(dataset.name.replace("_", "-"), tmp_path)
    data = loaded[0]
    assert loaded.feature_names == ["public", "AGE"]
    assert data.x.tolist() == [[1, 26], [0, 0], [1, 19], [1, 33]]
    assert (data.y.tolist(), data.sens.tolist()) == ([-1, 0, 1, 1], [0, 1, 1, 0])
    assert data.edge_index.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]
    assert torch.equal(data.train_mask | data.val_mask | data.test_mask, data.y >= 0)


@pytest.mark.parametrize(("part", "nodes", "pairs"), [("z", 7659, 20_550), ("n", 6185, 15_321)])
def test_small_pokec(real_root, tmp_path, part, nodes, pairs):
    raw = shutil.copytree(real_root("fair") / f"pokec_{part}/raw", tmp_path / f"pokec_{part}/raw")
    dataset = datasets.load(f"pokec_{part}_small", tmp_path, features=False)
    assert (dataset[0].x.shape, dataset[0].num_edges) == ((nodes, 1), 2 * pairs)
    assert all(source.sha256 for source in dataset.sources)
    np.save(raw / f"{dataset.stem}_features.npy", np.zeros((nodes, 7)))
    assert datasets.load(f"pokec_{part}_small", tmp_path)[0].x.shape == (nodes, 7)
