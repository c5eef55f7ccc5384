import io
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

from pyg_fairhet.datasets import read_table

NODES = pd.DataFrame(
    {
        "id": ["007", "bo", "cy", "di"],
        "sex": ["f", "m", "f", "m"],
        "pay": [1.234, 2.5, 3.0, 4.0],
        "town": ["Bern", "NA", "Bern", "Ulm"],
    }
)
EDGES = pd.DataFrame({"source": ["007", "cy"], "target": ["bo", "bo"], "weight": [2.5, 1.0]})


def assert_read(nodes, edges=None, **options):
    table = read_table(nodes, edges, id="id", sens="sex", **options)
    assert table.feature_names == ["pay", "town=Bern", "town=NA", "town=Ulm"]
    assert torch.equal(table.data.x[:, 0], torch.tensor(NODES["pay"].tolist()))
    assert table.data.edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]
    assert table.data.edge_weight.tolist() == [2.5, 2.5, 1, 1]


def network(kind=nx.Graph):
    graph = kind()
    graph.add_nodes_from(NODES.set_index("id").to_dict("index").items())
    graph.add_edges_from([("007", "bo", {"weight": 2.5}), ("cy", "bo")])
    return graph


def test_polars():
    nodes = pl.from_pandas(NODES).with_columns(pl.col("town").cast(pl.Categorical))
    assert_read(nodes, pl.from_pandas(EDGES))
    with pytest.raises(ValueError, match="got LazyFrame"):
        read_table(nodes.lazy(), sens="sex")


def test_workbooks(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "bank.xlsx") as book:
        nodes = NODES.assign(seen=pd.Timestamp("2024-01-31"))
        nodes.to_excel(book, sheet_name="People", index=False, startrow=2, startcol=1)
        book.sheets["People"]["A1"] = "Clients, 2024"
        EDGES.to_excel(book, sheet_name="Links", index=False)
    assert_read(path, path, sheet="People", edge_sheet="Links")
    with pytest.raises(ValueError, match=r"\['People', 'Links'\]. Name one with --sheet"):
        read_table(path, sens="sex")
    with pytest.raises(ValueError, match="Did you mean 'People'"):
        read_table(path, sens="sex", sheet="people")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="cannot be read"):
        read_table(path, sens="sex")


def test_a_small_workbook_cannot_unpack_to_gigabytes(tmp_path, monkeypatch):
    monkeypatch.setattr("pyg_fairhet.tables.sources.MAX_UNPACKED", 1000)
    with zipfile.ZipFile(path := tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet1.xml", " " * 10**6)
    with pytest.raises(ValueError, match="unpacks to over the limit"):
        read_table(path, sens="sex")


@pytest.mark.parametrize("suffix", ["graphml", "gml"])
def test_graph_files(suffix, tmp_path):
    getattr(nx, f"write_{suffix}")(network(), path := tmp_path / f"graph.{suffix}")
    assert_read(path)
    assert_read(NODES, path)
    path.write_text("<graph [")
    with pytest.raises(ValueError, match="cannot be read as a graph"):
        read_table(path, sens="sex")


def test_networkx():
    assert_read(network())
    assert_read(network(nx.MultiDiGraph), directed=False)
    assert read_table(network(nx.DiGraph), sens="sex").data.edge_index.tolist() == [[0, 2], [1, 1]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'[{"sex": 1}]', r"is a \.json file"),
        ("a.sav", b"$FL2\xff", r"is a \.sav file"),
        ("a.xyz", b"\x89XY\xff\0\1", r"is a binary \.xyz file"),
    ],
)
def test_other_formats_are_refused_by_name(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message) as error:
        read_table(tmp_path / name, sens="sex")
    assert "encoding" not in str(error.value)


def test_declared_categories_of_numbers(tmp_path):
    frame = NODES[["sex"]].assign(job=[110, 420, 730, 110], y=[10, 2, 2, 10]).astype("category")
    frame.to_parquet(path := tmp_path / "nodes.parquet")
    for nodes in (frame, path):
        table = read_table(nodes, False, sens="sex", label="y")
        assert table.feature_names == ["job=110", "job=420", "job=730"]
        assert table.class_names == ["2", "10"]
    assert read_table(frame, False, sens="sex", numbers="job").feature_names == ["job", "y=10"]


def test_a_column_given_twice_is_read_once():
    text = pd.concat([NODES, NODES[["pay", "sex"]]], axis=1).to_csv(index=False)
    assert_read(io.StringIO(text), EDGES)


@pytest.mark.parametrize("days", [[45000, 45321.5, 31000, 46000], [20240131, 19991231] * 2])
def test_dates_saved_as_numbers_are_dates(days):
    table = read_table(NODES.assign(hire_date=days, bonus=days), False, id="id", sens="sex")
    assert table.left_out == {"hire_date": "dates"}
    assert np.array_equal(table.numbers("HIRE_DATE"), days)
