from itertools import combinations

import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance

from pyg_fairhet.core.groups import to_groups
from pyg_fairhet.core.wasserstein import wasserstein


@given(sizes=st.lists(st.integers(1, 30), min_size=2, max_size=4), seed=st.integers(0, 999))
def test_matches_scipy(sizes, seed):
    torch.manual_seed(seed)
    sens = torch.repeat_interleave(torch.tensor([3, *sizes])) - 1  # Three nodes are in no group.
    sens = sens[torch.randperm(len(sens))]
    values = torch.randn(len(sens), 3).double()
    values[:, 1] = values[:, 1].round()  # Ties.
    expected = [
        [wasserstein_distance(column[sens == a], column[sens == b]) for column in values.T]
        for a, b in combinations(range(len(sizes)), 2)
    ]
    found = wasserstein(values, to_groups(sens, len(sens)))
    torch.testing.assert_close(found, torch.tensor(expected))


def test_it_is_differentiable():
    values, groups = torch.randn(9, 2).double().requires_grad_(), to_groups(torch.arange(9) % 2, 9)
    assert wasserstein(values, groups).requires_grad
    assert torch.autograd.gradcheck(lambda each: wasserstein(each, groups), values)
