import pytest
import torch
from scipy.stats import norm
from torch_geometric.data import Data

from pyg_fairhet import EDITS, datasets


def test_leakage_is_near_the_best_auc_that_the_features_allow():
    sens = torch.arange(6000) % 2
    data = Data(x=torch.stack([sens, sens + torch.randn(6000), torch.randn(6000)], 1), sens=sens)
    leakage = EDITS(structure=False).fit(data).leakage
    assert leakage.features_before == pytest.approx(norm.cdf(0.5**0.5), abs=0.03)
    assert leakage.features_after < 0.5 + 3 * leakage.noise < 0.54
    assert EDITS(structure=False, protect=[0]).fit(data).leakage.features_after == 1


def test_leakage_sees_what_only_the_edges_tell():
    sens = torch.arange(1500) % 3
    ends = torch.multinomial(1.0 + sens, 12000, replacement=True).view(2, -1)
    data = Data(x=torch.rand(1500, 2), edge_index=torch.cat([ends, ends.flip(0)], 1), sens=sens)
    edits = EDITS(budget=0.3)
    leakage, again = edits.fit(data).leakage, edits.fit(edits(data)).leakage
    assert leakage.features_before < 0.56
    assert leakage.neighbors_before > 0.7
    assert leakage.neighbors_after < leakage.neighbors_before - 0.03
    assert leakage.neighbors_after == pytest.approx(again.neighbors_before, abs=0.02)


def test_change_counts_what_the_transform_did():
    data = datasets.three_groups(600)
    result, out = EDITS().fit(data), EDITS()(data)
    changed, differs = result.changed, out.x != data.x
    assert changed.share_by_column == pytest.approx(differs.float().mean(0).tolist())
    distance = (out.x - data.x).abs().mean(0) / data.x.std(0, correction=0)
    assert changed.distance_by_column == pytest.approx(distance.tolist(), rel=1e-4)
    assert changed.nodes == pytest.approx(differs[:, :10].any(1).float().mean())
    old, new = (set(map(frozenset, graph.edge_index.T.tolist())) for graph in (data, out))
    assert changed.edges == len(old ^ new) / len(old)


def test_nothing_is_claimed_of_tiny_groups_or_unasked():
    assert EDITS().fit(datasets.biased_attributes(30)).leakage is None
    result = EDITS().fit(datasets.biased_attributes(200), measure=False)
    assert result.leakage is result.changed is None


def test_many_groups_do_not_hide_a_pair_that_is_told_apart():
    sens = torch.cat([torch.arange(4000) % 2, torch.arange(2000) % 4 + 2])
    x = torch.randn(6000, 1) + torch.tensor([-0.4, 0.4, 0, 0, 0, 0])[sens, None]
    leakage = EDITS(structure=False).fit(Data(x=x, sens=sens)).leakage
    assert leakage.features_before == pytest.approx(norm.cdf(0.8 / 2**0.5), abs=0.05)
    assert leakage.features_after < 0.5 + 3 * leakage.noise
