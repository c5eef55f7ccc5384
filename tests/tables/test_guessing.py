import io

import numpy as np
import pandas as pd
import pytest

from pyg_fairhet.datasets import read_table
from tests.tables.samples import NODES, read


def test_names_ids_and_dates_are_not_features():
    size, rng = 2000, np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "sex": rng.integers(2, size=size),
            "name": [f"person {i}" for i in range(size)],
            "customer_id": rng.permutation(10**5)[:size],
            "number": np.arange(size) + 7,
            "born": rng.choice(["2001-02-03", "1999-12-31"], size),
            "vector": [[1, 2]] * size,
            "town": [f"town {i}" for i in rng.integers(100, size=size)],
            "zip": rng.choice([8001, 3011, 1200], size),
        }
    )
    table = read_table(frame, sens="sex", categories="zip", ignore="vector")
    assert table.schema.features == list(frame)[6:]
    assert table.feature_names[30:] == ["town=(other)", "zip=1200", "zip=3011", "zip=8001"]
    assert (table.data.x.sum(1) == 2).all()
    assert all(f"'{name}'" in " ".join(table.notes) for name in ("name", "born", "number", "town"))
    assert "most similar" in table.notes[-1]
    assert 4 < table.data.num_edges / size < 40  # Though many rows are equal.


@pytest.mark.parametrize("saved", [False, True])
def test_what_identifies_people_is_not_a_feature(saved):
    size, rng = 1000, np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "sex": rng.integers(2, size=size),
            "paid": rng.choice(["yes", "no"], size),
            "Unnamed: 0": np.sort(rng.choice(5000, size, replace=False)),
            "userid": rng.choice(90_000, size, replace=False),
            "AccountNo": rng.choice(90_000, size, replace=False),
            "passport": rng.integers(10**8, 10**9, size),
            "manager_id": rng.integers(100, size=size),
            "First name": [f"name {i}" for i in rng.integers(60, size=size)],
            "remark": ["pregnant", "on sick leave"] + [None] * (size - 2),
            "hired": rng.choice(["Mar 4, 2021", "04-Mar-21"], size),
        }
    )
    frame["paid_flag"], others = (frame["paid"] == "yes") * 1, [*frame, "paid_flag"]
    frame["amount_paid"] = rng.choice(90_000, size, replace=False)
    frame["zip"], frame["office"] = rng.choice([8001, 3011], size), rng.choice(["01", "20"], size)
    frame["job"] = ["bishop", *rng.choice(["cook", "vet"], size - 1)]

    def table(**options):
        nodes = io.StringIO(frame.to_csv(index=False)) if saved else frame
        return read_table(nodes, sens="sex", label="paid", **options)

    assert [name for name in frame if name not in table().schema.features] == others
    expected = ["amount_paid", "zip=8001", "office=20", "job=cook", "job=vet", "job=(other)"]
    assert table().feature_names == expected
    assert table(numbers=["passport", "zip"]).feature_names[:3] == [
        "passport",
        "amount_paid",
        "zip",
    ]


def test_a_group_called_na_is_not_lost():
    nodes = NODES.replace("Female", "NA")
    table = read(nodes.replace("ed,Male", "ed,Female"))
    assert any("2. That includes those marked 'NA'" in note for note in table.notes)
    with pytest.raises(ValueError, match=r"row 2, column 'sex': 'NA' can be a code .* --missing"):
        read(nodes.replace("Male", "EU"))
    assert read(nodes.replace("Male", "EU"), missing="").group_names == ["EU", "NA"]
