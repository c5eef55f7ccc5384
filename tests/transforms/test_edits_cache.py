"""When the transform fits, and when it remembers."""

import dataclasses
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch_geometric.loader import DataLoader

from pyg_fairhet import EDITS, EDITSResult, datasets
from pyg_fairhet.core import cache
from pyg_fairhet.transforms import _fits
from pyg_fairhet.transforms import edits as module


@pytest.fixture
def fits(monkeypatch):
    """A list that grows by one with each real fit, starting from an empty cache."""
    calls, solve = [], module.solve
    monkeypatch.setattr(module, "solve", lambda *args: calls.append(1) or solve(*args))
    cache.clear()
    return calls


def same(a, b):
    return torch.equal(a.x, b.x) and torch.equal(a.edge_index, b.edge_index)


def test_equal_content_is_fitted_once_and_any_change_again(fits):
    data = datasets.three_groups(200)
    assert same(EDITS()(data), EDITS(progress=False)(data.clone()))
    assert len(fits) == 1
    data.x[0, 0] += 1
    EDITS()(data)
    data.edge_index[0, 0] += 1
    EDITS()(data)
    data.sens[0] = -1
    EDITS()(data)
    data.edge_weight = torch.rand(data.num_edges)
    EDITS()(data)
    EDITS(fill_value=1)(data)
    EDITS(budget=0.1)(data)
    assert len(fits) == 7


@pytest.mark.parametrize("attribute", ["reweight", "transport"])
def test_editing_an_output_or_a_result_corrupts_nothing(attribute, fits):
    data, edits = datasets.three_groups(200), EDITS(attribute=attribute)
    with torch.inference_mode():
        saved = edits(data)
    out, result = edits(data), edits.fit(data)
    for tensor in (out.x, out.edge_index, result.weights, result.added):
        tensor.zero_()
    result.settings.clear()
    assert same(edits(data), saved)
    assert edits.fit(data).weights.any()
    assert edits.fit(data).settings
    assert not edits(data).x.is_inference()
    assert len(fits) == 1


def test_transform_and_pre_transform_agree_and_settings_are_told_apart(real_root, fits):
    root = real_root("fair")
    dataset = datasets.German(root, EDITS())
    assert same(dataset[0], dataset[0])
    assert dataset.num_features == 27
    assert len(fits) == 1
    assert same(datasets.German(root, pre_transform=EDITS())[0], dataset[0])
    assert not same(datasets.German(root, pre_transform=EDITS(budget=0.01))[0], dataset[0])


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({"cache_dir": "cache", "progress": False}, "mask_threshold strength hops budget"),
        ({"z": 2, "protect": torch.tensor([1, 2])}, "protect z strength hops budget"),
        ({"attribute": "reweight", "structure": False}, "mask_threshold"),
        ({"attribute": None, "fill_value": 0}, "fill_value hops budget"),
        ({"variant": "paper"}, "hops alpha mu1 mu2 mu3 mu4 c r epochs candidates"),
    ],
)
def test_repr_lists_the_settings_that_apply_and_no_others(settings, shown):
    edits = EDITS(**settings)
    always = ["sens", "attribute", "structure", "variant", "seed"]
    assert sorted(re.findall(r"(\w+)=", repr(edits))) == sorted(always + shown.split())
    assert eval(repr(edits)) == dataclasses.replace(edits, cache_dir=None, progress=True)
    assert str(edits) == f"{edits!r} version {module.SOLVER_VERSION}"
    assert pickle.loads(pickle.dumps(edits)) == edits


def test_what_an_earlier_solver_stored_is_kept_but_not_reused(
    real_root, tmp_path, monkeypatch, fits
):
    root, edits = real_root("fair"), EDITS(structure=False, cache_dir=tmp_path / "fits")
    with monkeypatch.context() as earlier:
        earlier.setattr(module, "SOLVER_VERSION", 1)
        earlier.setattr(_fits, "SOLVER_VERSION", 1)
        old = datasets.German(root, pre_transform=edits)
    cache.clear()
    new = datasets.German(root, pre_transform=edits)
    assert len(fits) == len(list((tmp_path / "fits").iterdir())) == 2
    assert new.processed_dir != old.processed_dir
    assert Path(old.processed_paths[0]).exists()


class Graphs(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return EDITS()(datasets.biased_structure(300, seed=index))


def test_a_dataset_of_many_graphs_loads_in_workers(fits):
    loaded = list(DataLoader(Graphs(), num_workers=2))
    assert not fits
    assert all(same(batch, Graphs()[index]) for index, batch in enumerate(loaded))


@pytest.mark.parametrize("attribute", ["reweight", "transport"])
def test_a_cache_dir_serves_a_fit_and_a_damaged_entry_is_recomputed(attribute, tmp_path, fits):
    data, edits = datasets.three_groups(200), EDITS(attribute=attribute, cache_dir=tmp_path / "new")
    first = edits(data)
    (entry,) = (tmp_path / "new").iterdir()
    for damage, total in ((False, 1), (True, 2), (False, 2)):
        if damage:
            entry.write_bytes(entry.read_bytes()[:-99])
        cache.clear()
        assert same(edits(data), first)
        assert len(fits) == total


def test_another_process_reuses_the_fit(tmp_path, fits):
    code = (
        "import sys; from pyg_fairhet import EDITS, datasets;"
        "EDITS(cache_dir=sys.argv[1])(datasets.three_groups(200))"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    shared = EDITS(cache_dir=tmp_path)(datasets.three_groups(200))
    assert not fits
    cache.clear()
    assert same(shared, EDITS()(datasets.three_groups(200)))


def test_an_interrupted_fit_leaves_nothing(tmp_path, monkeypatch, fits):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr("pyg_fairhet.edits.edges.flips._propose", interrupt)
    with pytest.raises(KeyboardInterrupt):
        EDITS(cache_dir=tmp_path)(datasets.biased_structure(300))
    assert len(cache._entries) == len(list(tmp_path.iterdir())) == 0


def test_a_cache_dir_that_cannot_be_written_does_not_cost_the_fit(tmp_path, fits):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="could not write to 'cache_dir'"):
        assert EDITS(cache_dir=tmp_path / "file").fit(datasets.biased_attributes(200)).transport


def test_a_fit_made_in_inference_mode_serves_training(fits):
    data = datasets.biased_structure(120)
    data.edge_attr = torch.rand(data.num_edges, 2)
    with torch.inference_mode():
        EDITS()(data)
    data.edge_attr.requires_grad_()
    EDITS()(data).edge_attr.sum().backward()
    assert len(fits) == 1
    assert data.edge_attr.grad.any()


def test_groups_that_are_saved_as_text_still_match(fits, tmp_path):
    data = datasets.biased_attributes(120)
    data.sens = pd.cut(data.sens.numpy(), [-1, 0, 1])
    edits = EDITS(attribute="transport", cache_dir=tmp_path)
    first, groups = edits(data), edits.fit(data).groups
    cache.clear()
    assert same(edits(data), first)
    assert (edits.fit(data).groups, len(fits)) == (groups, 1)
    loaded = EDITSResult.load(next(tmp_path.iterdir()))
    assert torch.equal(loaded.repair(data.x, data.sens), first.x)
