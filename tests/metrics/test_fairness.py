import math

import fairlearn.metrics as reference
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, rankdata, wasserstein_distance
from sklearn.metrics import accuracy_score

from pyg_fairhet import metrics


def sample(seed, groups=2, classes=2, n=400):
    rng = np.random.default_rng(seed)
    y, sens = rng.integers(classes, size=n), rng.integers(groups, size=n)
    return np.where(rng.random(n) < 0.5, y, rng.integers(classes, size=n)), y, sens


@pytest.mark.parametrize("kind", ["difference", "ratio"])
@pytest.mark.parametrize("name", ["demographic_parity", "equal_opportunity", "equalized_odds"])
@settings(max_examples=8)
@given(seed=st.integers(0, 999), groups=st.integers(2, 4), classes=st.integers(2, 4))
def test_matches_fairlearn(name, kind, seed, groups, classes):
    pred, y, sens = sample(seed, groups, classes)
    ours, theirs = (getattr(module, f"{name}_{kind}") for module in (metrics, reference))
    inputs = [pred] if name == "demographic_parity" else [pred, y]
    expected = [theirs(y == c, pred == c, sensitive_features=sens) for c in range(classes)]
    worst = expected[1] if classes == 2 else (max if kind == "difference" else min)(expected)
    assert ours(*inputs, sens=sens) == pytest.approx(worst)
    assert ours(*inputs, sens=sens, pos_label=0) == pytest.approx(expected[0])
    assert ours(*inputs, sens=sens, positive=0) == pytest.approx(expected[0])


def test_unlabelled_and_ungrouped_nodes_are_left_out(device):
    pred, y, sens = (torch.tensor(part, device=device) for part in sample(0))
    expected = metrics.equalized_odds_difference(pred[90:], y[90:], sens=sens[90:])
    y[:50], sens[40:90] = -1, -1
    assert metrics.equalized_odds_difference(pred, y, sens=sens) == expected


@pytest.mark.parametrize("scores", [[0.2, 0.4], [97.0, 98.0], [[0.1, 0.9], [0.8, 0.2]]])
def test_scores_are_not_taken_for_decisions(scores):
    with pytest.raises(ValueError, match=r"threshold|argmax"):
        metrics.demographic_parity_difference(scores, sens=[0, 1])


def test_a_threshold_makes_decisions():
    assert metrics.demographic_parity_difference([0.2, 0.4], sens=[3, 7], threshold=0.3) == 1


def test_one_group_is_an_error():
    with pytest.raises(ValueError, match="two groups"):
        metrics.demographic_parity_difference([0, 1], sens=[2, 2])


@pytest.mark.parametrize(
    "gap", [metrics.equal_opportunity_difference, metrics.equalized_odds_ratio]
)
def test_a_group_without_positives_gives_nan(gap):
    with pytest.warns(UserWarning, match="group 'b'|group 'a'") as caught:
        assert math.isnan(gap([1, 1, 0, 1], [1, 1, 0, 0], sens=["a", "a", "b", "b"]))
    assert caught[0].filename == __file__


def test_accepting_nobody_has_no_ratio():
    with pytest.warns(UserWarning, match="0 in every group"):
        assert math.isnan(metrics.demographic_parity_ratio([0, 0], sens=[0, 1]))


@given(seed=st.integers(0, 999))
def test_rank_gap_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    sens, score = np.arange(30) % 2, rng.integers(8, size=30)
    rank = rankdata(score) / 30
    expected = wasserstein_distance(rank[sens == 0], rank[sens == 1])
    assert metrics.rank_gap(score, sens=sens) == pytest.approx(expected)
    assert metrics.rank_gap(np.stack([-score, score], 1), sens=sens) == pytest.approx(expected)
    assert metrics.rank_gap([*np.exp(score), 5], sens=[*sens, -1]) == pytest.approx(expected)


def test_rank_gap_is_the_mean_parity_gap():
    sens = torch.arange(100) % 4 == 0
    score = torch.randn(100) + sens
    gaps = [metrics.demographic_parity_difference(score, sens=sens, threshold=t) for t in score]
    assert metrics.rank_gap(score, sens=sens) == pytest.approx(np.mean(gaps))


def test_group_table_matches_fairlearn_and_scipy():
    pred, y, sens = sample(0, n=900)
    names = np.array(["age<25, f", "=1+1"], dtype=object)[sens]
    table = metrics.group_table([*pred, 1], [*y, 1], sens=[*names, None])
    assert list(table.index) == ["=1+1", "age<25, f", None]
    assert table["size"].tolist() == [sens.sum(), 900 - sens.sum(), 1]

    rates = ("selection_rate", "true_positive_rate", "false_positive_rate")
    functions = {name: getattr(reference, name) for name in rates} | {"accuracy": accuracy_score}
    frame = reference.MetricFrame(
        metrics=functions, y_true=y, y_pred=pred, sensitive_features=names
    )
    np.testing.assert_allclose(table[list(functions)][:2], frame.by_group)

    interval = binomtest(int(pred[sens == 1].sum()), int(sens.sum())).proportion_ci()
    found = table.loc["=1+1", ["selection_rate_low", "selection_rate_high"]]
    np.testing.assert_allclose(found, interval)


def test_group_table_needs_a_class_among_many():
    with pytest.raises(ValueError, match="'positive'"):
        metrics.group_table([0, 1, 2], sens=[0, 1, 1])
    table = metrics.group_table([0, 1, 2], sens=[3, 7, 7], positive=2)
    assert table["selection_rate"].to_dict() == {3: 0, 7: 0.5}


def test_a_table_of_intersections():
    table = metrics.group_table([1, 0, 1, 1], sens=[["f", 0], ["f", 0], ["m", 1], ["m", 0]])
    assert table.selection_rate.to_dict() == {("f", 0): 0.5, ("m", 0): 1, ("m", 1): 1}


def test_parity_covers_a_class_that_is_only_predicted():
    pred, y, sens = torch.tensor([0, 1, 0, 1, 2, 2, 2, 2]), [0, 1] * 4, [0] * 4 + [1] * 4
    assert metrics.evaluate(torch.eye(3)[pred], y, sens=sens)["demographic_parity_difference"] == 1


def test_a_threshold_must_be_a_number_and_a_label_may_be_boolean():
    with pytest.raises(ValueError, match="'threshold' must be a number"):
        metrics.demographic_parity_difference([0.1, 0.9], sens=[0, 1], threshold=math.nan)
    assert metrics.demographic_parity_difference([0, 1], sens=[0, 1], positive=True) == 1
