import io

import numpy as np
import pandas as pd
import pytest
import torch
from pydantic import TypeAdapter

from pyg_fairhet.datasets import read_table
from pyg_fairhet.tables.encoder import Encoder

ROWS = "sex;pay;town;name\nf;1,5;Bern;Al\nm;2,5;Ulm;Bo\nf;4;Rome;Cy\nm;NA;Bern;Di\n"


@pytest.fixture
def table():
    return read_table(io.StringIO(ROWS), False, sens="sex")


def test_new_rows_are_encoded_by_name_as_the_fitted_ones(table):
    assert table.data.column_names == {"x": ["pay", "town=Bern", "town=Rome", "town=Ulm"]}
    assert torch.equal(table.encoder(io.StringIO(ROWS)), table.data.x)
    new = io.StringIO("Town;more;pay\nULM;1;1.250\nOslo;2;\n")
    assert table.encoder(new).tolist() == [[1250, 0, 0, 1], [2.5, 0, 0, 0]]
    empty = pd.DataFrame({"pay": [None], "town": [None]})
    assert table.encoder(empty).tolist() == [[2.5, 0, 0, 0]]
    with pytest.raises(ValueError, match="no column 'town'"):
        table.encoder(pd.DataFrame({"pay": [1]}))


def test_an_unseen_category_is_pooled_with_the_rare_ones():
    jobs = ["bishop", None, *["cook", "vet"] * 60]
    table = read_table(pd.DataFrame({"sex": np.arange(122) % 2, "job": jobs}), False, sens="sex")
    x = table.encoder(pd.DataFrame({"job": ["pilot", None], "sex": 0}))
    assert [table.feature_names[i] for i in x.argmax(1)] == ["job=(other)", "job=(missing)"]


def test_it_saves_as_json_without_rows(table):
    saved = TypeAdapter(Encoder).dump_json(table.encoder)
    assert TypeAdapter(Encoder).validate_json(saved) == table.encoder
    assert b"Cy" not in saved
    assert str(table.schema).splitlines()[2].split() == ["pay", "number"]


@pytest.mark.parametrize(
    ("cells", "expected"), [([1.25, 2], 1234.57), ([1, 2], 1235), ([0, 300], 1200)]
)
def test_a_moved_number_is_as_round_as_the_others(cells, expected):
    table = read_table(pd.DataFrame({"sex": [0, 1], "pay": cells}), False, sens="sex")
    assert table.encoder.features[0].decode(np.float32([[1234.5678]])).tolist() == [expected]
