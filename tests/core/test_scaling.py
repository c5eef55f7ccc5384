import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_fairhet.core.scaling import column_range


@given(st.integers(1, 200), st.integers(1, 5))
def test_column_range(rows, columns):
    for x in (torch.randn(rows, columns), torch.randn(columns, rows).T):
        assert torch.equal(torch.stack(column_range(x)), torch.stack(x.aminmax(dim=0)))
