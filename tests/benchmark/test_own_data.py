"""A researcher's own datasets: functions, saved graphs and tables."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from pyg_fairhet import datasets
from pyg_fairhet.benchmark import read_config
from pyg_fairhet.benchmark.trainer import Trainer
from pyg_fairhet.cli import main
from pyg_fairhet.datasets.files import read_graphs


@pytest.fixture
def data():
    full = datasets.three_groups(240, label_bias=1.0)
    return Data(full.x, full.edge_index, y=full.y, sens=full.sens)


def load(config, seed=0):
    return Trainer(Path("folder"), "cpu").load(read_config(config).cells[0], seed).graph


def test_a_function_beside_the_config_gets_the_root_and_any_seed(write, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own_graphs.py").write_text(
        "from pyg_fairhet.datasets import three_groups\n"
        "def seeded(root, seed, size): return three_groups(size, seed=seed).update({'at': root})\n"
        "def fixed(root): return [three_groups(120)]\n"
        "def nothing(root): pass\n"
    )
    assert main(["benchmark", write(datasets=["own_graphs:fixed"], seeds=1)]) == 0
    graph = load(write(datasets={"mine": {"name": "own_graphs:seeded", "size": 90}}), seed=3)
    assert graph.at == "folder"
    assert torch.equal(graph.x, datasets.three_groups(90, seed=3).x)
    for name, message in (("nothing", "must return a graph"), ("absent", "cannot be imported")):
        assert main(["benchmark", write(datasets=[f"own_graphs:{name}"])]) == 2
        assert message in capsys.readouterr().err


def test_saved_graphs(write, data):
    torch.save(data, "graph.pt")
    np.savez("graph.npz", **data.to_dict())
    for name in ("graph.pt", "graph.npz"):
        first, second = (load(write(datasets={"mine": name}), seed) for seed in (0, 1))
        assert all(torch.equal(first[key], value) for key, value in data)
        assert not torch.equal(first.test_mask, second.test_mask)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.usefixtures("write")
def test_a_file_runs_no_code_and_damage_is_named(data):
    torch.save(data, "whole.pt")
    Path("cut.pt").write_bytes(Path("whole.pt").read_bytes()[:500])
    Path("text.pt").write_text("hello, world")
    torch.save(data.update({"note": Trap()}), "trap.pt")
    np.savez("trap.npz", x=np.array([Trap()]))
    for name in ("trap.pt", "trap.npz", "cut.pt", "text.pt"):
        with pytest.raises(ValueError, match=f"{name} is damaged, or holds more than graphs"):
            read_graphs(name)
    assert not Path("sprung").exists()


def test_a_pair_of_tables(write, data):
    people = pd.DataFrame(data.x[:, :4].numpy(), columns=list("abcd"))
    people.assign(group=data.sens, loan=np.array(["paid", "lost"])[data.y]).to_csv(
        "n.csv", index=False
    )
    pd.DataFrame(data.edge_index.T, columns=["from", "to"]).to_csv("e.csv", index=False)
    entry = {"name": "tables", "nodes": "n.csv", "edges": "e.csv", "sens": "group", "label": "loan"}
    config = write(datasets={"mine": entry | {"positive": "paid"}})
    first, second = load(config, 0), load(config, 1)
    assert torch.equal(first.y, 1 - data.y)
    assert torch.equal(first.edge_index, data.edge_index)
    assert not torch.equal(first.test_mask, second.test_mask)
    assert main(["benchmark", config]) == 0
    config = write(datasets={"mine": entry | {"positive": "paid"}}, positive=0)
    assert read_config(config).cells[0].dataset.positive is None  # The entry's own label holds.
    numbers = load(write(task="regression", datasets={"mine": entry | {"label": "a"}}))
    assert torch.allclose(numbers.y, data.x[:, 0])
    assert torch.allclose(numbers.x[:, :3], data.x[:, 1:4])
