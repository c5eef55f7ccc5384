import numpy as np
import pytest
import torch
from scipy import stats

from pyg_fairhet.core.groups import to_groups
from pyg_fairhet.edits.features.significance import discoveries, p_values


def test_a_flag_gets_the_g_test():
    sens = torch.arange(3000) % 3
    x = (torch.rand(3000, 4) < torch.tensor([0.05, 0.1, 0.9, 0.95]) + 0.01 * sens[:, None]).float()
    for p, column in zip(p_values(x, to_groups(sens, 3000)), x.T, strict=True):
        counts = stats.contingency.crosstab(sens, column).count
        expected = stats.chi2_contingency(counts, lambda_="log-likelihood").pvalue
        assert p == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("sizes", [(500, 500), (990, 10), (700, 200, 80, 15, 5)])
def test_chance_is_seldom_taken_for_bias(sizes):
    sens = torch.repeat_interleave(torch.tensor(sizes))
    for x in (torch.randn(1000, 2000), torch.poisson(torch.rand(2000).square().expand(1000, -1))):
        assert (p_values(x, to_groups(sens, 1000)) < 0.01).double().mean() < 0.02


def test_discoveries_are_those_of_scipy_once_one_is_certain():
    p = torch.rand(200).double() ** 2 + 1e-3
    assert not discoveries(p).any()
    p[0] = 1e-9
    assert np.array_equal(discoveries(p), stats.false_discovery_control(p) <= 0.05)
