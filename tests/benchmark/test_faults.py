"""Changed data, other commands, dead processes and runs of the first release."""

import multiprocessing
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import MLP
from torch_geometric.transforms import Center

from pyg_fairhet import datasets
from pyg_fairhet.benchmark import catalog, compare, read_config, run_benchmark
from pyg_fairhet.benchmark.trainer import Trainer
from pyg_fairhet.core import registry
from pyg_fairhet.tracking import Store, StoreError, names


@pytest.fixture
def graph(monkeypatch):
    """The dataset ``mine``, as another package might offer it: no seed, and no masks."""
    full = datasets.three_groups(240, label_bias=1.0)
    data = Data(full.x, full.edge_index, y=full.y, sens=full.sens, pos=full.x)
    for found, member in (
        (registry.DATASETS, lambda root: [data.clone()]),
        (registry.TRANSFORMS, Center),
        (registry.MODELS, lambda in_channels, out_channels: MLP([in_channels, out_channels])),
    ):
        monkeypatch.setitem(found._members, "mine", member)
    return data


def run(config):
    outcome = run_benchmark(read_config(config))
    assert outcome.failures == []
    return outcome.started


def counts():
    table = compare(Store("study")).table.query("model == 'gcn'")
    return dict(zip(table.dataset, table.runs, strict=True))


def test_registered_parts_work_by_name(write, graph):
    assert run(write(datasets="mine", transforms="mine", models="mine")) == 4
    assert len({run.data.tags[names.DATA_TAG] for run in Store("study").runs()}) == 2


def test_the_seed_picks_among_a_datasets_splits(write, graph):
    graph.train_mask = torch.arange(240)[:, None] % 2 == torch.arange(2)
    cell = read_config(write(datasets="mine")).cells[0]
    data = Trainer(Path(), "cpu").load(cell, seed=1).graph
    assert torch.equal(data.train_mask, graph.train_mask[:, 1])
    assert torch.equal(data.val_mask | data.test_mask, graph.train_mask[:, 0])


def test_a_change_to_one_seeds_split_is_noticed(write, graph):
    graph.train_mask = torch.arange(240)[:, None] % 2 == torch.arange(2)
    assert run(write(datasets="mine")) == 4
    graph.train_mask[1, 1] = False
    assert run(write(datasets="mine")) == 2
    assert counts() == {"mine": 2}


def test_the_seed_fixes_what_a_dataset_draws_with_numpy(write, graph, monkeypatch):
    def noisy(root):
        return graph.clone().update({"x": graph.x + np.random.rand()})

    monkeypatch.setitem(registry.DATASETS._members, "mine", noisy)
    assert [run(write(datasets="mine", seeds=1)) for _ in range(2)] == [2, 0]


def test_changed_data_is_run_again_and_compared_apart(write, graph):
    settings = {"datasets": "mine", "search": {"lr": [0.01, 0.1]}}
    assert run(write(**settings, seeds=2)) == 4
    graph.x[0, 0] += 1
    assert [run(write(**settings, seeds=1)) for _ in range(2)] == [2, 0]
    assert len(Store("study").runs(names.TRIAL)) == 6
    assert counts() == {"mine": 2, "mine #2": 1}


@pytest.mark.parametrize(
    ("change", "seeds", "started", "expected"),
    [(0, 3, 2, {"mine": 3}), (1, 1, 2, {"mine": 2, "mine #2": 1})],
)
def test_runs_of_the_first_release_resume(change, seeds, started, expected, write, graph):
    run(write(datasets="mine"))
    store = Store("study")
    for old in store.runs():
        store.client.delete_tag(old.info.run_id, names.DATASET_TAG)
    graph.x += change
    assert run(write(datasets="mine", seeds=seeds)) == started
    assert counts() == expected


def test_keys_are_those_of_the_first_release():
    config = read_config(Path(__file__).parents[2] / "benchmarks/configs/quick.yaml")
    assert config.cells[1].key() == "8579a30f21384dbea04614035fe70e66"


@pytest.mark.parametrize(
    ("keys", "changed", "labels"),
    [
        ({"models": ["gcn", "fairgnn", "nifty", "gnfbc"]}, 3, "none/nifty #2"),
        ({"transforms": ["none", "edits"]}, 1, "edits #2/gcn"),
    ],
)
def test_runs_of_a_methods_earlier_form_are_kept_apart(keys, changed, labels, write, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(catalog, "_REVISIONS", {})
        run(write(seeds=1, **keys))
    assert run(write(seeds=1, **keys)) == changed
    table = compare(Store("study")).table
    assert labels in set(table["transform"] + "/" + table.model)


def test_two_benchmarks_at_once_make_each_run_once(write):
    config = read_config(write(seeds=3))
    with ThreadPoolExecutor(2) as threads:
        outcomes = list(threads.map(run_benchmark, [config, config]))
    assert [outcome.failures for outcome in outcomes] == [[], []]
    assert [run.info.status for run in Store("study").runs()] == ["FINISHED"] * 6


class Fatal(MLP):
    """Ends any worker process that builds it, or acts there as a store that is lost."""

    def __init__(self, in_channels, out_channels, parent, loses_store=False):
        if os.getpid() != parent:
            if loses_store:
                raise StoreError("The tracking store failed")
            os._exit(1)
        super().__init__([in_channels, out_channels])


@pytest.fixture
def fatal(tmp_path, monkeypatch):
    """Its entry in a config. Workers fork from one server, so that torch is imported once."""
    shutil.copy(__file__, tmp_path / "fatal.py")
    monkeypatch.syspath_prepend(tmp_path)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["pyg_fairhet.benchmark", "mlflow.store.tracking.sqlalchemy_store"]
    )
    monkeypatch.setattr(multiprocessing, "get_context", lambda method=None: context)
    return {"name": "fatal:Fatal", "parent": os.getpid()}


def test_a_store_that_one_process_loses_stops_them_all(write, fatal):
    config = read_config(write(models={"fatal": fatal | {"loses_store": True}}, seeds=20))
    with pytest.raises(StoreError):
        run_benchmark(config, jobs=2)
    assert multiprocessing.active_children() == []
    assert len(Store("study").runs()) < 20


def test_a_cell_that_kills_its_process_fails_alone(write, fatal):
    config = read_config(write(models={"gcn": None, "fatal": fatal}, seeds=1))
    outcome = run_benchmark(config, jobs=2)
    assert outcome.failures == ["toy/none/fatal/0: its process died, perhaps for lack of memory"]
    table = compare(outcome.store).table
    assert (table.runs.tolist(), table.failed.tolist()) == ([1, 1, 0], [0, 0, 1])


def test_the_favourable_class_is_obeyed(write):
    config = read_config(write(seeds=1, positive=0))
    run_benchmark(config)
    trainer = Trainer(config.root, "cpu")
    for cell, logged in zip(config.cells, Store("study").runs(), strict=True):
        data, logits = trainer.problem(cell).graph, trainer.train(cell, {}).logits
        accepted = (logits.argmax(1) == 0)[data.test_mask].float().mean()
        assert logged.data.metrics["test_selection_rate"] == pytest.approx(accepted)
    with pytest.raises(ValueError, match=r"datasets\.toy: 'positive'"):
        run_benchmark(read_config(write(positive=2)))
