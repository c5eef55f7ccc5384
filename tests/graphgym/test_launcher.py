import json
import logging
from pathlib import Path

import numpy as np
import pytest
from torch_geometric.graphgym import cfg, register

from pyg_fairhet import datasets
from pyg_fairhet.cli import main
from pyg_fairhet.graphgym.config_file import flatten, read_config
from pyg_fairhet.graphgym.launcher import launch
from pyg_fairhet.graphgym.registry import SCORERS


@pytest.fixture
def keys(gym):
    return gym.own(datasets.homophily_graph(100))


def snapshot():
    return {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}


def test_the_command_aggregates_test_scores_over_seeds(gym, keys, capsys):
    handlers = list(logging.root.handlers)
    before, after = (
        ["seed", "5"],
        ["optim.max_epoch", "2", "tensorboard_agg", "True", "gpu_mem", "True"],
    )
    assert main(["graphgym", "--cfg", gym.write(keys), *before, "--repeat", "2", *after]) == 0
    found = [gym.rows("test", seed)[0]["accuracy"] for seed in (5, 6)]
    best = json.loads(Path("results/run/agg/test/best.json").read_text())
    assert best["accuracy"] == pytest.approx(np.mean(found), abs=1e-4)
    assert f"accuracy  {best['accuracy']:.4f}" in capsys.readouterr().out
    assert [row["epoch"] for row in gym.rows("val", 5)] == [0, 1]
    assert logging.root.handlers == handlers


def test_earlier_output_is_deleted_only_on_request(gym, keys, capsys):
    gym.run(keys, repeat=2)
    Path("results/run/notes.txt").write_text("mine")
    before = snapshot()
    with pytest.raises(ValueError, match=r"holds earlier runs.*--overwrite"):
        gym.run(keys)
    with pytest.raises(ValueError, match="Unknown dataset"):
        gym.run({"dataset.name": "texsa"}, overwrite=True)
    assert snapshot() == before
    gym.run(keys, overwrite=True)
    left = {path.name for path in Path("results/run").iterdir()}
    assert left == {".lock", "0", "agg", "config.yaml", "notes.txt"}
    assert "Deleting the earlier run" in capsys.readouterr().err


@pytest.mark.parametrize("second", ["", "--overwrite", "train.auto_resume True"])
def test_a_second_command_leaves_a_live_run_alone(gym, keys, route, second, monkeypatch, capsys):
    statuses = []

    def start_another(*_):
        if not statuses:
            live, before = cfg.clone(), snapshot()
            statuses.append(main(["graphgym", "--cfg", "run.yaml", "seed", "0", *second.split()]))
            assert snapshot() == before
            cfg.update(live)
        return {}

    monkeypatch.setitem(SCORERS._members, "another", start_another)
    assert 0 < gym.run(keys, route)["accuracy"] <= 1
    assert statuses == [2]
    assert "Another run is using" in capsys.readouterr().err


def test_resuming_notices_a_dropped_argument_and_not_a_new_key(gym):
    keys = {"train.auto_resume": True, "fairhet.dataset.num_nodes": 100}
    gym.run(keys)
    with pytest.raises(ValueError, match=r"'fairhet\.dataset\.num_nodes' differs"):
        gym.run({"train.auto_resume": True})
    dump = Path("results/run/config.yaml")
    dump.write_text(dump.read_text().replace("\n  variant: default\n", "\n"))
    gym.run(keys, repeat=2)
    assert Path("results/run/1/best.json").exists()


def test_a_late_error_costs_no_earlier_run(gym, keys):
    gym.run(keys)
    before = Path("results/run/0/best.json").read_text()
    with pytest.raises(ValueError, match="'metric_best' must be one of"):
        gym.run(keys | {"metric_best": "acuracy"}, overwrite=True)
    assert Path("results/run/_replaced/0/best.json").read_text() == before
    gym.run(keys)
    assert not Path("results/run/_replaced").exists()


def test_a_gap_is_minimised_whatever_the_task_is_called(gym):
    keys = {"metric_best": "rank_gap", "dataset.task_type": "classification_binary"}
    scores = gym.run(gym.own(datasets.three_groups(300)) | keys)
    gaps = [row["rank_gap"] for row in gym.rows("val")]
    assert scores["epoch"] == gaps.index(min(gaps))


def test_options_of_a_transform_that_is_off_are_pointed_out(gym, keys):
    with pytest.warns(UserWarning, match="'fairhet.edits' is set, but not"):
        gym.run(keys | {"fairhet.edits.budget": 0.1})


def test_a_folder_of_other_files_is_never_overwritten(gym, keys):
    Path("results/run/2024").mkdir(parents=True)
    with pytest.raises(ValueError, match="other files"):
        gym.run(keys, overwrite=True)
    assert Path("results/run/2024").exists()


def test_resuming_keeps_finished_seeds(gym, keys, monkeypatch):
    expected = gym.run(keys | {"out_dir": "whole"}, repeat=2)
    with monkeypatch.context() as patch:
        patch.setitem(register.loss_dict, "crash", lambda *_: 1 / 0 if cfg.seed == 1 else None)
        with pytest.raises(ZeroDivisionError):
            gym.run(keys, repeat=2)
    first = Path("results/run/0/test/stats.json").stat().st_mtime_ns
    keys["train.auto_resume"] = True
    with pytest.raises(ValueError, match=r"'gnn\.dim_inner' differs"):
        gym.run(keys | {"gnn.dim_inner": 8})
    assert gym.run(keys, repeat=2)["loss"] == expected["loss"]
    assert gym.run(keys, repeat=2)["loss"] == expected["loss"]
    assert Path("results/run/0/test/stats.json").stat().st_mtime_ns == first


def test_a_dumped_config_runs_again(gym, keys):
    first = gym.run(keys | {"fairhet.transform": "standardize"})
    assert launch("results/run/config.yaml")["loss"] == first["loss"]


def test_node_regression_runs(gym):
    data = datasets.homophily_graph(100)
    data.y = data.x[:, :1].clone()
    keys = {"dataset.task_type": "regression", "metric_best": "mae", "metric_agg": "argmin"}
    scores = gym.run(gym.own(data) | keys | {"gnn.layer_type": "gnfbc_sageconv"})
    errors = [row["mae"] for row in gym.rows("val")]
    assert scores["epoch"] == errors.index(min(errors))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("gnn.layer_typ gcnconv", "Did you mean 'gnn.layer_type'"),
        ("gnn.layer_type gnfbc_sage", "'gnn.layer_type' must be one of"),
        ("gnn.dim_inner wide", "'gnn.dim_inner' must be of type int"),
        ("gnn 3", "'gnn' is a section"),
        ("gnn.dropout", "has no value"),
        ("optim.max_epoch 0", "optim.max_epoch"),
        ("metric_agg __class__", "'metric_agg' must be one of"),
        ("fairhet.transform edit", "fairhet.transform: Unknown transform 'edit'. Did you mean"),
        ("dataset.transform edits", "set 'fairhet.transform'"),
        ("fairhet.transform edits fairhet.edits.budget 2", "fairhet.edits: 'budget'"),
        ("fairhet.transform edits dataset.task graph", "needs 'dataset.task: node'"),
        ("fairhet.sens age", "fairhet.sens: "),
        ("fairhet.dataset.nodes 5", "fairhet.dataset: "),
        ("gnn.layer_type gnfbc_gcnconv fairhet.variant best", "fairhet.variant: Input should be"),
        ("gnn.layer_type gnfbc_gcnconv fairhet.feedback -1", "fairhet.feedback: Input should"),
        ("fairhet.positive 7", "'fairhet.positive' must be one of 0, 1, 2, 3, 4"),
        ("fairhet.positive yes!", "fairhet.positive: Input should be a valid integer"),
        ("model.type fairgn", "Did you mean 'fairgnn'"),
        ("model.type mlp fairhet.model.width 3", "fairhet.model: "),
        ("accelerator mps", "MPS device is not supported"),
        ("accelerator cuda", "torch finds no GPU"),
        ("dataset.format csv", "Unknown data format"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(
    gym, capsys, monkeypatch, overrides, message
):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert main(["graphgym", "--cfg", gym.write({}), *overrides.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold"),
        ("gnn: [", "not valid YAML"),
        ("seed: 1\nseed: 2", "'seed' is given twice"),
    ],
)
def test_a_bad_file_is_refused(gym, text, message):
    Path("bad.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        launch("bad.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_as_people_save_it(gym, encoding):
    text = "out_dir: é\r\nval:\r\noptim:\r\n  base_lr: 1e-3\r\n  weight_decay: 0\r\n"
    Path("saved.yaml").write_bytes(text.encode(encoding))
    overrides = "gnn.batchnorm false fairhet.edits.attribute null optim.steps [1,2] dataset.dir 24"
    read_config(Path("saved.yaml"), overrides.split())
    expected = {"out_dir": "é", "optim.base_lr": 0.001, "optim.weight_decay": 0.0}
    expected |= {"gnn.batchnorm": False, "fairhet.edits.attribute": None}
    expected |= {"optim.steps": [1, 2], "dataset.dir": "24"}
    assert {key: value for key, value in flatten(cfg) if key in expected} == expected
