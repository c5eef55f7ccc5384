"""Each kind of bias is found and named, and fair data passes."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import fisher_exact, norm
from torch_geometric.data import Data

from pyg_fairhet import EDITS, audit, datasets
from pyg_fairhet.auditing import chance
from pyg_fairhet.core.groups import to_groups

SIZE = 1000
MAN = np.arange(SIZE) % 2
NO_REPAIR = EDITS(attribute=None, structure=False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def people(rng):
    columns = {name: rng.normal(50, 9, SIZE) for name in ("income", "savings", "age")}
    return pd.DataFrame(
        {"sex": np.where(MAN, "m", "f"), **columns, "ok": rng.integers(2, size=SIZE)}
    )


def figures_of(frame, **options):
    table = datasets.read_table(frame, False, **{"sens": "sex", "label": "ok", **options})
    return audit(table, NO_REPAIR, runs=0).figures


def found(figures):
    return {(f["kind"], *sorted(f["columns"])) for f in figures["findings"]}


def test_unequal_outcomes_are_counted(people):
    people["ok"] = (np.arange(SIZE) // 2 % 5 < np.where(MAN, 4, 1)).astype(int)
    figures = figures_of(people)
    assert found(figures) == {("outcome",)}
    assert (
        "80.0% for “m” (400 of 500) and 20.0% for “f” (100 of 500)" in figures["summary"]["source"]
    )
    assert "debias" not in figures["summary"]["advice"]


@pytest.mark.parametrize("form", ["difference", "product"])
def test_columns_that_tell_only_together(people, form):
    if form == "difference":
        people["savings"] = people["income"] - 0.5 * MAN
    else:
        people["savings"] = 50 + (people["income"] - 50) * (2 * MAN - 1)
    figures = figures_of(people)
    assert found(figures) == {("together", "income", "savings")}
    assert "debias" not in figures["summary"]["advice"]  # No repair was seen to help.


@pytest.mark.parametrize("name", ["joined", "postcode", "age"])
def test_what_the_features_leave_out(people, rng, name):
    days = pd.to_timedelta(rng.integers(900, size=SIZE) + 300 * MAN, "D")
    people[name] = {
        "joined": (pd.Timestamp("2020-01-01") + days).strftime("%Y-%m-%d"),
        "postcode": [f"AB{code}" for code in 2 * rng.integers(200, size=SIZE) + MAN],
        "age": people["age"].mask((rng.random(SIZE) < 0.08) & (MAN == 1)),
    }[name]
    assert ("left_out", name) in found(figures_of(people))
    assert not figures_of(people, ignore=name)["findings"]


def test_a_sorted_file_with_row_numbers_is_fair(people):
    people = people.sort_values("sex", ignore_index=True).assign(id=np.arange(SIZE))
    assert figures_of(people)["score"] == 0


@pytest.mark.parametrize("form", ["segregated", "weighted", "one way", "hubs"])
def test_links(rng, form):
    sens, ends = MAN.copy(), rng.integers(SIZE, size=(2, 4 * SIZE))
    if form == "segregated":
        ends[1] += MAN[ends[0]] - MAN[ends[1]]
    if form == "hubs":  # Of no group themselves.
        sens[:20], ends[1] = -1, ends[1] % 10 * 2 + MAN[ends[0]]
    if form == "one way":  # The same pairs as a fair graph, but from men to women.
        ends = np.where(MAN[ends[0]] < MAN[ends[1]], ends[::-1], ends)
    else:
        ends = np.hstack([ends, ends[::-1]])
    data = Data(torch.ones(SIZE, 1), torch.tensor(ends), sens=torch.tensor(sens))
    if form == "weighted":
        data.edge_weight = torch.tensor(1.0 + 9 * (MAN[ends[0]] == MAN[ends[1]])).float()
    assert ("mixing",) in found(audit(data, NO_REPAIR).figures)


def test_a_tiny_group_hides_nothing_and_heads_nothing(people, rng):
    people["income"] += 3.5 * MAN
    people["balance"], people["rare"] = rng.lognormal(0, 3, SIZE), np.arange(SIZE) == 0
    alone = figures_of(people)
    people.loc[:1, "sex"] = "x"
    figures = figures_of(people)
    assert figures["score"] == pytest.approx(alone["score"], rel=0.2)
    assert (figures["columns"][0]["name"], figures["columns"][0]["groups"]) == (
        "income",
        ["m", "f"],
    )


def test_many_intersections_are_pooled(rng):
    data = Data(torch.randn(SIZE, 2), sens=torch.tensor(rng.geometric(0.5, (SIZE, 2))))
    figures = audit(data).figures
    assert figures["groups"][-1]["name"] == "(other)"
    assert min(group["size"] for group in figures["groups"]) >= 30
    assert sum(group["size"] for group in figures["groups"]) == SIZE


def test_counts_are_tested_as_by_fisher():
    for hits, sizes in (([0, 14], [500, 500]), ([9, 30], [18, 2500]), ([210, 290], [500, 500])):
        z = chance._z_of_counts(np.array(hits, float), np.array(sizes, float))[0]
        table = [hits, np.subtract(sizes, hits)]
        exact = min(fisher_exact(table, side).pvalue for side in ("less", "greater"))
        assert z == pytest.approx(norm.isf(exact), abs=0.15)


def test_false_alarms_stay_within_their_allowance(rng):
    groups, alarms = to_groups(np.repeat(range(4), [150, 100, 12, 2]), 264), 0
    for _ in range(300):
        columns = [rng.normal(size=264), rng.lognormal(0, 3, 264), rng.poisson(0.7, 264)]
        values = torch.tensor(np.stack([*columns, rng.random(264) < 0.03], 1))
        alarms += chance.compare_values(values, groups, alpha=0.1).excess.any()
    assert 3 <= alarms <= 30


def test_a_wide_gap_that_may_be_chance_is_mentioned(people):
    people = people[:80].assign(ok=(np.arange(80) // 2 < np.where(MAN[:80], 22, 12)).astype(int))
    verdict = figures_of(people)["summary"]["verdict"]
    assert verdict.startswith("None")
    assert "55.0% for “m” (22 of 40) and 30.0% for “f” (12 of 40), but" in verdict


def test_links_to_another_kind_of_thing_are_explained(people, rng):
    shops = [f"shop{shop}" for shop in 2 * rng.integers(20, size=SIZE) + MAN]
    edges = pd.DataFrame({"id": range(SIZE), "shop": shops})
    people = people.assign(id=range(SIZE))
    table = datasets.read_table(people, edges, id="id", sens="sex", label="ok", bipartite=True)
    figures = audit(table, NO_REPAIR, runs=0).figures
    assert ("mixing",) in found(figures)
    assert "linked to the same thing" in figures["notes"][-1]
