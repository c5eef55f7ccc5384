"""Guessing which columns hold numbers, and with which decimal mark."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_fairhet.tables.cells import parse_numbers, sample, to_numbers, without
from pyg_fairhet.tables.sheet import Sheet, contains, first_true


def guess_numbers(
    sheet: Sheet,
    missing: Mapping[int, Sequence[str]],
    decimal: str | None,
    expected: Mapping[int, str] | None = None,
) -> dict[int, tuple[str, np.ndarray]]:
    """The decimal mark and the values of those columns in ``missing`` that hold numbers.

    ``missing`` has each column's marks for no value. Where the numbers do not show the decimal
    mark, a column has its ``expected`` one.
    """
    readings = {i: _readings(sheet, i, decimal or ".,", marks) for i, marks in missing.items()}
    # A column such as 1,234 can be read in two ways. The file's other columns settle which.
    evident = {mark for found in readings.values() if len(found) == 1 for mark in found}
    usual = next(iter(evident)) if len(evident) == 1 else "."
    numbers = {}
    for column, found in readings.items():
        if len(found) == 2 and len(evident) != 1:
            if expected is not None:
                numbers[column] = expected[column], found[expected[column]]
                continue
            _refuse_ambiguity(sheet, column, found["."], found[","])
        if found:
            mark = usual if usual in found else next(iter(found))
            numbers[column] = mark, found[mark]
    return numbers


def read_numbers(
    sheet: Sheet, column: int, decimal: str | None, missing: Sequence[str]
) -> np.ndarray:
    """A column that must hold numbers."""
    found = guess_numbers(sheet, {column: missing}, decimal)
    return found[column][1] if found else to_numbers(sheet, column, decimal or ".", missing)


def _readings(
    sheet: Sheet, column: int, marks: str, missing: Sequence[str]
) -> dict[str, np.ndarray]:
    """A column's numbers under each decimal mark that fits. Mostly text has none."""
    cells, best = sheet.columns[column], marks[0]
    if cells.type == pa.string():
        some = without(sample(cells), missing).drop_null()
        if len(some) and not pc.match_substring_regex(some, r"\d").true_count:
            return {}
        misfits = {mark: parse_numbers(some, mark).null_count for mark in marks}
        best = min(marks, key=misfits.__getitem__)
        if len(some) and misfits[best] >= len(some) / 2:
            return {}
    if not contains(cells, ".,"):
        return dict.fromkeys(marks, to_numbers(sheet, column, best, missing))
    found = {}
    for mark in marks:
        if misfits[mark] == 0:
            with suppress(ValueError):
                found[mark] = to_numbers(sheet, column, mark, missing)
    return found or {best: to_numbers(sheet, column, best, missing)}  # That names the bad cell.


def _refuse_ambiguity(sheet: Sheet, column: int, point: np.ndarray, comma: np.ndarray) -> None:
    cells, row = sheet.columns[column], first_true(np.abs(point - comma) > 0)
    if row >= 0 and (sheet.delimiter == ";" or contains(cells, ",")):
        problem = f"{cells[row].as_py()!r} can mean {point[row]:.15g} or {comma[row]:.15g}"
        raise sheet.error(row, column, f"{problem}. Say which with --decimal . or --decimal ,")
