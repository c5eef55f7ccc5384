import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from pyg_fairhet.core import similarity


def pairs(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


@pytest.mark.parametrize("unit", [1, 1e30])
def test_approximate_search_nearly_gives_the_exact_graph(unit, monkeypatch):
    x = (torch.randn(800, 16, generator=torch.Generator().manual_seed(0)).double() + 1e6) * unit
    exact = pairs(similarity.similarity_edges(x, 0.85))
    monkeypatch.setattr(similarity, "MAX_COMPARISONS", 10)
    monkeypatch.setattr(similarity.KDTree, "query_ball_point", lambda *_, **__: np.array([2]))
    found, again = (similarity.similarity_edges(x, 0.85) for _ in range(2))
    assert torch.equal(found, again)
    assert len(pairs(found) & exact) > 0.99 * len(pairs(found) | exact)


def test_nearest_rows_are_linked_and_no_row_becomes_a_hub():
    points = np.random.default_rng(0).normal(size=(200, 40))
    points[0] = 0  # Nearest to most.
    nearest = cdist(points, points).argsort(1)[:, 1:4]
    expected = {(i, j) for i, row in enumerate(nearest.tolist()) for j in row}
    expected |= {(j, i) for i, j in expected}
    assert pairs(similarity.nearest_edges(points, 3, 200)) == expected
    bounded = similarity.nearest_edges(points, 3, 10)
    assert pairs(bounded) < expected
    assert bounded[0].bincount().max() <= 13
