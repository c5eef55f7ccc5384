import torch
from torch_geometric.data import Data
from torch_geometric.utils import degree, to_undirected

from pyg_fairhet import EDITS, metrics
from pyg_fairhet.core import cache


def graph(pull):
    """Group 1 has more edges by the share ``pull``, and 80% of the groups are hidden."""
    sens, hidden = torch.arange(3000) % 2, torch.rand(3000) < 0.8
    ends = torch.multinomial(1.0 + pull * sens, 40000, replacement=True).view(2, -1)
    data = Data(torch.randn(3000, 3), to_undirected(ends), sens=sens.masked_fill(hidden, -1))
    return data, sens, hidden


def test_edges_are_mended_for_nodes_with_no_group_too():
    data, sens, hidden = graph(0.6)
    out = EDITS()(data)
    degrees = torch.stack([degree(each.edge_index[0], 3000) for each in (data, out)])
    before, after = degrees[:, hidden & (sens == 1)].mean(1) - degrees[
        :, hidden & (sens == 0)
    ].mean(1)
    assert abs(after) < 0.9 * before  # The degree is the only clue here, and a weak one.
    assert torch.equal(out.sens, data.sens)
    assert EDITS().fit(data, measure=False).num_ungrouped == hidden.sum()


def test_an_estimate_does_not_make_up_bias_in_a_fair_graph():
    data = graph(0)[0]
    out = EDITS()(data)
    assert torch.equal(out.x, data.x)
    assert torch.equal(out.edge_index, data.edge_index)


def test_neighbours_sharpen_the_estimate_also_from_a_cache_dir(tmp_path):
    data, sens, hidden = graph(0)
    data.x += 0.5 * sens[:, None]
    data.edge_index = data.edge_index[:, torch.eq(*sens[data.edge_index])]
    edits = EDITS(structure=False, cache_dir=tmp_path)
    out, alone = edits(data).x, edits.fit(data, measure=False)(data).x
    assert torch.equal(out[~hidden], alone[~hidden])
    assert metrics.rank_gap(out.sum(1), sens=sens) < 0.03
    assert (out - data.x).abs().mean() < (alone - data.x).abs().mean()
    cache.clear()
    assert torch.equal(edits(data).x, out)
