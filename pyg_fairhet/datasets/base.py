"""What the package's named datasets share: downloads, processing and splits."""

import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar, Literal

from torch import Tensor
from torch_geometric.data import Data, InMemoryDataset

from pyg_fairhet.core.files import atomic_path
from pyg_fairhet.core.fingerprint import fingerprint
from pyg_fairhet.core.splits import Split, random_split
from pyg_fairhet.datasets.download import Source, check_archive, checksums, file_hash

GITHUB = "https://raw.githubusercontent.com"

SplitName = Literal["random", "published"]


def check_split(split: object, available: tuple[str, ...], dataset: str) -> None:
    """Refuse a split that the dataset does not have."""
    if split not in available:
        names = " and ".join(map(repr, available))
        raise ValueError(f"{dataset} has no split {split!r}, only {names}")


def _describe(transform: object) -> str:
    """A transform's text and attributes, since PyG's leave most settings out of the first."""
    parts = [str(transform)]
    for name, value in getattr(transform, "__dict__", {}).items():
        if name == "transforms":
            parts += map(_describe, value)
        elif name not in ("progress", "cache_dir"):
            parts.append(f"{name}={fingerprint(value) if isinstance(value, Tensor) else value!r}")
    return re.sub(r" at 0x\w+", "", " ".join(parts))


class GraphDataset(InMemoryDataset):
    """One graph, whose raw files sit in ``root/<name>/raw``.

    Args:
        root: The folder that holds the datasets.
        transform: Applied at every access.
        pre_transform: Applied once, before the graph is stored. Each ``pre_transform`` has a
            stored copy of its own, told apart by its settings. One that holds a lambda or a
            local function is applied at every load.
        force_reload: Whether to process the raw files again, as happens when they change.
        seed: Draws the random split, unless ``pre_transform`` makes one, or picks among the
            published ones, in turn.
        split: ``"random"``, or ``"published"`` for the split on which papers report.

    Attributes:
        files: Where the raw files are published, below ``url``. ``{name}`` stands for the name
            in lower case, and ``{stem}`` for ``stem``.
        splits: The values of ``split`` that it has.
        shares: The shares of each class to train and to validate on.
        max_train: The most training nodes.
    """

    name: str
    url: ClassVar[str]
    files: tuple[str, ...] = ()
    stem: ClassVar[str] = ""
    splits: ClassVar[tuple[SplitName, ...]] = ("random",)
    shares: ClassVar[tuple[float, float]] = (0.5, 0.25)
    max_train: ClassVar[int | None] = None

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable | None = None,
        pre_transform: Callable | None = None,
        force_reload: bool = False,
        *,
        seed: int = 0,
        split: SplitName = "random",
    ) -> None:
        check_split(split, self.splits, self.name)
        self.split, self._settings = split, _describe(pre_transform)
        super().__init__(os.fspath(root), transform, pre_transform)
        # Not in PyG's `process`, which writes files that another process could find half written.
        stored = Path(self.processed_paths[0])
        stamp, raw = stored.with_name("raw.txt"), self._raw_stamp()
        recorded = stamp.read_text() if stamp.exists() else ""  # Early releases recorded none.
        is_current = stored.exists() and recorded in (raw, "")
        if force_reload or not is_current or re.search("<lambda>|<locals>", self._settings):
            for path in self.raw_paths:
                check_archive(Path(path))
            data = self.read()
            if split == "published":  # Before the transform, which may drop nodes.
                data.update(self.published_split(data).as_dict())
            data = pre_transform(data) if pre_transform else data
            with atomic_path(stored) as scratch:
                self.save([data], str(scratch))
                self.load(str(scratch))
            with atomic_path(stamp) as scratch:
                scratch.write_text(raw)
        else:
            self.load(str(stored))
        data = self._data
        if split == "published":
            data.update(Split.of(data, seed).as_dict())
        elif "train_mask" not in data and "y" in data:
            classes = data.y
            if classes.is_floating_point():  # Regression targets are split as one class.
                classes = classes.where(classes.isnan(), 0)
            drawn = random_split(classes, *self.shares, max_train=self.max_train, seed=seed)
            data.update(drawn.as_dict())

    @property
    def sources(self) -> list[Source]:
        """The raw files."""
        name = self.name.lower()
        urls = [f"{self.url}/{file.format(name=name, stem=self.stem)}" for file in self.files]
        return [Source(url, checksums().get(f"{name}/{Path(url).name}")) for url in urls]

    def read(self) -> Data:
        """Parse the raw files."""
        raise NotImplementedError

    def _raw_stamp(self) -> str:
        """Text that changes when a raw file does."""
        return " ".join(map(file_hash, self.raw_paths))

    def published_split(self, data: Data) -> Split:
        """The published masks of what :meth:`read` gave, with a column for each if several."""
        return Split(data.train_mask, data.val_mask, data.test_mask)

    @property
    def raw_dir(self) -> str:
        return str(Path(self.root, self.name, "raw"))

    @property
    def raw_file_names(self) -> list[str]:
        """Each source's name, or that of a gzipped copy if only the copy is there."""
        plain = [Path(self.raw_dir, source.name) for source in self.sources]
        zipped = [path.with_name(f"{path.name}.gz") for path in plain]
        return [
            (copy if copy.exists() and not path.exists() else path).name
            for path, copy in zip(plain, zipped, strict=True)
        ]

    @property
    def processed_dir(self) -> str:
        files = [source.name for source in self.sources]
        split = [] if self.split == self.splits[0] else [self.split]
        key = fingerprint(files, self._settings, *split)
        return str(Path(self.raw_dir).with_name("processed") / key[:12])

    @property
    def processed_file_names(self) -> str:
        return "data.pt"

    def download(self) -> None:
        for source, path in zip(self.sources, self.raw_paths, strict=True):
            if not Path(path).exists():
                source.download(self.raw_dir)

    def read_with(self, stock: type, **arguments: object) -> InMemoryDataset:
        """Let another library's dataset class parse the raw files.

        What it stores is thrown away, so that a copy that it once made with some
        ``pre_transform`` is neither used nor replaced.
        """
        # The Planetoid reader adds a warnings filter.
        with (
            TemporaryDirectory(dir=Path(self.raw_dir).parent) as scratch,
            warnings.catch_warnings(),
        ):

            class Redirected(stock):
                raw_dir, processed_dir = self.raw_dir, scratch
                log = property(lambda _: False, lambda *_: None)  # Stays off when PyG sets it.

            return Redirected(root=self.root, **arguments)
