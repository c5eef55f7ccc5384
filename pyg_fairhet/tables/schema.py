"""How to read each column of a node table. A schema holds no rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from pyg_fairhet.tables.cells import Values, to_categories, to_numbers
from pyg_fairhet.tables.decimals import guess_numbers
from pyg_fairhet.tables.sheet import Sheet


@dataclass(frozen=True)
class Column:
    """How to read one column.

    Attributes:
        feature: How it enters ``x``. Rare values of a ``"pooled category"`` count as one.
        holds: What it was found to hold, if it is no feature for that reason.
        decimal: The decimal mark of a column of numbers, or ``None`` for text.
        missing: What means no value, besides an empty cell.
        bins: Where a sensitive column is cut into groups.
    """

    feature: Literal["number", "category", "pooled category"] | None = None
    holds: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    bins: tuple[float, ...] = ()


@dataclass(frozen=True)
class Schema:
    """The columns of a node table by name, and their roles. Printing it gives a table.

    Attributes:
        columns: How to read each column.
        sens: The sensitive columns.
        id: The column of ids.
        label: The column of outcomes.
        positive: The label that is class 1.
        split: The column that assigns rows to training, validation and test.
        delimiter: That of the file. New files with the same one share its decimal marks.
        decimal: The decimal mark, if it was given.
        missing: What means no value in a column that was not read.
    """

    columns: dict[str, Column]
    sens: tuple[str, ...]
    id: str | None = None
    label: str | None = None
    positive: str | None = None
    split: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()

    @property
    def features(self) -> list[str]:
        """The columns that enter ``x``."""
        return [name for name, column in self.columns.items() if column.feature]

    def parse(
        self, sheet: Sheet, names: Iterable[str], decimal: str | None = None
    ) -> dict[str, Values]:
        """The values of some columns, wherever they stand in ``sheet``."""
        places = sheet.find_saved(names)
        columns = {place: self.columns[name] for name, place in places.items()}
        marks = {place: column.decimal for place, column in columns.items() if column.decimal}
        missing = {place: columns[place].missing for place in marks}
        same_form = sheet.delimiter == self.delimiter
        numbers = guess_numbers(sheet, missing, decimal, marks if same_form else None)
        values: dict[str, Values] = {}
        for name, place in places.items():
            if place in numbers:
                values[name] = numbers[place][1]
            elif place in marks:  # It is mostly text now, and this names the first bad cell.
                values[name] = to_numbers(sheet, place, decimal or marks[place], missing[place])
            else:
                values[name] = to_categories(sheet.columns[place], columns[place].missing)
        return values

    def __str__(self) -> str:
        label = "label" if self.positive is None else f"label, favourable: {self.positive}"
        roles = {self.id: "id", self.label: label, self.split: "split"}
        roles |= dict.fromkeys(self.sens, "sens")
        rows = [(roles.get(name), c.feature, c.holds) for name, c in self.columns.items()]
        frame = pd.DataFrame(rows, list(self.columns), ["role", "feature", "left out, as it holds"])
        return frame.fillna("").to_string()
