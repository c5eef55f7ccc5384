import pytest
import torch
from scipy.stats import energy_distance

from pyg_fairhet.core.groups import to_groups
from pyg_fairhet.edits.critic import Critic, squash


def critic_of(sens):
    return Critic(to_groups(sens, len(sens)), torch.Generator().manual_seed(0))


def exact_loss(values, sens, bins):
    squashed = squash((values - bins.centre) * bins.scale)
    return [energy_distance(c[sens == 0], c[sens == 1]) ** 2 / 2 for c in squashed.T]


@pytest.fixture
def case():
    sens = torch.arange(3000) % 3 - 1  # A third of the nodes are in no group.
    values = torch.randn(3000, 2).double()
    values[sens == 1, 0] += 0.8
    values[sens == 1, 1] *= 3  # Equal means, which a linear critic would miss.
    critic = critic_of(sens)
    return values, sens, critic, critic.histogram(values, critic.robust_bins(values))


def test_losses_match_scipy(case):
    values, sens, critic, histogram = case
    expected = exact_loss(values, sens, histogram.bins)
    assert critic.losses(histogram.counts).tolist() == pytest.approx(expected, rel=0.02)


def test_gradient_predicts_the_exact_loss(case):
    values, sens, critic, histogram = case
    gradient = critic.gradient(histogram, critic.slopes(histogram.counts), torch.ones(2).double())
    before, after = (exact_loss(v, sens, histogram.bins) for v in (values, values - 5 * gradient))
    assert sum(after) - sum(before) == pytest.approx(-5 * float(gradient.square().sum()), rel=0.05)


def test_chance_is_the_mean_loss_of_random_groups():
    critic = critic_of(torch.arange(2000) % 3)
    counts = critic.histogram(torch.randn(2000, 400)).counts
    assert float((critic.losses(counts) / critic.chance(counts)).mean()) == pytest.approx(
        1, abs=0.1
    )


def test_hubs_do_not_hide_how_the_other_nodes_differ():
    sens = torch.arange(2000) % 2
    degree = (torch.randint(10, (2000, 1)) + 3 * sens[:, None]).float()
    degree[:2] = 2000
    critic = critic_of(sens)
    counts = critic.histogram(degree, critic.robust_bins(degree)).counts
    assert critic.losses(counts) > 20 * critic.chance(counts)
