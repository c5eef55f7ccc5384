import io

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_fairhet.datasets import read_table
from tests.tables.samples import FOUR, read


@pytest.mark.parametrize("name", [None, "person"])
def test_an_index_is_never_taken_for_positions(name):
    nodes = pd.read_csv(io.StringIO(FOUR)).iloc[[2, 0, 3, 1]].rename_axis(name)
    links = pd.DataFrame({"a": [0], "b": [1]})
    with pytest.raises(ValueError, match="index is not 0, 1, 2"):
        read_table(nodes, links, sens="sex")
    table = read_table(nodes.rename_axis("id"), links, id="id", sens="sex")
    assert table.data.edge_index.tolist() == [[1, 3], [3, 1]]


def test_an_empty_row_of_a_frame_shifts_no_link():
    nodes = pd.read_csv(io.StringIO(FOUR.replace("m,6", ",")))
    with pytest.raises(ValueError, match="Without its empty rows"):
        read_table(nodes, pd.DataFrame({"a": [0], "b": [2]}), sens="sex")


@given(
    st.lists(st.integers(-(2**63), 2**64 - 1), min_size=2, max_size=8, unique=True)
    | st.lists(st.integers(2**62, 2**62 + 9), min_size=2, unique=True)
    | st.just(["007", "7", "7.0", "NA", "=1"])
    | st.lists(st.text("aAé0", max_size=9).map("c{}".format), min_size=2, unique=True),
    st.data(),
)
def test_ids_are_exact(ids, draw):
    row = st.integers(0, len(ids) - 1)
    pairs = draw.draw(st.lists(st.tuples(row, row)).filter(lambda p: any(a != b for a, b in p)))
    nodes = "id,sex,v\n" + "".join(f"{name},{i % 2},1\n" for i, name in enumerate(ids))
    edges = "".join(f"{ids[a]},{ids[b]}\n" for a, b in pairs)
    expected = to_undirected(remove_self_loops(torch.tensor(pairs).T)[0], num_nodes=len(ids))
    assert torch.equal(read(nodes, edges, label=None).data.edge_index, expected)
