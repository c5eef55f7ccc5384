"""Weights, reference groups, calibration and thresholds, against Fairlearn and scikit-learn."""

import math

import fairlearn.metrics as fairlearn
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_score

from pyg_fairhet import metrics

RATES = {
    "selection_rate": fairlearn.selection_rate,
    "false_positive_rate": fairlearn.false_positive_rate,
    "false_negative_rate": fairlearn.false_negative_rate,
    "precision": precision_score,
}


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    sens, score = rng.choice(list("abc"), 600, p=[0.2, 0.5, 0.3]), rng.random(600)
    return score, (rng.random(600) < score).astype(int), sens, rng.lognormal(size=600)


def test_weighted_rates_and_gaps_equal_fairlearns(rows):
    score, y, sens, weight = rows
    pred, weights = (score > 0.6).astype(int), {"sample_weight": weight}
    frame = fairlearn.MetricFrame(
        metrics=RATES,
        y_true=y,
        y_pred=pred,
        sensitive_features=sens,
        sample_params=dict.fromkeys(RATES, weights),
    )
    table = metrics.group_table(pred, y, sens=sens, **weights)
    against = metrics.reference_table(pred, y, sens=sens, **weights)
    for name, rates in frame.by_group.items():
        np.testing.assert_allclose(table[name], rates)
        np.testing.assert_allclose(against[f"{name}_ratio"], rates / rates["b"])
        np.testing.assert_allclose(against[f"{name}_difference"], rates - rates["b"], atol=1e-12)
    assert table.loc["a", "precision_count"] == (pred & y)[sens == "a"].sum()
    gap = metrics.predictive_parity_difference(pred, y, sens=sens, **weights)
    assert gap == pytest.approx(frame.difference()["precision"])
    gaps = metrics.gap_intervals(pred, y, sens=sens, **weights)
    for name in ("equal_opportunity_ratio", "equalized_odds_difference"):
        expected = getattr(fairlearn, name)(y, pred, sensitive_features=sens, **weights)
        assert getattr(metrics, name)(pred, y, sens=sens, **weights) == pytest.approx(expected)
        assert gaps[name].value == pytest.approx(expected)


@pytest.mark.parametrize("positive", [0, 1])
def test_every_threshold_equals_fairlearns_rates(rows, positive):
    score, y, sens, weight = rows
    table = metrics.threshold_table(
        score, sens=sens, steps=7, positive=positive, sample_weight=weight
    )
    assert len(table) == 6 * 3
    for (cut, group), rate in table["selection_rate"].items():
        own = sens == group
        options = {"pos_label": positive, "sample_weight": weight[own]}
        assert rate == pytest.approx(fairlearn.selection_rate(y[own], score[own] > cut, **options))


def test_calibration_equals_scikit_learns(rows):
    score, y, *_ = rows
    table = metrics.calibration_table(np.tile(score, 2), np.tile(y, 2), sens=np.arange(1200) // 600)
    rates, means = calibration_curve(y, score, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(table.xs(1, level="group")["outcome_rate"], rates)
    np.testing.assert_allclose(table.xs(1, level="group")["mean_score"], means)


def test_intervals_cover_where_weights_follow_the_outcome():
    rng, sens, covered = np.random.default_rng(0), np.arange(300) % 3 == 0, []
    for _ in range(300):
        pred = rng.random(300) < np.where(sens, 0.1, 0.2)
        weight = rng.uniform(1, 3, 300) * np.where(pred, 4, 1)
        row = metrics.reference_table(pred, sens=sens, sample_weight=weight).iloc[1]
        own, base = 0.4 / 1.3, 0.8 / 1.6
        truth = {"selection_rate_ratio": own / base, "selection_rate_difference": own - base}
        covered.append([row[f"{k}_low"] <= v <= row[f"{k}_high"] for k, v in truth.items()])
    assert np.mean(covered, 0).min() >= 0.94


def test_weights_are_checked_and_matched_by_index():
    pred, sens = pd.Series([1, 0, 1, 1]), pd.Series(list("ffmm"))
    weight = pd.Series([3, 1, 1, 1])[::-1]
    assert metrics.demographic_parity_difference(pred, sens=sens, sample_weight=weight) == 0.25
    for bad in ([1, -1, 1, 1], [1, math.nan, 1, 1], [0] * 4, [1]):
        with pytest.raises(ValueError, match="sample_weight"):
            metrics.group_table(pred, sens=sens, sample_weight=bad)
    with pytest.raises(ValueError, match="'reference' must be one of 'f', 'm'"):
        metrics.reference_table(pred, sens=sens, reference="x")


def test_log_probabilities_are_not_read_as_logits():
    score, y = np.log([0.9, 0.8, 0.1, 0.2]), [1, 1, 0, 0]
    with pytest.raises(ValueError, match="logarithms"):
        metrics.evaluate(score, y)
    assert metrics.evaluate(score, y, threshold=math.log(0.5))["accuracy"] == 1
    assert metrics.evaluate(score - 1, y)["selection_rate"] == 0  # No scale accepts any of these.
