import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import f1_score

from pyg_fairhet import metrics
from pyg_fairhet.core.splits import random_split

WITH_LABELS = [metrics.accuracy, metrics.balanced_accuracy, metrics.f1, metrics.roc_auc]
WITH_GROUPS = [metrics.equalized_odds_ratio, metrics.gap_intervals, metrics.evaluate]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.integers(2, size=(80, 3)), columns=["pred", "y", "sens"])


def test_one_column_of_probabilities_needs_a_threshold():
    score, y, sens = torch.tensor([0.9, 0.8, 0.1, 0.2]), [1, 0, 1, 0], [0, 0, 1, 1]
    for column in (score, score[:, None]):
        with pytest.raises(ValueError, match="may be probabilities"):
            metrics.evaluate(column, y, sens=sens)
    scores = metrics.evaluate(score, y, sens=sens, threshold=0.5)
    assert scores == metrics.evaluate(score.logit(), y, sens=sens)
    assert scores["demographic_parity_difference"] == 1


@pytest.mark.parametrize("classes", [2, 4])
def test_columns_of_probabilities_score_as_their_logits(classes):
    logits, y = 3 * torch.randn(200, classes).double(), torch.randint(classes, (200,))
    sens = torch.arange(200) % 2
    expected = pytest.approx(metrics.evaluate(logits, y, sens=sens))
    assert metrics.evaluate(logits.softmax(1), y, sens=sens) == expected
    assert metrics.evaluate(logits.log_softmax(1), y, sens=sens) == expected
    with pytest.raises(ValueError, match="one column"):
        metrics.evaluate(logits.softmax(1), y, threshold=0.5)


@pytest.mark.parametrize("y", [[-1, 1, -1, 1], [-1.0, 1.0, np.nan, 1.0], [-1, 0, -1, 0]])
def test_minus_one_is_refused_where_it_leaves_one_class(y):
    pred, edges = [1, 1, 1, 1], torch.tensor([[0, 1], [2, 3]])
    calls = [
        *(lambda f=f: f(pred, y) for f in [*WITH_LABELS, metrics.is_collapsed]),
        *(lambda f=f: f(pred, y, sens=[0, 0, 1, 1]) for f in WITH_GROUPS),
        lambda: metrics.adjusted_homophily(edges, y),
        lambda: random_split(y),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"only -1 and [01],.*y >= 0"):
            call()


def test_one_class_is_scored_where_the_rest_is_clearly_unlabelled():
    assert metrics.accuracy([1, 1, 0], [1, 1, np.nan]) == 1
    with pytest.warns(UserWarning, match="AUC is NaN"):
        assert metrics.evaluate([2, 2, 2], [1, 1, -1], mask=[True, True, False])["accuracy"] == 1


def test_pandas_inputs_are_matched_by_index(frame):
    frame.index = [f"id{row}" for row in range(80)]
    y, sens = frame.y.sample(frac=1, random_state=0), frame.sens[::-1]
    pred, labels, groups = frame.to_numpy().T
    for score in [*WITH_LABELS, metrics.is_collapsed]:
        assert score(frame.pred, y) == score(pred, labels)
    for score in WITH_GROUPS:
        assert score(frame.pred, y, sens=sens) == score(pred, labels, sens=groups)
        assert score(pred, frame.y, sens=frame.sens) == score(pred, labels, sens=groups)
    assert metrics.rank_gap(frame.pred, sens=sens) == metrics.rank_gap(pred, sens=groups)
    shuffled = frame.reset_index(drop=True).sample(frac=1, random_state=0)
    assert metrics.f1(shuffled.pred, shuffled.y) == metrics.f1(pred, labels)


def test_pandas_inputs_that_cannot_be_matched_are_refused(frame):
    pred = frame.pred.to_numpy()
    for other in (frame.y.set_axis(range(1, 81)), frame.y.set_axis([0] * 80), frame.y[1:]):
        with pytest.raises(ValueError, match="different indexes"):
            metrics.accuracy(frame.pred, other)
    with pytest.raises(ValueError, match="different indexes"):
        metrics.equal_opportunity_ratio(pred, frame.y, sens=frame.sens[::-1])
    with pytest.raises(ValueError, match="'y' has a shuffled index"):
        metrics.accuracy(pred, frame.y[::-1])
    with pytest.raises(ValueError, match="'sens' has a shuffled index"):
        metrics.attribute_bias(torch.randn(80, 2), frame.sens[::-1])


def test_a_favourable_class_of_0_equals_swapping_the_classes():
    logits, y, sens = torch.randn(200, 2), torch.randint(2, (200,)), torch.arange(200) % 3
    expected = metrics.evaluate(logits.flip(1), 1 - y, sens=sens)
    assert metrics.evaluate(logits, y, sens=sens, positive=0) == pytest.approx(expected)
    pred = logits.argmax(1)
    assert metrics.f1(pred, y, positive=0) == pytest.approx(f1_score(y, pred, pos_label=0))
    expected = metrics.gap_intervals(1 - pred, 1 - y, sens=sens)
    assert metrics.gap_intervals(pred, y, sens=sens, positive=0) == expected


def test_one_favourable_class_among_many():
    logits, y, sens = torch.randn(200, 3), torch.randint(3, (200,)), torch.arange(200) % 2
    scores, accepted = metrics.evaluate(logits, y, sens=sens, positive=2), logits.argmax(1) == 2
    assert scores["selection_rate"] == accepted.double().mean()
    assert scores["f1"] == pytest.approx(f1_score(y == 2, accepted))
    expected = metrics.rank_gap(logits.softmax(1)[:, 2], sens=sens)
    assert scores["rank_gap"] == pytest.approx(expected)
    with pytest.raises(ValueError, match="'positive' must be a class from 0 to 2"):
        metrics.evaluate(logits, y, positive=3)


def test_large_class_codes_score_as_small_ones():
    pred, y, sens = torch.randint(3, (3, 200))
    for score in (metrics.accuracy, metrics.balanced_accuracy, metrics.f1, metrics.is_collapsed):
        assert score(pred * 10**12, y * 10**12) == score(pred, y)
    expected = metrics.gap_intervals(pred, y, sens=sens)
    assert metrics.gap_intervals(pred * 10**12, y * 10**12, sens=sens) == expected
