import csv
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import ks_2samp

from pyg_fairhet import EDITS, EDITSResult, TableRepair, datasets
from pyg_fairhet.cli import _tables, main

ROLES = {"id": "id", "sens": "sex", "label": "paid"}
COMMAND = "debias nodes.csv --edges edges.csv --id id --sens sex --label paid -o"


@pytest.fixture
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, rng = datasets.biased_structure(600), np.random.default_rng(0)
    sens, ids = data.sens.numpy(), np.array([f"{i:05}" for i in range(600)])
    nodes = pd.DataFrame(data.x[:, :3].numpy(), columns=["a", "b", "c"]).assign(
        id=ids,
        sex=np.array(["f", "m"])[sens],
        height=(rng.normal(165, 6, 600) + 13 * sens).round(),
        age=rng.integers(20, 50, 600) + 4 * sens,
        town=np.where(rng.random(600) < 0.12 * sens, "Ulm", rng.choice(["Rome", "Oslo"], 600)),
        job=np.where(rng.random(600) < 0.8 * sens, "miner", rng.choice(["cook", "vet"], 600)),
        paid=data.y.numpy(),
    )
    pairs = data.edge_index[:, data.edge_index[0] < data.edge_index[1]].numpy()
    edges = pd.DataFrame({"since": 1999, "who": ids[pairs[1]], "whom": ids[pairs[0]]})
    nodes.to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)
    return nodes, edges


def debias(*extra, output="out"):
    return main([*COMMAND.split(), output, *extra])


def written(name):
    return pd.read_csv(f"out/{name}.csv", dtype=dict.fromkeys(["id", "who", "whom"], str))


def joined():
    return written("nodes").merge(written("withheld"))


def links(frame):
    return set(map(frozenset, frame.astype(int).to_numpy().tolist()))


def test_writes_what_edits_does(tables, capsys):
    nodes, edges = tables
    assert debias("--attribute", "reweight") == 0
    said = capsys.readouterr().out
    assert "Groups: f (300); m (300)\nMasked columns: height, job\n" in said
    assert "not scaled down, as that changes no model: age" in said
    table = datasets.read_table("nodes.csv", "edges.csv", **ROLES)
    expected, new = EDITS(attribute="reweight")(table.data), written("nodes")
    assert list(new) == list(nodes.drop(columns="sex"))
    assert new[["id", "age", "town", "paid"]].equals(nodes[["id", "age", "town", "paid"]])
    assert np.allclose(new[["a", "b", "c", "height"]], expected.x[:, :4])
    assert new["job"].isna().all()
    changes = written("changed_columns").set_index("column")["change"].to_dict()
    assert changes == {"height": "masked", "job": "masked"}

    again = datasets.read_table(joined(), "out/edges.csv", **ROLES)
    assert torch.equal(again.data.edge_index, expected.coalesce().edge_index)
    before, after = links(edges[["who", "whom"]]), links(written("edges")[["who", "whom"]])
    listed = dict(list(written("changed_edges").set_index("change").groupby("change")))
    assert (links(listed["added"]), links(listed["removed"])) == (after - before, before - after)
    assert written("edges")["since"].isna().sum() == len(after - before)
    result = EDITSResult.load("out/result.npz")
    assert result.groups == ("f", "m")
    assert torch.equal(result.repair(table.data.x), expected.x)


def test_transport_keeps_values_valid(tables):
    nodes, edges = tables
    nodes.loc[:9, "age"] = None
    nodes.to_csv("nodes.csv", index=False)
    assert debias("--attribute", "transport", "--no-structure", "--protect", "Town") == 0
    new = joined()
    assert written("edges").equals(edges)
    assert new["town"].equals(nodes["town"])
    assert new["age"].isna().equals(nodes["age"].isna())
    assert abs(new.groupby("sex")["height"].mean().diff().iloc[1]) < 0.5
    assert new["job"].isna().all()  # It nearly copies the group.


def test_empty_cells_do_not_give_the_group_away(tables):
    nodes = tables[0]
    nodes.loc[(nodes["sex"] == "f") & (nodes.index < 100), "a"] = None
    nodes.loc[:19, "b"] = None
    nodes.to_csv("nodes.csv", index=False)
    assert debias("--no-structure") == 0
    expected = EDITS(structure=False)(datasets.read_table("nodes.csv", "edges.csv", **ROLES).data)
    assert np.allclose(written("nodes")["a"], expected.x[:, 0], atol=1e-6)
    assert written("nodes")["b"].isna().sum() == 20
    filled = written("changed_columns").query("change == 'filled'")
    assert filled[["column", "cells"]].to_numpy().tolist() == [["a", nodes["a"].isna().sum()]]
    assert debias("--no-structure", "--protect", "a") == 0
    assert written("nodes")["a"].isna().equals(nodes["a"].isna())


def test_what_edits_never_saw_does_not_give_the_group_away(tables):
    rng, male = np.random.default_rng(0), np.arange(3000) % 2
    common = rng.random(3000) < 0.5
    rows = pd.DataFrame(
        {
            "sex": male,
            "pay": np.where(rng.random(3000) < 0.35, np.nan, rng.normal(male).round(2)),
            "zip": np.where(
                common, rng.integers(30, size=3000), 2 * rng.integers(50, 150, 3000) + male
            ),
            "shop": rng.integers(40, size=3000),
        }
    )
    table = datasets.read_table(rows, False, sens="sex", label=False, categories="shop")
    changed = table.write(EDITS(structure=False).fit(table.data, measure=False), "out")
    assert (changed["filled"], changed["pooled"]) == (["pay"], ["zip"])
    new = written("nodes")
    assert set(new["zip"][~common]) == {"(other)"}
    assert new["shop"].equals(rows["shop"])
    assert ks_2samp(new["pay"][male == 0], new["pay"][male == 1]).statistic < 0.04
    later = TableRepair.load("out")(rows[:1].assign(zip=999, pay=None))
    assert later["zip"].item() == "(other)"
    assert later["pay"].notna().all()


def test_groups_and_labels_are_copied_as_they_are(tables):
    nodes = tables[0].assign(paid=lambda frame: frame["paid"].map({0: "no", 1: "yes"}))
    nodes.loc[:1, ["sex", "paid"]] = [["F", "?"], ["?", "YES"]]
    nodes.to_csv("nodes.csv", index=False)
    assert debias("--no-structure") == 0
    assert joined()[["sex", "paid"]].equals(nodes[["sex", "paid"]])


def test_other_files_are_never_overwritten(tables, tmp_path, capsys):
    before = (tmp_path / "edges.csv").read_bytes()
    (tmp_path / "nodes.csv").rename("people.csv")
    assert main(["debias", "people.csv", "--sens", "sex", "--no-label", "-o", "."]) == 2
    assert "edges.csv would be overwritten" in capsys.readouterr().err
    assert (tmp_path / "edges.csv").read_bytes() == before


def test_the_result_of_another_graph_is_refused(tables):
    table, part = (datasets.read_table(rows, **ROLES) for rows in (tables[0], tables[0][:300]))
    with pytest.raises(ValueError, match="fitted on other rows"):
        table.write(EDITS(structure=False).fit(part.data), "out")


def test_the_commands_in_the_manual(tables, tmp_path):
    nodes = tables[0].rename(columns={"sex": "gender", "paid": "repaid"})
    nodes.to_csv("nodes.csv", index=False)
    nodes[:5].to_csv("next_month.csv", index=False)
    home, pages = Path(__file__).parents[2], ("README.md", "docs/your-data.md", "docs/serving.md")
    text = "".join((home / page).read_text("utf-8") for page in pages)
    lines = re.findall(r"^pyg-fairhet (.*\.csv.*)", text, re.MULTILINE)
    assert [main(line.split()) for line in lines] == [0] * 7
    assert all((tmp_path / name).exists() for name in ("report.html", "fair", "repaired.csv"))


def test_links_listed_both_ways_stay_so(tables):
    edges = tables[1][["who", "whom"]]
    pd.concat([edges, edges.set_axis(["whom", "who"], axis=1)]).to_csv("edges.csv", index=False)
    assert debias() == 0
    assert len(written("edges")) == 2 * len(links(written("edges")))


def test_a_table_alone(tables, capsys):
    assert main(["debias", "nodes.csv", "--sens", "sex", "--label", "paid", "-o", "out"]) == 0
    assert "most similar" in capsys.readouterr().err
    assert written("nodes")["row"].tolist() == list(range(600))
    assert datasets.read_table(joined(), "out/edges.csv", id="row", sens="sex").data.num_edges


def test_a_forgotten_label_alters_nothing(tables, tmp_path, capsys):
    assert main(["debias", "nodes.csv", "--sens", "sex", "-o", "out"]) == 2
    assert "--no-label" in capsys.readouterr().err
    table = datasets.read_table("nodes.csv", False, sens="sex")
    result = EDITS(structure=False).fit(table.data)
    with pytest.raises(ValueError, match=r"would alter .*height.* label=False"):
        table.write(result, "out")
    assert not (tmp_path / "out").exists()
    datasets.read_table("nodes.csv", False, sens="sex", label=False).write(result, "out")
    assert len(written("nodes")) == 600


@pytest.mark.parametrize("outcome", [np.arange(600) / 7, ["<=50K", ">50K"] * 300])
def test_any_outcome_is_left_alone(tables, outcome):
    tables[0].assign(paid=outcome).to_csv("nodes.csv", index=False)
    assert debias("--no-structure") == 0
    assert written("nodes")["paid"].equals(pd.read_csv("nodes.csv")["paid"])


def test_what_a_model_must_not_see_has_its_own_file(tables):
    nodes = tables[0].assign(born="2001-02-03", again=lambda frame: frame["paid"] * 2)
    nodes.assign(part=["train", "test"] * 300).to_csv("nodes.csv", index=False)
    assert debias("--no-structure", "--ignore", "town") == 0
    assert written("withheld").equals(nodes[["id", "sex", "town", "born", "again"]])
    assert set(written("nodes")) == {"id", "a", "b", "c", "height", "age", "job", "paid", "part"}


@pytest.mark.parametrize("options", [[], ["--directed"]])
def test_weights_and_direction_survive(tables, options):
    edges = tables[1].assign(weight=lambda frame: frame.index % 3 + 1)
    edges.to_csv("edges.csv", index=False)
    assert debias(*options) == 0
    roles = ROLES | {"directed": bool(options)}
    expected = EDITS()(datasets.read_table("nodes.csv", "edges.csv", **roles).data)
    again = datasets.read_table(joined(), "out/edges.csv", **roles).data
    assert len(written("changed_edges")) > 0
    assert torch.equal(again.edge_index, expected.edge_index)
    assert torch.allclose(again.edge_weight, expected.edge_weight)


def test_the_columns_are_shown_and_can_be_overruled(tables, capsys):
    assert main(["columns", "nodes.csv", "--sens", "sex", "--categories", "age"]) == 0
    shown = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert all(line in shown for line in (["age", "category"], ["sex", "sens"], ["id", "ids"]))


def test_text_stays_text(tables):
    nodes, edges = (frame.replace("00000", "@zoë") for frame in tables)
    nodes = nodes.rename(columns={"height": "=2+2"}).replace("Rome", '-1+A1;=B,"c"\nd')
    nodes.to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)
    assert debias() == 0
    for name in ("nodes", "edges", "changed_columns", "changed_edges"):
        with open(f"out/{name}.csv", newline="", encoding="utf-8") as file:  # noqa: PTH123
            cells = {cell for row in csv.reader(file) for cell in row}
        assert all(float(cell) < 0 for cell in cells if cell.startswith(tuple("=+-@")))
    again = datasets.read_table(joined(), "out/edges.csv", **ROLES)
    assert {"=2+2", 'town=-1+A1;=B,"c"\nd'} <= set(again.feature_names)


def test_inputs_are_never_overwritten(tables, tmp_path, capsys):
    (tmp_path / "link").symlink_to(tmp_path)
    before = (tmp_path / "nodes.csv").read_bytes()
    assert debias(output=".") == debias(output="link") == debias(output="nodes.csv") == 2
    assert capsys.readouterr().err.count("is an input") == 2
    assert (tmp_path / "nodes.csv").read_bytes() == before


def test_a_failed_write_leaves_the_last_output(tables, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    assert debias() == 0
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    monkeypatch.setattr(EDITSResult, "save", fail)
    assert debias("--budget", "0.01") == 2
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_two_writers_do_not_mix_their_files(tables, monkeypatch):
    table = datasets.read_table("nodes.csv", "edges.csv", **ROLES)
    results = [EDITS(budget=budget).fit(table.data) for budget in (0.01, 0.02)]
    moved, replace = [], Path.replace

    def slow_replace(scratch, path):
        moved.append(path.name)
        time.sleep(0.05)
        return replace(scratch, path)

    monkeypatch.setattr(Path, "replace", slow_replace)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(table.write, results, ["out", "out"]))
    written_in_turn = [name for name in moved if not name.startswith(".")]
    assert written_in_turn[:7] == written_in_turn[7:]
    result = EDITSResult.load("out/result.npz")
    assert len(written("changed_edges")) == result.added.size(1) + result.removed.size(1)


def test_every_setting_is_an_option():
    assert set(EDITS()._settings()) == set(_tables._EDITS | _tables._PAPER)


def test_links_to_another_kind_of_thing(tables):
    nodes, rng = tables[0], np.random.default_rng(0)
    buyer = rng.integers(600, size=3000)
    shop = rng.integers(25, size=3000) + 15 * (nodes["sex"].to_numpy()[buyer] == "m")
    sales = pd.DataFrame({"shop": shop, "id": nodes["id"].to_numpy()[buyer]}).drop_duplicates()
    sales.to_csv("edges.csv", index=False)
    assert debias() == 2
    assert debias("--bipartite") == 0
    before, after = (set(zip(f["id"], f["shop"], strict=True)) for f in (sales, written("edges")))
    listed = pd.read_csv("out/changed_edges.csv", dtype={"source": str})
    assert set(zip(listed["source"], listed["target"], strict=True)) == before ^ after != set()
    roles = ROLES | {"bipartite": True}
    expected = EDITS(node_type="row")(datasets.read_table("nodes.csv", "edges.csv", **roles).data)
    again = datasets.read_table(joined(), "out/edges.csv", **roles).data
    assert torch.equal(*(data["to"].edge_index for data in (again, expected)))
