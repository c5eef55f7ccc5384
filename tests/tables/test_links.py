import io

import numpy as np
import pandas as pd
import pytest

from pyg_fairhet.datasets import read_table

PEOPLE = pd.DataFrame({"customer_id": np.arange(1, 61), "sex": ["f", "m"] * 30, "pay": 1.5})


def read(edges, **options):
    edges = io.StringIO(edges) if isinstance(edges, str) else edges
    return read_table(PEOPLE, edges, id="customer_id", sens="sex", **options)


def weights(data):
    return dict(zip(map(tuple, data.edge_index.T.tolist()), data.edge_weight.tolist(), strict=True))


def test_weights_add_up_unless_links_are_listed_both_ways():
    text = "a,b,Weight\n1,2,3\n2,1,4\n1,2,1\n2,3,0\n3,3,1\n3,1,1\n"
    assert weights(read(text).data) == {(0, 1): 8, (1, 0): 8, (0, 2): 1, (2, 0): 1}
    assert weights(read(text, directed=True).data) == {(0, 1): 4, (1, 0): 4, (2, 0): 1}
    assert weights(read("a,b,weight\n1,2,3\n2,1,3\n").data) == {(0, 1): 3, (1, 0): 3}
    assert weights(read("sum;a;b\n1.200,5 €;1;2\n", edge_weight="sum").data)[0, 1] == 1200.5
    assert "edge_weight" not in read(text, edge_weight=False).data
    for bad in ("-1", ""):
        with pytest.raises(ValueError, match="row 2, column 'weight': a weight must be"):
            read(f"a,b,weight\n1,2,{bad}\n")


@pytest.mark.parametrize(
    ("names", "count"), [(("customer_id", "merchant_id"), 60), (("source", "target"), 7)]
)
def test_two_numbered_kinds_are_not_confused(names, count):
    links = pd.DataFrame(np.c_[np.arange(120) % 60, np.arange(120) * 11 % count] + 1, columns=names)
    with pytest.raises(ValueError, match=r"two kinds of thing.* --bipartite"):
        read(links)
    assert read(links, bipartite=False).data.num_nodes == 60
    data = read(links, bipartite=True).data
    assert (data["row"].num_nodes, data["item"].num_nodes) == (60, count)
    found = data["row", "to", "item"].edge_index
    assert set(map(tuple, found.T.tolist())) == set(map(tuple, (links - 1).to_numpy().tolist()))
    assert data["item", "rev_to", "row"].edge_index.equal(found.flip(0))


@pytest.mark.parametrize(
    "header", ["customer_id,friend_id", "user1,user2", "from_user,to_user", "who,whom", "u,v"]
)
def test_one_kind_is_not_asked_about(header):
    assert read(f"{header}\n1,2\n").data.num_edges == 2


def test_rows_that_share_an_item():
    text = "shop,buyer\nAldi,1\nCoop,2\nAldi,3\nLidl,4\nCoop,5\n"
    with pytest.raises(ValueError, match="pass --bipartite"):
        read(text)
    table = read(text, bipartite=True)
    assert table.links.items.to_pylist() == ["Aldi", "Coop", "Lidl"]
    assert table.graph.edge_index.tolist() == [[0, 1, 2, 4], [2, 4, 0, 1]]


def test_similar_rows_have_few_links_in_any_order_of_columns():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(2, size=(1500, 3))).assign(sex=rng.integers(2, size=1500))
    frame["gain"] = (rng.random(1500) < 0.05) * rng.integers(90_000, size=1500)
    data = read_table(frame, sens="sex").data
    degree = data.edge_index[0].bincount()
    assert degree.max() <= 30
    assert 6 <= degree.float().mean() <= 12
    assert read_table(frame.iloc[:, ::-1], sens="sex").data.edge_index.equal(data.edge_index)


def test_a_wide_table_needs_no_square_matrix():
    answers = np.random.default_rng(0).choice(list("abcdefghij"), (20, 300))
    frame = pd.DataFrame(answers.repeat(5, 0)).assign(sex=["f", "m"] * 50)
    pairs = read_table(frame, sens="sex").data.edge_index // 5
    assert (pairs[0] == pairs[1]).sum() == 20 * 5 * 4
