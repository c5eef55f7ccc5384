import math

import pytest
import torch
from torch_geometric.utils import to_dense_adj

from pyg_fairhet import EDITS, datasets, metrics
from tests.edits.dense_paper import dense_paper

SETTINGS = dict(alpha=0.4, mu1=0.2, mu2=0.01, mu3=0.01, mu4=0.02, c=0.3, r=0.4, z=2)  # noqa: C408


@pytest.mark.parametrize(
    ("make", "hops", "epochs"),
    [
        (datasets.biased_structure, 2, 410),  # Past the drop in the learning rate.
        (datasets.biased_attributes, 1, 40),
        (datasets.three_groups, 3, 60),
    ],
)
def test_with_all_pairs_it_equals_the_dense_algorithm(make, hops, epochs):
    data = make(30)
    data.x = data.x.double()
    settings = SETTINGS | {"hops": hops, "epochs": epochs}
    theta, _, linked, history = dense_paper(data.x, data.edge_index, data.sens, **settings)
    edits = EDITS(variant="paper", candidates=math.inf, **settings)
    result, out = edits.fit(data), edits(data)
    assert result.history == pytest.approx(history, rel=1e-6, abs=1e-9)
    torch.testing.assert_close(result.weights, theta, atol=1e-6, rtol=0)
    torch.testing.assert_close(out.x, data.x * theta, atol=1e-5, rtol=0)
    assert torch.equal(to_dense_adj(out.edge_index, max_num_nodes=30)[0] == 1, linked)
    assert result.added.numel() + result.removed.numel() > 0


def test_additions_come_from_the_working_set():
    data = datasets.biased_structure(300)
    linked = data.num_edges // 2
    for share in (0, 0.1):
        added = EDITS(variant="paper", epochs=30, r=0.0, candidates=share).fit(data).added.size(1)
        assert 0.5 * int(share * linked) <= added <= share * linked


def test_either_module_can_be_off_and_columns_protected():
    data = datasets.biased_attributes(200)
    features = EDITS(variant="paper", epochs=50, structure=False, protect=[0]).fit(data)
    assert features.masked == (1,)
    assert features.weights[0] == 1
    assert features.added.numel() == features.removed.numel() == 0
    edges = EDITS(variant="paper", epochs=50, attribute=None).fit(data)
    assert (edges.weights == 1).all()
    assert edges.added.numel() > 0


def test_a_column_of_zeros_does_not_use_up_a_mask():
    data = datasets.biased_attributes(200)
    data.x[:, 5] = 0
    assert EDITS(variant="paper", z=2, epochs=200).fit(data).masked == (0, 1)


def test_too_large_a_working_set_is_refused():
    with pytest.raises(ValueError, match=r"'candidates' asks for .* the limit"):
        EDITS(variant="paper", candidates=math.inf)(datasets.biased_attributes(20_000))


def test_german_reaches_table_1(real_root):
    out = datasets.German(real_root("fair"), EDITS(variant="paper", z=4))[0]
    assert metrics.attribute_bias(out.x, out.sens) == pytest.approx(2.38e-3, rel=0.01)
    assert metrics.structural_bias(out.x, out.edge_index, out.sens, betas=(1.9,)) < 1.1 * 3.54e-3
