import subprocess
import sys

import pytest

import pyg_fairhet
from pyg_fairhet.core.extras import require


def loaded_by(code):
    command = [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_the_core_loads_no_heavy_library():
    ours = loaded_by("from pyg_fairhet import EDITS, GNFBC, datasets, fit, metrics")
    heavy = {"matplotlib", "mlflow", "ogb", "pandas", "pytorch_lightning", "sklearn"}
    assert ours & heavy <= loaded_by("import torch_geometric")
    assert not loaded_by("import pyg_fairhet") & heavy


def test_help_does_not_wait_for_torch():
    assert not loaded_by("from pyg_fairhet.cli import _parser; _parser()") & {"torch", "numpy"}


def test_every_public_name_loads():
    assert all(getattr(pyg_fairhet, name) for name in pyg_fairhet.__all__)
    assert not hasattr(pyg_fairhet, "EDIT")
    assert {"Table", "read_table"} <= set(dir(pyg_fairhet.datasets))  # For the API pages.


def test_a_missing_extra_is_named():
    with pytest.raises(ModuleNotFoundError, match=r'needs not_there.*pip install "\.\[plots\]"'):
        require("plots", "torch", "not_there")
