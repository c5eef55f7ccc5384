from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from scipy import stats

from pyg_fairhet.benchmark import compare, plot
from pyg_fairhet.cli import main
from pyg_fairhet.tracking import Store

BEFORE, AFTER = np.array([0.70, 0.80, 0.90, 0.60]), np.array([0.72, 0.81, 0.93])


def log(store, transform, model, aucs, **settings):
    for seed, auc in enumerate(aucs):
        labels = {"dataset": "d", "transform": transform, "model": model, "seed": seed}
        with store.start(source="test", **labels, settings=settings) as run:
            scores = {"auc": auc, "rank_gap": 1 - auc, "collapsed": auc < 0.65}
            run.log_result({}, scores, best_epoch=0, seconds=1)


@pytest.fixture
def store(write):
    store = Store("study")
    log(store, "none", "gcn", BEFORE)
    log(store, "edits", "gcn", AFTER)
    return store


def test_intervals_and_paired_differences_are_scipys(store):
    plain, fair = compare(store).table.itertuples()
    for mean, half, test in (
        (plain.test_auc, plain.test_auc_ci, stats.ttest_1samp(BEFORE, 0)),
        (fair.test_auc_diff, fair.test_auc_diff_ci, stats.ttest_rel(AFTER, BEFORE[:3])),
    ):
        assert (mean - half, mean + half) == pytest.approx(tuple(test.confidence_interval()))
    assert (plain.collapsed, fair.baseline) == (1, "none/gcn")


def test_standard_deviations_on_request(store, capsys):
    assert main(["compare", "study", "--std"]) == 0
    assert f"75.0 ± {100 * BEFORE.std(ddof=1):.1f}" in capsys.readouterr().out


def test_latex_rows_keep_their_columns_whatever_the_labels(store):
    log(store, "[1]", r"a&b_%\input{x}", [0.5])
    *_, row = (line for line in compare(store).latex().splitlines() if line.endswith(r"\\"))
    assert r"\resizebox" in compare(store).latex()  # The usual columns are wider than a page.
    assert row.startswith(r"{[}1{]} & a\&b\_\%\textbackslash{}input\{x\} & 1 & 50.0 & ")


def test_the_plot_has_no_negative_gap_and_no_room_for_the_constant(store):
    log(store, "none", "wide", [0.99, 0.9])
    log(store, "none", "constant", [0.1, 0.1])
    found = compare(store)
    (axes,) = plot.tradeoff(found.table, found.metrics, std=True).axes
    bars = np.concatenate([each.get_segments()[0] for each in axes.collections])
    assert bars[:, 0].min() == axes.get_xlim()[0] == 0
    assert axes.get_ylim()[0] > 50


def test_runs_with_other_settings_are_not_averaged(store):
    log(store, "none", "gcn", [0.1], lr=5)
    table = compare(store).table.query("transform == 'none'")
    assert dict(zip(table.model, table.runs, strict=True)) == {"gcn": 4, "gcn #2": 1}


def test_differences_pair_models_of_the_same_settings(store):
    for transform in ("none", "other"):
        log(store, transform, "gcn", [0.1], lr=5, graphgym={"num_threads": len(transform)})
    assert compare(store).table.query("transform == 'other'").baseline.item() == "none/gcn #2"


def test_the_command_logs_its_files_and_labels_stay_text(store, tmp_path, capsys):
    log(store, "none", "=1+1|<b>$", [0.5])
    assert main(["compare", "study", "-o", "out"]) == 0
    assert r"=1+1\|\<b\>\$" in capsys.readouterr().out
    assert not pd.read_csv("out/comparison.csv").model.str.startswith("=").any()
    assert (tmp_path / "out/comparison.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "out/comparison.pdf").read_bytes().startswith(b"%PDF")
    assert (
        r"=1+1\textbar{}\textless{}b\textgreater{}\$"
        in (tmp_path / "out/comparison.tex").read_text()
    )
    (run,) = store.runs("comparison")
    logged = {file.path for file in store.client.list_artifacts(run.info.run_id)}
    assert logged == {f"comparison.{ending}" for ending in ("md", "csv", "tex", "png", "pdf")}


def test_a_second_command_on_one_folder_waits_for_the_first(store, tmp_path, monkeypatch):
    monkeypatch.setattr(plot, "tradeoff", lambda *_: None)
    with ThreadPoolExecutor(1) as threads, FileLock("out/.comparison.lock"):
        second = threads.submit(main, ["compare", "study", "-o", "out"])
        assert not wait([second], timeout=1).done
        assert not list(tmp_path.glob("out/comparison.*"))
    assert second.result() == 0
    assert len(list(tmp_path.glob("out/comparison.*"))) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stud", "no experiment 'stud'"),
        ("study --metrics test_au", "Did you mean 'test_auc'"),
        ("study --baseline gnc", "No run matches the baseline"),
        ("study --store study.yaml", "is not a SQLite file"),
        ("study --store other.db", "There is no tracking store"),
    ],
)
def test_mistakes_are_named(arguments, message, store, write, capsys):
    write()
    assert main(["compare", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
