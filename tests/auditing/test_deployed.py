import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn.metrics import MetricFrame, false_positive_rate
from torch_geometric.data import Data

from pyg_fairhet import audit, datasets


def scored(seed=0, size=1500, shift=0.0):
    rng = np.random.default_rng(seed)
    group, risk = rng.choice(list("abcd"), size, p=[0.5, 0.3, 0.19, 0.01]), rng.random(size)
    frame = pd.DataFrame({"group": group, "ok": (rng.random(size) < risk).astype(int)})
    return frame.assign(score=risk + shift * (group == "b"), w=rng.lognormal(size=size))


def figures_of(frame, label="ok", positive=None, **options):
    table = datasets.read_table(frame, sens="group", label=label, positive=positive, features=False)
    return audit(table, **options).figures


def values(figures, kind):
    return [row["rate"]["value"] for row in figures["rates"][kind]]


def test_weighted_rates_equal_fairlearns():
    frame = scored(shift=0.3)
    figures = figures_of(frame, score="score", threshold=0.5, weight="w", reference="C")
    expected = MetricFrame(
        metrics=false_positive_rate,
        y_true=frame["ok"],
        y_pred=frame["score"] > 0.5,
        sensitive_features=frame["group"],
        sample_params={"sample_weight": frame["w"]},
    )
    assert values(figures, "false_positive_rate") == pytest.approx(list(expected.by_group))
    assert figures["four_fifths"][:3] == ["passes", "fails", "passes"]
    assert {"selection_rate", "calibration"} <= {f["kind"] for f in figures["findings"]}
    assert all(row["differences"][2]["value"] == 0 for row in figures["thresholds"])


def test_a_fair_model_passes():
    frames = (scored(seed, 600) for seed in range(50))
    graphs = (
        Data(sens=f["group"].to_numpy(), y=torch.tensor(f["ok"]), s=f["score"], w=f["w"])
        for f in frames
    )
    assert sum(audit(data, score="s", weight="w").score > 0 for data in graphs) <= 1


def test_decisions_equal_the_scores_that_made_them():
    frame = scored(shift=0.3)
    frame["offer"] = np.where(frame["score"] > 0.5, "approved", "denied")
    frame["code"] = np.where(frame["score"] > 0.5, "P", "Q")
    expected = figures_of(frame, score="score", threshold=0.5)["rates"]
    assert figures_of(frame, decision="offer")["rates"] == expected
    assert figures_of(frame, decision="code", selected="P")["rates"] == expected
    unlabelled = figures_of(frame, None, decision="offer")["rates"]
    assert unlabelled == {"selection_rate": expected["selection_rate"]}
    with pytest.raises(ValueError, match="Say which of"):
        figures_of(frame, decision="code")


def test_the_favourable_class_may_have_the_low_scores():
    frame, options = scored(), {"score": "score", "threshold": 0.5}
    usual, other = (figures_of(frame, positive=p, **options) for p in (1, 0))
    assert values(other, "false_negative_rate") == values(usual, "false_positive_rate")
    frame["score"] = 1 - frame["score"]
    with pytest.raises(ValueError, match="--selected low"):
        figures_of(frame, **options)
    assert figures_of(frame, selected="low", **options)["rates"] == usual["rates"]


def test_rows_without_a_score_or_a_label():
    frame = scored()
    frame.loc[:99, "score"], frame["ok"] = np.nan, frame["ok"].mask(frame.index >= 1300)
    figures = figures_of(frame, score="score", threshold=0.5)
    totals = {k: sum(row["rate"]["total"] for row in rows) for k, rows in figures["rates"].items()}
    assert totals["selection_rate"] == 1400
    assert totals["false_positive_rate"] + totals["false_negative_rate"] == 1200
    with pytest.raises(ValueError, match="same decision"):
        figures_of(frame, score="score", threshold=50)


def test_errors_that_fall_on_rows_with_few_links():
    nodes = torch.arange(400)
    y, lonely = nodes // 2 % 2, nodes < 120
    ends = torch.stack([nodes[120:], nodes[120:].roll(1)])
    data = Data(edge_index=ends, y=y, sens=nodes % 2)
    figures = audit(data, decision=torch.where(lonely, 1 - y, y)).figures
    assert "wrong about 100.0% of rows with 0 links (120 of 120)" in figures["summary"]["links"]
    assert figures["score"] == 0


def test_a_model_that_says_little_is_not_called_fair():
    frame = scored()
    figures = figures_of(frame, score="score", threshold=0.01)
    assert "nearly everyone gets the same decision" in figures["summary"]["verdict"]
    with pytest.raises(ValueError, match="everyone the same decision"):
        figures_of(frame.assign(offer="approved"), decision="offer")
    frame["score"] = frame["score"].where(frame["group"] == "a")
    with pytest.raises(ValueError, match="Fewer than two groups"):
        figures_of(frame, score="score", threshold=0.5)


def kinds(figures):
    return {finding["kind"] for finding in figures["findings"]}


def test_a_calibrated_score_means_the_same_wherever_the_groups_lie():
    rng, sens = np.random.default_rng(0), torch.arange(200_000) % 2
    score = torch.tensor(rng.beta(1 + 4 * sens, 5 - 4 * sens))
    for shift in (0, 0.04):
        y = (torch.rand(len(sens)) < score + shift * sens).long()
        figures = audit(Data(y=y, sens=sens), score=score, threshold=0.5).figures
        assert ("calibration" in kinds(figures)) == (shift > 0)


def test_a_weight_of_0_leaves_a_row_out():
    frame, options = scored(shift=0.3), {"score": "score", "weight": "w"}
    frame.loc[(frame["group"] == "a") & (frame.index > 300), "w"] = 0
    ours, expected = (figures_of(rows, **options) for rows in (frame, frame[frame["w"] > 0]))
    for key in ("reference", "threshold", "auc", "groups", "rates", "summary"):
        assert ours[key] == expected[key]
    assert "The audit chose that threshold" in ours["summary"]["selection"]
    assert "Shares are weighted" in ours["summary"]["selection"]
    with pytest.raises(ValueError, match="--weight is blank"):
        figures_of(frame.assign(w=frame["w"].replace(0, np.nan)), **options)


def test_blanks_that_fall_on_one_group_are_a_finding():
    frame = scored()
    frame["offer"] = (frame["score"] > 0.5).astype(int)
    expected = figures_of(frame, decision="offer")["rates"]
    frame["score"] = frame["score"].mask((frame["group"] == "b") & (frame.index < 700))
    figures = figures_of(frame, score="score", threshold=0.5)
    assert kinds(figures) == {"no_result"}
    assert "The share with no result is" in figures["summary"]["selection"]
    assert figures_of(frame, score="score", decision="offer")["rates"] == expected


def test_a_group_without_labels_is_not_called_equal():
    frame = scored()
    frame["ok"] = frame["ok"].where(frame["group"] == "a")
    summary = figures_of(frame, score="score", threshold=0.5)["summary"]
    assert "No row of “b”, “c” and “d” has a label" in summary["verdict"]
    assert summary["errors"] == summary["meaning"] == "No two groups have the rows to compare."
    assert summary["selection"].startswith("Rows where “score” is above 0.5.")


def test_the_reference_is_a_real_group_and_the_one_that_was_named():
    rows = torch.arange(3000)
    data, decision = Data(sens=[f"g{row % 30}" for row in range(3000)]), rows // 30 % 2
    figures = audit(data, decision=decision).figures
    assert figures["reference"] == "g0"
    assert "pooled as “(other)” can go unseen" in figures["summary"]["verdict"]
    data.sens = ["a", "A"] * 1499 + ["tiny"] * 2
    figures = audit(data, decision=rows // 3 % 3 > 0, reference="a").figures
    assert figures["reference"] == "a"
    assert audit(data, decision=rows % 4 % 3 == 0).figures["four_fifths"][2] == "unclear"


def test_truth_values_count_as_0_and_1():
    frame = scored()
    data, flag = Data(y=torch.tensor(frame["ok"]), sens=frame["group"]), frame["score"] > 0.5
    ours, expected = (audit(data, decision=d, positive=0).figures for d in (flag, 1 * flag))
    assert ours["rates"] == expected["rates"]


def test_a_rare_flag_that_runs_the_other_way_is_asked_about():
    frame = scored(size=6000)
    with pytest.raises(ValueError, match="--selected 0"):
        figures_of(frame.assign(flag=(frame["score"] < 0.05).astype(int)), decision="flag")


@pytest.mark.parametrize("option", ["score", "decision"])
def test_a_column_with_its_own_index_is_refused(option):
    column = pd.Series([0, 1] * 20, index=range(140, 100, -1))
    with pytest.raises(ValueError, match="index of its own"):
        audit(Data(sens=torch.arange(40) // 20), **{option: column})


def test_a_name_starts_no_line_of_its_own():
    data = Data(sens=["a\nIs there bias? No\x1b[2J", "b"] * 40)
    text = repr(audit(data, decision=[0, 1] * 40))
    assert (len(text.splitlines()), "\x1b" in text) == (2, False)
