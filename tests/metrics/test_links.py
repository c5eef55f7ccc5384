import math

import pytest
import torch
from fairlearn.metrics import demographic_parity_difference
from torch_geometric.metrics import LinkPredRecall

from pyg_fairhet import metrics


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_link_parity_matches_fairlearn():
    pairs, sens, score = torch.randint(30, (2, 300)), torch.randint(-1, 3, (30,)), torch.randn(300)
    known, same = (sens[pairs] >= 0).all(0), torch.eq(*sens[pairs])
    pred = (score + same > 0.2)[known].long()
    expected = demographic_parity_difference(pred, pred, sensitive_features=same[known].numpy())
    found = metrics.link_parity_difference(score + same, pairs, sens=sens, threshold=0.2)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("items", [None, 25])
def test_top_k_in_blocks_matches_the_dense_matrix(items, monkeypatch):
    monkeypatch.setattr(metrics.links, "CHUNK_SIZE", 300)
    z, targets = torch.randn(40, 4), None if items is None else torch.randn(items, 4)
    known = torch.stack([torch.randint(30, (100,)), torch.randint(25, (100,))])
    dense = (z @ z.T).fill_diagonal_(-math.inf) if items is None else z @ targets.T
    dense[known[0], known[1]] = -math.inf
    lists = metrics.top_k_links(z, 5, targets=targets, exclude=known)
    assert torch.equal(lists, dense.topk(5).indices)
    recall = LinkPredRecall(5)
    recall.update(lists, torch.stack([torch.arange(40), dense.argmax(1)]))
    assert recall.compute() == 1


def test_a_node_with_too_few_candidates_gets_no_known_link():
    lists = metrics.top_k_links(torch.ones(3, 2), 2, exclude=torch.tensor([[0], [1]]))
    assert lists[0].tolist() == [2, -1]


def test_exposure_matches_a_count_by_hand():
    lists, sens = torch.randint(-1, 12, (20, 4)), [*"aaaaaabbbc", None, None]
    totals = dict.fromkeys("abc", 0.0)
    for row in lists.tolist():
        for place, item in enumerate(row, 1):
            if item >= 0 and sens[item] is not None:
                totals[sens[item]] += 1 / math.log2(1 + place)
    expected = {key: totals[key] / sum(totals.values()) / (sens.count(key) / 10) for key in totals}
    assert metrics.exposure(lists, sens=sens) == pytest.approx(expected)
    gap = max(expected.values()) - min(expected.values())
    assert metrics.exposure_difference(lists, sens=sens) == pytest.approx(gap)
    with pytest.raises(ValueError, match="candidates 0 to 9"):
        metrics.exposure(lists, sens=sens[:10])
