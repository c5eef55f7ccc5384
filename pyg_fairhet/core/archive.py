"""The one format of fitted objects on disk: a NumPy ``.npz`` archive with a JSON header."""

import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_fairhet.core.files import atomic_path


@dataclass(frozen=True)
class Archive:
    """A kind of file. It holds no pickles, and is written whole or not at all.

    Attributes:
        name: Stored as the header's ``format``, which tells the kinds apart.
        version: The version that is written, and the newest that is read.
        title: What an error calls such a file, as in ``"an EDITS result"``.
    """

    name: str
    version: int
    title: str

    def save(
        self,
        path: str | os.PathLike[str],
        header: Mapping[str, object],
        tensors: Mapping[str, Tensor],
    ) -> None:
        """Write a file. Values in ``header`` that JSON lacks, such as dates, become text."""
        text = json.dumps({"format": self.name, "version": self.version, **header}, default=_plain)
        arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            np.savez(file, header=text, **arrays)  # type: ignore[arg-type]

    @contextmanager
    def open(
        self, path: str | os.PathLike[str]
    ) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
        """Yield a file's header, with its ``version`` and with tuples for lists, and its tensors.

        Build the object inside the block: any error there, such as a missing key, becomes a
        ``ValueError`` that names the file.
        """
        file = io.BytesIO(Path(path).expanduser().read_bytes())
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            header = _with_tuples(json.loads(arrays.pop("header").item()))
            if (found := header.pop("format")) != self.name:
                raise ValueError(f"it holds a {found}")
            if header["version"] > self.version:
                raise ValueError(f"it has format version {header['version']}; upgrade pyg-fairhet")
            yield header, {name: torch.from_numpy(array) for name, array in arrays.items()}
        except Exception as error:  # A damaged archive can fail in a dozen ways.
            raise ValueError(f"{path} cannot be read as {self.title}: {error}") from error


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
