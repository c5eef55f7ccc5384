"""A table as named columns of cells, each with a row number to report."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from pyg_fairhet.core.names import did_you_mean

MAX_VALUES = 2**31
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
FORMULA = r"[=+\-@]"


def spelling_key(text: str) -> str:
    """What spellings share that differ only in case, spacing, Unicode form, or a last . or .0."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".") or text
    whole = key.removesuffix(".0")  # One blank makes pandas write a column of codes as floats.
    return whole if whole.isdecimal() else key


def words_of(name: str) -> str:
    """A column's name as lower-case words, as ``customer id`` for ``customerID``."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()


def contains(cells: pa.Array, characters: str) -> bool:
    """Whether any of ``characters`` may be in a column. One pass can rule out work on each cell."""
    if cells.type != pa.string():
        return False
    content = bytes(cells.buffers()[2] or b"")
    return any(character.encode() in content for character in characters)


def first_true(mask: pa.Array | np.ndarray) -> int:
    """The place of the first true value, or -1."""
    mask = np.asarray(mask)
    return int(mask.argmax()) if mask.any() else -1


@dataclass
class Sheet:
    """A table's cells. Text is trimmed, and an empty cell is null.

    Attributes:
        name: What messages call the table.
        header: The name of each column, which may be empty.
        columns: The cells, as text or as numbers.
        rows: Each row's number, as a spreadsheet or ``iloc`` counts them.
        header_row: The header's number in a text file, where it may turn out to be data.
        delimiter: That of a text file.
        codes: The columns of numbers that their source declares to be categories.
        notes: What the user should know about how it was read.
    """

    name: str
    header: list[str]
    columns: list[pa.Array]
    rows: np.ndarray
    header_row: int | None = None
    delimiter: str | None = None
    codes: frozenset[str] = frozenset()
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def short_name(self) -> str:
        """The name without its folders, for notes, which end up in reports."""
        return Path(self.name).name

    @property
    def titles(self) -> list[str]:
        """Each column's name, or its place if it has none."""
        return [name or f"column {place}" for place, name in enumerate(self.header, 1)]

    def find(self, name: str, option: str) -> int:
        """The column that the user calls ``name`` in ``option``."""
        titles = self.titles
        keys, key = titles, name
        if name not in titles:
            keys, key = list(map(spelling_key, titles)), spelling_key(name)
        if keys.count(key) > 1:
            raise ValueError(f"{self.name} has {keys.count(key)} columns called {name!r}")
        if key in keys:
            return keys.index(key)
        listed = ", ".join(titles[:40]) + (" and more" if len(titles) > 40 else "")
        if self.header_row is not None:
            listed += f". If row {self.header_row} is no header, set --skip-rows or --delimiter"
        raise ValueError(
            f"{self.name} has no column {name!r} for {option}.{did_you_mean(name, titles)} "
            f"Its columns are {listed}"
        )

    def find_saved(self, names: Iterable[str]) -> dict[str, int]:
        """The columns that a saved schema calls ``names``."""
        exact = {title: place for place, title in enumerate(self.titles)}
        return {n: exact[n] if n in exact else self.find(n, "the saved schema") for n in names}

    def without_empty_rows(self) -> "Sheet":
        """The rows that have a filled cell."""
        if not all(cells.null_count for cells in self.columns):
            return self
        filled = np.any([np.asarray(cells.is_valid()) for cells in self.columns], 0)
        columns = [cells.filter(pa.array(filled)) for cells in self.columns]
        return replace(self, columns=columns, rows=self.rows[filled])

    def without_copies(self) -> "Sheet":
        """Each name's column once. Different columns under one name are an error."""
        first: dict[str, int] = {}
        notes = list(self.notes)
        for place, name in enumerate(titles := self.titles):
            if first.setdefault(name, place) != place:
                if not self.columns[place].equals(self.columns[first[name]]):
                    count = titles.count(name)
                    raise ValueError(f"{self.name} has {count} columns called {name!r} that differ")
                notes.append(f"Column {name!r} is there twice, and is read once.")
        header = [self.header[place] for place in first.values()]
        columns = [self.columns[place] for place in first.values()]
        return replace(self, header=header, columns=columns, notes=notes)

    def error(self, row: int, column: int, problem: str) -> ValueError:
        """An error about one cell."""
        place = f"row {self.rows[row]}, column {self.titles[column]!r}"
        return ValueError(f"{self.name}, {place}: {problem}")
