import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
import torch_geometric.typing

from pyg_fairhet import EDITS, GNFBC, autofit, datasets, fit, metrics
from pyg_fairhet.benchmark import compare, read_config, run_benchmark
from pyg_fairhet.benchmark.trainer import Trainer, random_rank_gap
from pyg_fairhet.cli import main
from pyg_fairhet.tracking import Store, names
from pyg_fairhet.training.auto import search
from pyg_fairhet.training.auto.candidates import Candidate
from pyg_fairhet.transforms import edits
from tests.ogb_files import write_ogb

COMMAND = [Path(sys.executable).with_name("pyg-fairhet"), "benchmark"]


def results(experiment="study"):
    finished = [run for run in Store(experiment).runs() if run.info.status == "FINISHED"]
    found = {run.info.run_name: run.data for run in finished}
    assert len(found) == len(finished)
    return found


def test_a_run_holds_what_the_same_steps_give_in_python(write, capsys):
    assert main(["benchmark", write(transforms=["none", "edits"], models=["gnfbc"])]) == 0
    assert "| edits" in capsys.readouterr().out
    data = EDITS()(datasets.three_groups(240, label_bias=1.0, seed=1))
    torch.manual_seed(1)
    expected = fit(GNFBC(11, 64, 2, 2), data, epochs=4, seed=1)

    run = results()["toy/edits/gnfbc/1"]
    for name, score in expected.test.items():
        assert run.metrics[f"test_{name}"] == pytest.approx(score)
    assert run.metrics["attribute_bias"] == pytest.approx(metrics.attribute_bias(data.x, data.sens))
    assert run.metrics["curve/train_loss"] == pytest.approx(expected.history[-1]["train_loss"])
    assert min(run.metrics["train_seconds"], run.metrics["peak_memory_mib"]) > 0
    assert (run.params["fit.epochs"], run.params["transform.0.name"]) == ("4", "edits")
    assert run.tags[names.VERSION_TAG.format("torch")] in torch.__version__
    assert run.tags[names.DATA_TAG] != results()["toy/none/gnfbc/1"].tags[names.DATA_TAG]


def test_a_parity_gap_comes_with_what_puts_it_in_proportion(write):
    table = compare(
        run_benchmark(read_config(write())).store, ["test_demographic_parity_difference"]
    )
    assert table.metrics[1:] == ["test_rank_gap", "test_random_rank_gap", "test_selection_rate"]
    # For two large groups, the area under a Brownian bridge gives it.
    expected = (torch.pi / 32 * (1 / 700 + 1 / 300)) ** 0.5
    assert random_rank_gap((700, 300), 1) == pytest.approx(expected, rel=0.07)


def test_fairness_is_a_setting_of_fit(write):
    models = {"fair": {"name": "gcn", "fit": {"fairness": "demographic_parity"}}}
    run_benchmark(read_config(write(seeds=1, models=models)))
    assert "curve/fairness_loss" in results()["toy/none/fair/0"].metrics


def test_autofit_is_a_model(write, monkeypatch):
    monkeypatch.setattr(search, "CANDIDATES", (Candidate("small", 1, 8, epochs=10),))
    shared = {"epochs": 1, "fairness": "demographic_parity"}
    config = read_config(write(seeds=[1], models={"autofit": {"use_labels": False}}, fit=shared))
    assert run_benchmark(config).failures == []
    data = datasets.three_groups(240, label_bias=1.0, seed=1)
    expected = autofit(data, fairness="demographic_parity", use_labels=False, seed=1)
    assert results()["toy/none/autofit/1"].metrics["test_auc"] == expected.test["auc"]
    with pytest.raises(ValueError, match=r"models\.autofit: fit: unknown key 'lr'"):
        read_config(write(models={"autofit": {"fit": {"lr": 1}}}))


def test_a_search_picks_on_validation_and_logs_one_test_score(write):
    run_benchmark(read_config(write(seeds=1, search={"lr": [0, 0.05], "dropout": [0, 0.5]})))
    trials = [run.data for run in Store("study").runs(names.TRIAL)]
    best = max(trials, key=lambda trial: trial.metrics["val_auc"])
    chosen = results()["toy/none/gcn/0"]
    assert len(trials) == 4
    assert not any(name.startswith("test_") for trial in trials for name in trial.metrics)
    assert chosen.params["chosen.lr"] == best.params["trial.lr"]
    assert chosen.metrics["val_auc"] == best.metrics["val_auc"]


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt, "KILLED"), (MemoryError, "FAILED")]
)
def test_an_interrupted_search_repeats_no_trial(error, status, write, monkeypatch):
    config, train = read_config(write(seeds=1, search={"lr": [0.05, 0, 0.001]})), Trainer.train

    def interrupted(self, cell, point, on_epoch=None):
        if point == {"lr": 0.001}:
            raise error
        return train(self, cell, point, on_epoch)

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(Trainer, "train", interrupted)
        run_benchmark(config)
    run_benchmark(config)
    statuses = [run.info.status for run in Store("study").runs(names.TRIAL)]
    assert statuses == ["FINISHED", "FINISHED", status, "FINISHED"]
    assert "toy/none/gcn/0" in results()


def test_a_failed_run_is_recorded_and_the_others_go_on(write, capsys):
    models = {"wild": {"name": "gcn", "fit": {"lr": 1e30}}, "gcn": None}
    assert main(["benchmark", write(models=models, seeds=1)]) == 1
    assert "1 failed" in capsys.readouterr().err
    (failed,) = (run for run in Store("study").runs() if run.info.status == "FAILED")
    assert "The loss became" in failed.data.tags[names.ERROR_TAG]
    assert set(results()) == {"toy/none/constant/0", "toy/none/gcn/0"}


def test_only_new_or_changed_cells_run(write):
    assert run_benchmark(read_config(write())).started == 4
    assert run_benchmark(read_config(write(seeds=3))).started == 2
    assert run_benchmark(read_config(write(fit={"epochs": 2}))).started == 2


def test_a_graph_is_debiased_once_for_all_seeds(write, real_root, monkeypatch):
    calls, solve = [], edits.solve
    monkeypatch.setattr(edits, "solve", lambda *args: calls.append(1) or solve(*args))
    settings = {"root": str(real_root("fair")), "datasets": ["german"], "seeds": 3}
    run_benchmark(read_config(write(**settings, transforms={"edits": {"seed": 77}})))
    assert (len(calls), len(results())) == (1, 6)


def test_a_killed_parallel_benchmark_resumes(write):
    config, store = write(transforms=["none", "edits"]), Store("study")
    last = store.lock("study", read_config(config).cells[-1].key())  # So it cannot finish first.
    command = [*COMMAND, config, "--jobs", "2"]
    with last, subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while len(results()) < 2 and process.poll() is None:
            time.sleep(0.3)
        process.kill()
        time.sleep(1)  # The workers end when they notice.
    before = results()
    assert main(["benchmark", config]) == 0
    after = results()
    assert 2 <= len(before) < len(after) == 6
    assert all(after[name].metrics == run.metrics for name, run in before.items())
    assert all(run.info.status != "RUNNING" for run in Store("study").runs())


def test_ogb_is_scored_by_its_evaluator(write):
    write_ogb("data")
    run_benchmark(read_config(write(datasets=["ogbn-arxiv"], seeds=1)))
    scores = results()["ogbn-arxiv/none/gcn/0"].metrics
    assert scores["test_ogb_acc"] == pytest.approx(scores["test_accuracy"])


def test_under_torchrun_one_process_logs(write, torchrun):
    sampling = {"batch_size": 32} if torch_geometric.typing.WITH_PYG_LIB else {}
    config = write(models=["gnfbc"], fit={"epochs": 3, **sampling})
    process = torchrun("--no-python", *COMMAND, config)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("## toy") == 1
    assert len(Store("study").runs()) == len(results()) == 4
