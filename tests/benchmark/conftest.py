import shutil

import pytest
import yaml

SMALL = {
    "seeds": 2,
    "datasets": {"toy": {"name": "three_groups", "num_nodes": 240, "label_bias": 1.0}},
    "models": ["gcn"],
    "fit": {"epochs": 4},
}


@pytest.fixture
def write(tmp_path, monkeypatch, empty_store):
    """``write(**keys)`` saves a small config in the working directory, beside an empty store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    shutil.copy(empty_store, "mlflow.db")

    def save(**keys):
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(SMALL | keys, sort_keys=False))
        return "study.yaml"

    return save
