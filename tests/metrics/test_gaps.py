import numpy as np
import pytest
import torch
from scipy.stats import binom, norm, rankdata, ttest_1samp

from pyg_fairhet import metrics
from pyg_fairhet.core.scaling import to_percentiles
from pyg_fairhet.metrics import Estimate
from pyg_fairhet.metrics.utility import estimate_auc

TRIALS = 150


def simulate(sizes, shifts):
    """The gaps of many samples, whose scores are normal with a shift for each group."""
    rng, sens = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    y = np.arange(len(sens)) % 2
    for _ in range(TRIALS):
        score = rng.normal(np.take(shifts, sens) + y)
        yield metrics.gap_intervals(score, y, sens=sens, threshold=0.5)


def coverage(found, name, truth):
    return np.mean([gaps[name].low <= truth <= gaps[name].high for gaps in found])


@pytest.mark.parametrize("sizes", [[10, 500], [200, 200], [40] * 8, [6, 20, 300] * 4])
def test_a_fair_model_is_not_found_unfair(sizes):
    found = list(simulate(sizes, [0] * len(sizes)))
    assert len(found[0]) == 7
    for name in found[0]:
        assert coverage(found, name, 1 if name.endswith("ratio") else 0) >= 0.95, name


@pytest.mark.parametrize(
    ("sizes", "shifts"), [([12, 300], [1, 0]), ([150] * 8, [0, 0, 0, 0, 1, 1, 1, 1])]
)
def test_intervals_cover_a_true_gap(sizes, shifts):
    found = list(simulate(sizes, shifts))
    rates = norm.sf(0.5 - np.add.outer([0, 1], [0, 1]))  # By shift and label.
    accepted = rates.mean(1)
    sens = np.repeat(np.repeat(range(len(sizes)), sizes), 200)
    score = np.random.default_rng(1).normal(np.take(shifts, sens) + np.arange(len(sens)) % 2)
    truths = {
        "demographic_parity_difference": accepted[1] - accepted[0],
        "demographic_parity_ratio": accepted[0] / accepted[1],
        "equal_opportunity_difference": rates[1, 1] - rates[0, 1],
        "equalized_odds_difference": (rates[1] - rates[0]).max(),
        "equalized_odds_ratio": (rates[0] / rates[1]).min(),
        "rank_gap": metrics.rank_gap(score, sens=sens),
    }
    for name, truth in truths.items():
        assert coverage(found, name, truth) >= 0.93, name
    if min(sizes) > 100:
        assert coverage(found, "demographic_parity_difference", 0) < 0.1
        assert coverage(found, "demographic_parity_ratio", 1) < 0.1
        assert coverage(found, "rank_gap", 0) < 0.1


def test_large_samples_give_the_textbook_intervals():
    size, sens = 50_000, np.repeat([0, 1], 50_000)
    pred = np.concatenate([np.arange(size) < 0.3 * size, np.arange(size) < 0.6 * size])
    gap, ratio = metrics.gap_intervals(pred, sens=sens).values()
    assert gap.margin == pytest.approx(1.96 * np.sqrt((0.21 + 0.24) / size), rel=0.01)
    error = 0.5 * np.sqrt((0.7 / 0.3 + 0.4 / 0.6) / size)
    assert (ratio.value, ratio.margin) == pytest.approx((0.5, 1.96 * error), rel=0.01)


@pytest.mark.parametrize("size", [1, 5, 10, 40])
def test_a_rates_interval_holds_at_every_size(size):
    found = [Estimate.of_rate(hits / size, size) for hits in range(size + 1)]
    for truth in np.linspace(0.001, 0.999, 50):
        covered = [one.low <= truth <= one.high for one in found]
        assert binom.pmf(range(size + 1), size, truth) @ covered >= 0.95


@pytest.mark.parametrize("shift", [0, 3])
def test_the_interval_of_auc_holds_for_a_rare_class(shift):
    y, truth = (torch.arange(60) < 6).long(), norm.cdf(shift / np.sqrt(2))
    found = [estimate_auc(torch.randn(60) + shift * y, y) for _ in range(100)]
    assert sum(auc.low <= truth <= auc.high for auc in found) >= 93


def test_a_mean_has_students_interval():
    mean = Estimate.of_mean([1.0, 2.0, 4.0])
    assert (mean.low, mean.high) == pytest.approx(ttest_1samp([1, 2, 4], 0).confidence_interval())
    assert np.isnan(Estimate.of_mean([1.0]).margin)


def test_every_score_is_described():
    score, y, sens = torch.randn(80), torch.arange(80) % 2, torch.arange(80) < 40
    gaps = metrics.gap_intervals(score, y, sens=sens, threshold=0)
    scores = metrics.evaluate(score, y, sens=sens)
    numbers = metrics.evaluate_regression(score, y.float(), sens=sens)
    labels = metrics.evaluate_multilabel(torch.randn(80, 2), torch.stack([y, 1 - y], 1).float())
    assert {*scores, *gaps, *numbers, *labels} == set(metrics.METRICS)
    described = {name for name, metric in metrics.METRICS.items() if metric.is_gap}
    assert {*gaps, "mean_difference"} == described
    assert all(gaps[name].value == scores[name] for name in gaps.keys() & scores.keys())


@pytest.mark.parametrize("rows", [1, 2, 50])
def test_percentiles_match_scipy_with_ties_within_and_between_columns(rows):
    x = torch.randint(3, (rows, 4)).double()
    x[:, 1:3], x[0, 3] = 2, torch.inf
    expected = (rankdata(x, axis=0) - 0.5) / rows
    torch.testing.assert_close(to_percentiles(x), torch.from_numpy(expected))
