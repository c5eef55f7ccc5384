import numpy as np
import pytest
import torch
from scipy.stats import norm, rankdata

from pyg_fairhet.nn import ColumnEncoder


def columns():
    rare = (torch.rand(2000) < 0.03) * torch.rand(2000) * 1e6
    flag, year = torch.randint(2, (2, 2000))
    return torch.stack(
        [rare, flag, torch.zeros(2000), (3 * torch.randn(2000)).exp(), year + 2020], 1
    )


def test_ranks_are_scipys_and_zeros_stay():
    x = columns()
    out = ColumnEncoder(steps=0).fit(x)(x)
    assert torch.equal(out[:, :3] == 0, x[:, :3] == 0)
    assert out.abs().max() < 4
    np.testing.assert_allclose(norm.cdf(out[:, 3:]), rankdata(x[:, 3:], axis=0) / 2000, atol=0.004)


def test_a_row_is_encoded_alone_and_after_loading():
    x = columns()
    encoder, loaded = ColumnEncoder().fit(x), ColumnEncoder()
    loaded.load_state_dict(encoder.state_dict())
    assert encoder(x).shape == (2000, encoder.out_channels) == (2000, 21)
    torch.testing.assert_close(loaded(x[7:8]), encoder(x)[7:8])


def test_bad_input():
    with pytest.raises(ValueError, match="not fitted"):
        ColumnEncoder()(columns())
    with pytest.raises(ValueError, match="must have 5 columns, got 4"):
        ColumnEncoder().fit(columns())(columns()[:, 1:])
