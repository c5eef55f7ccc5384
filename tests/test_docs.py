"""Runs the snippets of each page, top to bottom, in a folder with a few real graphs."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

from pyg_fairhet.cli import _parser, main

HOME = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|yaml)\n(.*?)^```", re.M | re.S)
COMMAND = re.compile(r"^(?:torchrun .*|\.venv/bin/)?pyg-fairhet ((?:.*\\\n)*[^#\n]*)", re.M)
PAGES = [HOME / "README.md", *sorted(HOME.glob("docs/*.md"))]
GRAPHS = {"fair": ["german", "bail", "credit"], "Planetoid": ["Cora"], "WebKB": ["texas"]}


def pages_with(pattern, pages=PAGES):
    found = [page for page in pages if pattern.search(page.read_text("utf-8"))]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


def commands(page):
    found = COMMAND.findall(page.read_text("utf-8"))
    return [shlex.split(line.replace("\\\n", " ")) for line in found]


@pytest.fixture
def _workspace(real_root, empty_store, tmp_path, monkeypatch):
    for family, names in GRAPHS.items():
        for name in names:
            shutil.copytree(real_root(family) / name, tmp_path / "data" / name)
    shutil.copytree(HOME / "benchmarks/configs", tmp_path / "benchmarks/configs")
    shutil.copy(empty_store, tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    monkeypatch.chdir(tmp_path)


def run_snippets(page):
    """Returns the variables that they leave."""
    text, namespace = page.read_text("utf-8"), {"__name__": "snippet"}
    for block in BLOCK.finditer(text):
        if block[1] == "yaml":
            Path("config.yaml").write_text(block[2])
        else:
            padding = "\n" * text.count("\n", 0, block.start(2))  # Errors give the page's lines.
            exec(compile(padding + block[2], page, "exec"), namespace)
    return namespace


@pages_with(BLOCK, PAGES[1:])
@pytest.mark.usefixtures("_workspace")
def test_snippets_run(page):
    run_snippets(page)


@pytest.mark.usefixtures("_workspace")
def test_the_readme_gives_what_it_claims():
    torch.manual_seed(0)
    found = run_snippets(PAGES[0])
    assert found["after"]["rank_gap"] < found["before"]["rank_gap"] / 2
    assert found["wrapped"]["accuracy"] > found["plain"]["accuracy"] + 0.1


def test_the_links_of_the_readme_lead_somewhere():
    """Sphinx checks those of the other pages."""
    links = re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", PAGES[0].read_text("utf-8"))
    assert links
    for path, anchor in links:
        assert (HOME / path).exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in (HOME / path).read_text("utf-8").lower()


@pages_with(COMMAND)
def test_commands_parse_and_their_configs_exist(page):
    for command in commands(page):
        assert callable(_parser().parse_args(command).run)
        assert all((HOME / word).exists() for word in command if word.startswith("benchmarks/"))


@pytest.mark.usefixtures("_workspace")
def test_the_first_benchmark_runs():
    """The tests of the other commands run their pages' examples."""
    assert [main(command) for command in commands(HOME / "docs/benchmark.md")] == [0, 0]
    assert Path("comparison/comparison.png").exists()
