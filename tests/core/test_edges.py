import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_fairhet.core.edges import both_ways, contains, edge_keys, pair_keys, pair_nodes


@given(nodes=st.sampled_from([1, 9, 2**30]), count=st.integers(0, 50), seed=st.integers(0, 99))
def test_equals_pygs_undirected_graph(nodes, count, seed):
    pairs = torch.randint(nodes, (2, count), generator=torch.Generator().manual_seed(seed))
    assert torch.equal(both_ways(pairs.numpy()), to_undirected(remove_self_loops(pairs)[0]))


@given(nodes=st.sampled_from([1, 9, 2**31 - 1]), count=st.integers(0, 50), seed=st.integers(0, 99))
def test_keys_stand_for_their_pairs(nodes, count, seed):
    pairs = torch.randint(nodes, (2, count), generator=torch.Generator().manual_seed(seed))
    assert torch.equal(pair_nodes(edge_keys(*pairs.int(), nodes), nodes), pairs)
    keys = pair_keys(*pairs.int(), nodes)
    assert torch.equal(pair_nodes(keys, nodes), pairs.sort(0).values)
    assert torch.equal(contains(keys[:9].sort().values, keys), torch.isin(keys, keys[:9]))
