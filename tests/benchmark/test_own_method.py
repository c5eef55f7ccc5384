"""The worked example of docs/your-method.md, run as that page says."""

import sys
from pathlib import Path

import pandas as pd
import pytest

from pyg_fairhet.cli import main
from tests.test_docs import BLOCK, HOME, commands


@pytest.mark.usefixtures("write")
def test_the_new_method_narrows_the_gap(real_root, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    page = HOME / "docs/your-method.md"
    blocks = dict(BLOCK.findall(page.read_text("utf-8")))
    Path("my_method.py").write_text(blocks["python"])
    Path("study.yaml").write_text(blocks["yaml"].replace("seeds: 3", "seeds: 1"))
    Path("data").symlink_to(real_root("fair"))
    assert [main(command) for command in commands(page)] == [0, 0]
    gap = pd.read_csv("paper/comparison.csv", index_col=["transform", "model"]).test_rank_gap
    assert gap["centered", "matched"] < gap["none", "gcn"] / 2
    assert gap["none", "matched"] < gap["none", "gcn"]
