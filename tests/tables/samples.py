"""A small pair of tables, and ways to read and compare them."""

import io

import torch

from pyg_fairhet.datasets import read_table

NODES = """id,sex,income,city,paid
zoë,Female,1200.5,Zürich,yes
bob,Male,900.25,Bern,no
cy,Female,,Zürich,
di,Male,3100,Genève,yes
ed,Male,15,Bern,no
"""
EDGES = "source,target\nzoë,bob\ncy,bob\ndi,ed\n"
ROLES = {"id": "id", "sens": "sex", "label": "paid"}
FOUR = "sex,v\nf,5\nm,6\nf,7\nm,5\n"
NO_ROLES = {"id": None, "label": None}


def read(nodes=NODES, edges=EDGES, **options):
    files = (io.BytesIO(t.encode() if isinstance(t, str) else t) for t in (nodes, edges))
    return read_table(*files, **ROLES | options)


def assert_same(table, other):
    assert table.data.keys() == other.data.keys()
    tensors = set(other.data.keys()) - {"column_names"}
    assert all(torch.equal(table.data[key], other.data[key]) for key in tensors)
    assert table.group_names == other.group_names
