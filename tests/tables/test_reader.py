import gzip
import io

import numpy as np
import pandas as pd
import pytest

from pyg_fairhet.datasets import read_table
from tests.tables.samples import EDGES, FOUR, NO_ROLES, NODES, ROLES, assert_same, read


def test_a_clean_table():
    table = read()
    assert table.feature_names == ["income", "city=Bern", "city=Genève", "city=Zürich"]
    assert table.data.x.tolist() == [
        [1200.5, 0, 0, 1],
        [900.25, 1, 0, 0],
        [900.25, 0, 0, 1],
        [3100, 0, 1, 0],
        [15, 1, 0, 0],
    ]
    assert (table.group_names, table.data.sens.tolist()) == (["Female", "Male"], [0, 1, 0, 1, 1])
    assert (table.class_names, table.data.y.tolist()) == (["no", "yes"], [1, 0, -1, 1, 0])
    assert table.data.edge_index.tolist() == [[0, 1, 1, 2, 3, 4], [1, 0, 2, 1, 4, 3]]
    assert table.missing == {"income": 1}
    assert table.columns_of("CITY") == [1, 2, 3]


@pytest.mark.parametrize(
    ("nodes", "edges", "options", "message"),
    [
        (NODES, EDGES + "\ncy,Bobb\n", {}, "row 6, column 'target': 'Bobb' .* Did you mean 'bob'"),
        (NODES, EDGES + "cy,\n", {}, "row 5, column 'target': the id is empty"),
        (NODES, "cy,bobb\n", {}, "row 1, .* Did you mean 'bob'"),
        (NODES, "a,b,c\ncy,di,ed\n", {}, "--source and --target"),
        (NODES, "id,shop,day\ncy,7,Mon\n", {}, "one column only, so it may need --bipartite"),
        (NODES, "source,target\n", {}, "a header alone"),
        (NODES, "who,whom,since\n", {}, "a header alone"),
        (NODES, NODES, {}, "looks like a table of nodes"),
        (NODES, "cy,cy\ned,ed\n", {}, "the same node twice"),
        (FOUR, "0,1,0,1\n1,0,0,0\n0,0,0,1\n1,0,1,0\n", NO_ROLES, "an adjacency matrix"),
        (FOUR, "0 1 2 3 0\n1 2 3 0 2\n", NO_ROLES, "across the columns"),
        (",sex,v\n1,f,5\n0,m,6\n", "0,1\n", NO_ROLES, "'column 1' looks like ids"),
        (NODES.replace(",no", ",-"), EDGES, {}, "needs two classes.* --missing ''"),
        (NODES.replace("Female", "?"), EDGES, {}, "got 1: .* --missing ''"),
        (NODES, "source\ncy\n", {}, "needs two columns"),
        (NODES, "0,1\n", {"id": None}, "looks like ids. Pass --id 'id'"),
        (NODES + " \nbob,Male,1,Bern,no\n", EDGES, {}, "row 8, .* 'bob' repeats row 3"),
        (NODES + ",Male,1,Bern,no\n", EDGES, {}, "row 7, column 'id': the id is empty"),
        (NODES + "fay,Male,1\n", EDGES, {}, "row 7: expected 5 cells .* got 3"),
        (NODES + "Total,,5215.75,,\n", EDGES, {}, "row 7, .* totals"),
        (NODES.replace("Bern,no", 'Bern,"no', 1), EDGES, {}, "row 3: a quotation mark"),
        (NODES.replace(",paid", ""), EDGES, {"label": None}, "more cells than the header"),
        (NODES.replace("3100", "about 3"), EDGES, {}, "row 5, column 'income': 'about 3'"),
        (NODES.replace("3100", "inf"), EDGES, {}, "row 5, .* infinite"),
        (NODES.replace("city", "income"), EDGES, {}, "2 columns called 'income'"),
        (NODES.encode("cp1252"), EDGES, {}, "line 2: .* --encoding cp1252"),
        (b"PK\x03\x04", EDGES, {}, "workbook"),
        (b"PAR1 cut short", EDGES, {}, "cannot be read"),
        ("", EDGES, {}, "is empty"),
        (NODES.split()[0], EDGES, {}, "has no rows"),
        (NODES, EDGES, {"sens": "sx"}, r"no column 'sx' for --sens\. Did you mean 'sex'"),
        (NODES, EDGES, {"numbers": "city"}, "'city' is in --numbers, but holds text"),
        ("sex,v\n0,5\n1,6\n", "0.0 1.0\n1.0 x\n", NO_ROLES, "row 2, .* 'x' is not a row number"),
        ("sex,v\n0,5\n1,6\n", "0e0 1e0\n1e0 0.5\n", NO_ROLES, "row 2, .* '0.5' is not a row"),
        (NODES, EDGES, {"label": "sex"}, "different"),
        (NODES, EDGES, {"positive": "yess"}, "Did you mean 'yes'"),
        (NODES, EDGES, {"bins": [1]}, "--bins needs"),
        (NODES, EDGES, {"sens": "income", "bins": [3]}, "above 15 and at most 3100"),
        (NODES, EDGES, {"ignore": ["income", "city"]}, "no column that can serve"),
        (NODES.replace("Female", "male"), EDGES, {}, "at least 2 groups"),
    ],
)
def test_faults_are_named(nodes, edges, options, message):
    with pytest.raises(ValueError, match=message):
        read(nodes, edges, **options)


def test_other_containers(tmp_path):
    frames = [pd.read_csv(io.StringIO(text)) for text in (NODES, EDGES)]
    frames[0]["city"] = frames[0]["city"].astype("category")
    before = frames[0].copy()
    assert_same(read_table(*frames, **ROLES), read())
    assert_same(read_table(frames[0].set_index("id"), frames[1], **ROLES), read())
    assert frames[0].equals(before)
    frames[0].to_parquet(nodes := tmp_path / "nodes [1].parquet")
    (edges := tmp_path / "edges.csv.gz").write_bytes(gzip.compress(EDGES.encode()))
    assert_same(read_table(nodes, edges, **ROLES), read())


def test_a_small_file_cannot_unpack_to_gigabytes(tmp_path):
    (path := tmp_path / "nodes.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**20) * 1024)
    with pytest.raises(ValueError, match="over the limit of 268,435,456 bytes"):
        read_table(path, sens="sex")
    path.write_bytes(gzip.compress(NODES.encode())[:-20])
    with pytest.raises(ValueError, match="cannot be read"):
        read_table(path, sens="sex")


@pytest.mark.parametrize(
    "edges",
    [
        "0 2\n1.000000e+00 2.000000e+00\n",
        "a,b\n0,2\n1,2\n",
        "0 2 1 1999\n1 2 1 2001\n",
        "0.5,0,2\n1.5,1,2\n",
        "kind,a,b\nx,0,2\ny,1,2\n",
        "n,From,To\n0,0,2\n1,1,2\n2,2,1\n0,1,1\n",
    ],
)
def test_forms_of_edge_table(edges):
    table = read("sex,v\n0,5\n1,6\n0,5\n", edges, id=None, label=None)
    assert table.data.edge_index.tolist() == [[0, 1, 2, 2], [2, 2, 0, 1]]


def test_similar_rows_are_linked():
    x = np.random.default_rng(0).normal(size=(300, 3)) + 20 * (np.arange(300) % 2)[:, None]
    frame = pd.DataFrame(x * [1, 1e6, 1e-3]).assign(sex=np.arange(300) % 3)
    data = read_table(frame, sens="sex").data
    assert (data.edge_index.diff(dim=0) % 2 == 0).all()
    assert not data.has_isolated_nodes()
