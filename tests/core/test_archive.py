import datetime

import numpy as np
import pytest
import torch

from pyg_fairhet.core.archive import Archive

NOTES = Archive("test.Notes", 2, "some notes")


def test_reads_back_what_it_wrote(tmp_path):
    header = {"names": ["é", ["a", np.int64(1)]], "day": datetime.date(2020, 1, 2)}
    NOTES.save(tmp_path / "notes", header, {"x": torch.eye(2).requires_grad_()})
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
    with Archive("test.Notes", 3, "").open(tmp_path / "notes") as (header, tensors):
        pass
    assert header == {"version": 2, "names": ("é", ("a", 1)), "day": "2020-01-02"}
    assert torch.equal(tensors["x"], torch.eye(2))


@pytest.mark.parametrize(
    ("writer", "cause"),
    [
        (Archive("test.Other", 1, ""), "holds a test.Other"),
        (Archive("test.Notes", 3, ""), "version 3; upgrade"),
        (NOTES, "'x'"),
    ],
)
def test_refuses_other_kinds_later_versions_and_missing_parts(writer, cause, tmp_path):
    writer.save(tmp_path / "notes", {}, {})
    refusal = pytest.raises(ValueError, match=f"cannot be read as some notes.*{cause}")
    with refusal, NOTES.open(tmp_path / "notes") as (_, tensors):
        tensors["x"]
