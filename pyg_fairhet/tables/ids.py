"""The ids by which links name the rows of the node table."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_fairhet.core.names import did_you_mean
from pyg_fairhet.tables.schema import Schema
from pyg_fairhet.tables.sheet import Sheet, first_true
from pyg_fairhet.tables.sources import Source

# A suggestion for an unknown id is sought among this many of its neighbours in sorted order.
_NEARBY = 2000
_WHOLE = r"^-?\d+(\.0*|(\.\d+)?[eE]\+?\d+)?$"


class Ids:
    """The ids of the nodes: a column's cells, or without one the row numbers from 0.

    Whole numbers match however they are written, as 7, 7.0 or 7e0. Text must match exactly.
    """

    def __init__(self, sheet: Sheet, column: int | None) -> None:
        self.sheet, self.column = sheet, column
        self.cells = pa.array(np.arange(len(sheet))) if column is None else sheet.columns[column]
        if column is not None and self.cells.null_count:
            raise sheet.error(first_true(self.cells.is_null()), column, "the id is empty")
        numbers = whole_numbers(self.cells)
        if numbers is not None and np.diff(np.sort(numbers)).all():
            self.keys = numbers
            return
        self.keys = _text(self.cells)
        first = pc.index_in(self.keys, self.keys).to_numpy()
        if column is not None and (row := first_true(first != np.arange(len(first)))) >= 0:
            problem = f"the id '{self.cells[row]}' repeats row {sheet.rows[first[row]]}"
            raise sheet.error(row, column, problem)

    def rows(self, cells: pa.Array) -> pa.Array:
        """The row of each id in ``cells``, or null if there is no such id."""
        if self.keys.type == pa.int64():
            numbers = whole_numbers(cells)
            if numbers is None:  # So that the bad cells alone are unknown.
                whole = pc.match_substring_regex(_text(cells), _WHOLE)
                numbers = whole_numbers(pc.if_else(whole, cells, None))
            if numbers is not None:
                return pc.index_in(numbers, self.keys)
        return pc.index_in(_text(cells), self.keys.cast(pa.string()))

    def unknown(self, cell: pa.Scalar) -> str:
        """Why ``cell`` names no node."""
        if not cell.is_valid:
            return "the id is empty."
        text = cell.cast(pa.string()).as_py()
        if self.column is None:
            return (
                f"{text!r} is not a row number from 0 to {len(self.cells) - 1}. If links name "
                "nodes by a column of ids, give that column as --id."
            )
        known = self.cells.cast(pa.string()).sort()
        place = pc.less(pc.utf8_lower(known), text.lower()).true_count
        nearby = known[max(place - _NEARBY, 0) : place + _NEARBY].to_pylist()
        return (
            f"{text!r} is not an id in column {self.sheet.titles[self.column]!r} of "
            f"{self.sheet.name}.{did_you_mean(text, nearby)}"
        )


def check_row_numbers(nodes: Source, ids: Ids, schema: Schema) -> None:
    """Refuse to read links as row numbers if they may mean a column of ids, or an index."""
    for (name, column), cells in zip(schema.columns.items(), ids.sheet.columns, strict=True):
        suspect = column.holds in ("ids", "values under no name")
        if suspect and not ids.rows(cells).equals(ids.rows(ids.cells)):
            raise ValueError(
                f"{ids.sheet.name}: column {name!r} looks like ids. Pass --id {name!r} if links "
                f"use them, or --ignore {name!r} if links use row numbers from 0"
            )
    positions = pd.RangeIndex(len(ids.sheet))
    if isinstance(nodes, pd.DataFrame) and not nodes.index[ids.sheet.rows].equals(positions):
        raise ValueError(
            "Without its empty rows, the node table's index is not 0, 1, 2, ... If links use the "
            "index, pass nodes.dropna(how='all').rename_axis('id') and id='id'. If they use "
            "positions, pass nodes.dropna(how='all').reset_index(drop=True)"
        )


def distinct_ids(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The ids in ``cells``, sorted, and each cell's place among them."""
    numbers = whole_numbers(cells)
    padded = cells.type == pa.string() and pc.any(pc.match_substring_regex(cells, r"^0\d")).as_py()
    keys = _text(cells) if numbers is None or padded else numbers
    distinct = keys.drop_null().unique().sort()
    return distinct, pc.index_in(keys, distinct)


def _text(cells: pa.Array) -> pa.Array:
    text = cells.cast(pa.string())
    return pc.utf8_normalize(text, "NFD") if pc.string_is_ascii(text).false_count else text


def whole_numbers(cells: pa.Array) -> pa.Array | None:
    """The cells as 64-bit integers, if all are whole numbers that can be read exactly."""
    if not pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(pa.int64())  # A cast that fails is slow, so fail early.
            return cells.cast(pa.int64())
    with suppress(pa.ArrowInvalid):
        cells[:100].cast(pa.float64())
        numbers = cells.cast(pa.float64())
        if (pc.max(pc.abs(numbers)).as_py() or 0) < 2**53:
            return numbers.cast(pa.int64())
    return None
