import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata, wasserstein_distance
from sklearn import metrics as sk

from pyg_fairhet import metrics


def test_regression_scores_match_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    y, sens, mask = rng.normal(size=200), rng.integers(2, size=200), rng.random(200) < 0.7
    pred = y + sens + rng.normal(size=200)
    y[::7] = np.nan
    found = metrics.evaluate_regression(pred, y, sens=sens, mask=mask)
    y, pred, sens = (each[mask & ~np.isnan(y)] for each in (y, pred, sens))
    ranks = rankdata(pred) / len(pred)
    expected = {
        "r2": sk.r2_score(y, pred),
        "rmse": sk.mean_squared_error(y, pred) ** 0.5,
        "mae": sk.mean_absolute_error(y, pred),
        "mean_difference": np.ptp(pd.Series(pred).groupby(sens).mean()),
        "rank_gap": wasserstein_distance(ranks[sens == 0], ranks[sens == 1]),
    }
    assert found == pytest.approx(expected)
    assert metrics.mean_difference(pred, sens=sens) == pytest.approx(expected["mean_difference"])


def test_multilabel_scores_are_means_and_gaps_the_worst():
    rng = np.random.default_rng(0)
    y, sens = rng.integers(2, size=(200, 3)), rng.integers(2, size=200)
    logits = y - 1 + rng.normal(size=(200, 3)) + np.outer(sens, [0, 2, 0])
    found = metrics.evaluate_multilabel(logits, y, sens=sens)
    assert found["auc"] == pytest.approx(sk.roc_auc_score(y, logits))
    assert found["average_precision"] == pytest.approx(sk.average_precision_score(y, logits))
    assert found["f1"] == pytest.approx(sk.f1_score(y, logits > 0, average="macro"))
    gap = np.ptp(pd.Series(logits[:, 1] > 0).groupby(sens).mean())
    assert found["demographic_parity_difference"] == pytest.approx(gap)


@pytest.mark.parametrize("evaluate", [metrics.evaluate_regression, metrics.evaluate_multilabel])
def test_targets_of_another_shape_or_none_are_refused(evaluate):
    with pytest.raises(ValueError, match="the output's shape"):
        evaluate(np.ones((4, 2)), np.ones(4))
    with pytest.raises(ValueError, match="no label"):
        evaluate(np.ones(4), np.full(4, np.nan))
