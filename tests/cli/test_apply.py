import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from pyg_fairhet import EDITSResult, TableRepair
from pyg_fairhet.cli import main

DEBIAS = "debias people.csv --id id --sens sex --label paid --attribute transport --no-structure"


def people(size, seed):
    rng = np.random.default_rng(seed)
    male = rng.integers(2, size=size)
    return pd.DataFrame(
        {
            "id": [f"{i:05}" for i in range(size)],
            "sex": np.array(["f", "m"])[male],
            "pay": (rng.normal(3000, 500, size) + 400 * male).round(2),
            "age": rng.integers(20, 50, size) + 5 * male,
            "job": np.where(
                rng.random(size) < 0.3 * male, "miner", rng.choice(["cook", "vet"], size)
            ),
            "insured": rng.random(size) < 0.4 + 0.2 * male,
            "paid": rng.integers(2, size=size),
        }
    )


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("fitted"))
        people(3000, 0).to_csv("people.csv", index=False)
        assert main([*DEBIAS.split(), "-o", "fair"]) == 0
    return folder


@pytest.fixture(autouse=True)
def _folder(fitted, tmp_path, monkeypatch):
    shutil.copytree(fitted, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def text(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def apply(rows, **form):
    rows.to_csv("new.csv", index=False, **form)
    assert main(["apply", "fair", "new.csv", "-o", "out.csv"]) == 0
    return text("out.csv")


def test_new_rows_lose_their_gaps_and_keep_their_units():
    new = people(4000, 1)
    apply(new)
    out = pd.read_csv("out.csv")

    def gaps(frame):
        columns = frame[["pay", "age", "insured"]].assign(miner=frame["job"] == "miner") * 1.0
        return (columns.groupby(frame["sex"]).mean().diff().iloc[1] / columns.std()).abs()

    assert gaps(new).min() > 0.3
    assert gaps(out).max() < 0.12
    assert np.allclose(out[["pay", "age"]].mean(), new[["pay", "age"]].mean(), 0.01)
    assert out["age"].dtype == int
    assert out["pay"].equals(out["pay"].round(2))


def test_the_fitted_rows_come_out_as_debias_wrote_them():
    assert apply(people(3000, 0)).drop(columns="sex").equals(text("fair/nodes.csv"))


def test_order_and_notation_make_no_difference():
    new = people(200, 1).drop(columns="paid")
    clean = apply(new)
    assert apply(new.iloc[:, ::-1]).equals(clean.iloc[:, ::-1])
    messy = new.assign(job=new["job"].str.upper()).rename(columns={"age": "Age"})
    out = apply(messy, sep=";", decimal=",", encoding="utf-16").rename(columns={"Age": "age"})
    assert out.astype({"pay": float}).equals(clean.astype({"pay": float}))


def test_dashes_below_the_header_are_no_row():
    new = people(20, 1)
    dashes = pd.DataFrame([["", "", "-", "-", "", "", "---"]], columns=new.columns)
    assert apply(pd.concat([dashes, new.astype(str)])).equals(apply(new))


def test_only_a_row_of_totals_is_taken_for_one():
    repair, new = TableRepair.load("fair"), people(12, 1).assign(sex=None)
    with pytest.warns(UserWarning, match="outside the fitted range"):
        assert len(repair(new[:4].assign(age=[20, 21, 22, 63]))) == 4
    with pytest.warns(UserWarning, match="outside the fitted range"):
        assert len(repair(new.assign(pay=[0] * 2 + [None] * 7 + [1500, 1500, 3000]))) == 12
    new.loc[11, ["sex", "pay"]] = "Total", new["pay"][:11].sum()
    with pytest.raises(ValueError, match="holds totals"):
        repair(new)


def test_codes_that_were_saved_as_floats_are_the_same_codes():
    rows = people(300, 0).assign(zip=[1200, 3011, 8001] * 100)
    rows.to_csv("people.csv", index=False)
    assert main([*DEBIAS.split(), "-o", "fair"]) == 0
    assert apply(rows.astype({"zip": float})).equals(apply(rows))


def test_a_series_is_refused_by_name():
    with pytest.raises(ValueError, match="got Series"):
        TableRepair.load("fair")(people(1, 1).iloc[0])


def test_other_columns_keep_their_text():
    extra = {
        "code": ["007", "1.50", "NA"],
        "note": ['a "b", c', "1e3", ""],
        "paid": ["?", "1.0", "0"],
    }
    new = people(3, 1).assign(**extra)
    assert apply(new)[["id", "sex", *extra]].equals(new[["id", "sex", *extra]])
    apply(new.assign(note="=1+1"))
    with Path("out.csv").open() as file:
        assert [row["note"] for row in csv.DictReader(file)] == ["'=1+1"] * 3


def test_one_row_with_new_and_missing_values(capsys):
    row = pd.DataFrame({"job": ["pilot"], "pay": [None], "insured": None, "age": 90, "sex": "m"})
    out = apply(row).iloc[0]
    assert out[["job", "pay", "insured", "sex"]].tolist() == ["pilot", "", "", "m"]
    assert int(out["age"]) > 45
    assert "'job' has new values, such as 'pilot'" in capsys.readouterr().err
    assert len(apply(row.assign(sex=None))) == len(apply(row.assign(sex="x"))) == 1
    assert "such as 'x'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="age"), "no column 'age'"),
        (lambda rows: rows.drop(columns="sex"), "no column 'sex'"),
        (lambda rows: rows.assign(age="old"), "row 2, column 'age': 'old' is not a number\n"),
        (lambda rows: rows.assign(pay=rows["pay"] / 1000), "Restore its units"),
        (lambda rows: rows.assign(job=rows["job"].str[0]), "Spell them as they were"),
        (lambda rows: rows.assign(sex=rows["sex"] + "ale"), "Spell the groups as they were"),
        (lambda rows: rows[:0], "has no rows"),
    ],
)
def test_faults_are_named(change, message, capsys):
    change(people(50, 1)).to_csv("new.csv", index=False)
    assert main(["apply", "fair", "new.csv", "-o", "out.csv"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("output", ["people.csv", "fair/nodes.csv", "out.xlsx"])
def test_no_input_is_overwritten(output):
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert main(["apply", "fair", "people.csv", "-o", output]) == 2
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_frames_keep_their_index_and_types():
    new = people(200, 1).astype({"job": "category", "age": "Int32"})
    new.index = new.index[::-1] * 2
    before, repair = new.copy(), TableRepair.load("fair")
    out = repair(new)
    assert new.equals(before)
    assert out.index.equals(new.index)
    assert out.dtypes.equals(new.dtypes)
    assert not out.equals(new)
    written = apply(new)
    assert (
        out.astype(str)
        .reset_index(drop=True)
        .map(str.lower)
        .drop(columns="pay")
        .equals(written.map(str.lower).drop(columns="pay"))
    )
    for same in (out, repair("new.csv"), repair(pl.from_pandas(people(200, 1)))):
        assert same["pay"].tolist() == written["pay"].astype(float).tolist()


def test_a_folder_of_the_first_release(capsys):
    for name in ("encoder.npz", "withheld.csv"):
        Path("fair", name).unlink()
    shutil.copy(Path(__file__).parents[1] / "edits/result_v1.npz", "fair/result.npz")
    assert EDITSResult.load("fair/result.npz").group_sizes
    assert main(["apply", "fair", "people.csv", "-o", "out.csv"]) == 2
    assert "run debias again" in capsys.readouterr().err
    assert main([*DEBIAS.split(), "-o", "fair"]) == 0


def test_files_of_two_fits_are_not_mixed():
    assert main([*DEBIAS.split(), "--strength", "0.5", "-o", "other"]) == 0
    shutil.copy("other/result.npz", "fair")
    with pytest.raises(ValueError, match=r"not written with the result\.npz"):
        TableRepair.load("fair")
