import math

import numpy as np
import pytest
import torch
from sklearn import metrics as reference

from pyg_fairhet import metrics
from pyg_fairhet.metrics.utility import average_precision


def test_large_logits_are_ranked_as_they_are():
    logits = torch.tensor([97.0, 98.0, 99.0])
    assert metrics.roc_auc(logits, [0, 1, 1]) == 1
    assert metrics.evaluate(torch.stack([0 * logits, logits], 1), [0, 1, 1])["auc"] == 1


def test_unlabelled_nodes_count_nowhere():
    pred, y = [0, 0, 1], [-1, 0, 1]
    scores = metrics.accuracy, metrics.balanced_accuracy, metrics.f1, metrics.roc_auc
    assert [score(pred, y) for score in scores] == [1] * 4


@pytest.mark.parametrize("classes", [2, 4])
def test_evaluate_matches_the_single_metrics(classes, device):
    logits, y = torch.randn(300, classes), torch.randint(-1, classes, (300,))
    sens, mask = torch.randint(-1, 3, (300,)), torch.rand(300) < 0.7
    scores = metrics.evaluate(logits.to(device), y, sens=sens, mask=mask)

    logits, y, sens = (part[mask & (y >= 0)] for part in (logits, y, sens))
    pred, chance = logits.argmax(1), logits.double().softmax(1)
    expected = {
        "accuracy": reference.accuracy_score(y, pred),
        "balanced_accuracy": reference.balanced_accuracy_score(y, pred),
        "f1": reference.f1_score(y, pred, average="binary" if classes == 2 else "macro"),
        "auc": reference.roc_auc_score(
            y, chance[:, 1] if classes == 2 else chance, multi_class="ovr"
        ),
        "demographic_parity_difference": metrics.demographic_parity_difference(pred, sens=sens),
        "equalized_odds_difference": metrics.equalized_odds_difference(pred, y, sens=sens),
        "rank_gap": metrics.rank_gap(chance, sens=sens),
        "num_ungrouped": (sens == -1).sum().item(),
        "collapsed": 0,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_a_model_that_accepts_everyone_is_collapsed_not_fair():
    y, sens = [0, 1, 1, 0, 1, 1], [0, 0, 0, 1, 1, 1]
    scores = metrics.evaluate(torch.arange(1.0, 7), y, sens=sens)
    assert (scores["collapsed"], scores["demographic_parity_difference"]) == (1, 0)
    assert scores["rank_gap"] == pytest.approx(0.5)


def test_finding_a_rare_class_is_not_collapse():
    y = torch.arange(1000) < 10
    assert not metrics.is_collapsed(y, y)
    assert metrics.is_collapsed(torch.arange(1000) < 3, torch.arange(1000) < 300)


def test_undefined_scores_are_nan():
    with pytest.warns(UserWarning, match="class 1 alone"):
        assert math.isnan(metrics.roc_auc([0.1, 0.2], [1, 1]))
    with pytest.warns(UserWarning, match="is NaN"):
        scores = metrics.evaluate(torch.randn(3), [0, 1, -1], sens=[0, 0, 1])
    assert math.isnan(scores["rank_gap"])
    assert math.isnan(scores["demographic_parity_difference"])


@pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:F-score is ill-defined")
@pytest.mark.parametrize("seed", range(8))
def test_scores_with_ties_and_absent_classes_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, pred = rng.choice([0, 2, 3, 2**40], 30), rng.choice([0, 1, 3], 30)
    assert metrics.accuracy(pred, y) == pytest.approx(reference.accuracy_score(y, pred))
    recall = reference.balanced_accuracy_score(y, pred)
    assert metrics.balanced_accuracy(pred, y) == pytest.approx(recall)
    assert metrics.f1(pred, y) == pytest.approx(reference.f1_score(y, pred, average="macro"))
    for label in range(5):
        expected = reference.f1_score(y == label, pred == label)
        assert metrics.f1(pred, y, positive=label) == pytest.approx(expected)

    score, y = torch.tensor(rng.integers(5, size=40)), torch.tensor(rng.integers(-1, 2, size=40))
    known = y[y >= 0], score[y >= 0]
    assert metrics.roc_auc(score, y) == pytest.approx(reference.roc_auc_score(*known))
    assert average_precision(score, y) == pytest.approx(reference.average_precision_score(*known))
