import re
from pathlib import Path

import pytest

from pyg_fairhet.benchmark import read_config
from pyg_fairhet.cli import main
from pyg_fairhet.tracking import Store

CONFIGS = sorted(Path(__file__).parents[2].glob("benchmarks/configs/*.yaml"))


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_the_reproductions_have_enough_seeds(path):
    assert len({cell.labels.seed for cell in read_config(path).cells}) >= 5


def test_the_configs_of_the_results_page_are_valid():
    paths = list(CONFIGS[0].parent.glob("results/*.yaml"))
    assert paths
    assert all(read_config(path).cells for path in paths)


def test_cells_are_the_product_with_one_constant_predictor(write):
    models = {"gcn": None, "mlp": {"transforms": "none"}}
    cells = read_config(write(transforms=["none", "edits"], models=models, seeds=[7])).cells
    assert list(map(str, cells)) == [
        "toy/none/constant/7",
        "toy/none/gcn/7",
        "toy/none/mlp/7",
        "toy/edits/gcn/7",
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": ["gcn"]}, "unknown key 'model'. Did you mean 'models'"),
        ({"models": []}, "models: name at least one"),
        ({"models": ["gnc"]}, "models.gnc: Unknown model"),
        ({"models": {"gcn": {"hidden": 3}}}, "models.gcn: unknown key 'hidden'"),
        ({"models": {"gcn": {"dropout": 2}}}, "models.gcn (on toy): 'dropout' must be"),
        ({"models": {"mine": "os:system"}}, "models.mine: os:system must be a subclass"),
        ({"datasets": ["Bial"]}, "datasets.Bial.name: Unknown dataset 'Bial'. Did you mean"),
        ({"datasets": {"three_groups": {"size": 5}}}, "datasets.three_groups:"),
        ({"datasets": {"texas": {"prepare": "flip"}}}, "datasets.texas.prepare: Unknown transform"),
        ({"transforms": {"edits": {"budget": 5}}}, "transforms.edits: 'budget' must be"),
        ({"datasets": ["homophily_graph"], "transforms": "edits"}, "transforms.edits (on homo"),
        ({"seeds": [1, 1]}, "seeds: expected a list of different"),
        ({"fit": {"epoch": 3}}, "fit: unknown key 'epoch'"),
        ({"fit": {"lr": "fast"}}, "'lr' must be a number"),
        ({"search": {"lr": 0.1}}, "search.lr: Input should be a valid list"),
        ({"search": {"dropout": [0.1, 7]}}, "'dropout' must be"),
        ({"select": {"test_auc": 1}}, "select: unknown key 'test_auc'"),
    ],
)
def test_a_bad_config_is_refused_before_any_run(keys, message, write, capsys):
    assert main(["benchmark", write(**keys)]) == 2
    assert message in capsys.readouterr().err
    assert Store("study").runs() == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(encoding, tmp_path):
    text = "datasets: [Texas]\nmodels:\n  café: gcn\n  no: mlp\nfit: {lr: 1e-3}  \n"
    (tmp_path / "a.yaml").write_text(text, encoding, newline="\r\n")
    cells = read_config(tmp_path / "a.yaml").cells[1:3]
    assert [(c.labels.model, c.model.fit["lr"]) for c in cells] == [("café", 1e-3), ("no", 1e-3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 1\nseeds: 2", "'seeds' is given twice"),
        ("seeds: [1", "is not valid YAML"),
        ("seeds: !!python/name:print", "is not valid YAML"),
        ("- gcn", "expected lines of the form 'key: value'"),
    ],
)
def test_bad_yaml(text, message, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ValueError, match=re.escape(message)):
        read_config(tmp_path / "a.yaml")
