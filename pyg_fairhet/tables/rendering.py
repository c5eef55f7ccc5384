"""Repaired values as cells, and as the columns of a DataFrame."""

import unicodedata
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_fairhet.core.groups import OTHER
from pyg_fairhet.tables.cells import Values, as_categories, cast_numbers
from pyg_fairhet.tables.encoder import ABSENT, Feature
from pyg_fairhet.tables.schema import Schema
from pyg_fairhet.tables.sheet import Sheet, spelling_key
from pyg_fairhet.tables.sources import Source, from_pandas


def number_cells(
    cells: pa.Array, values: np.ndarray, new: np.ndarray, replaced: np.ndarray
) -> pa.Array:
    """The ``new`` numbers where ``replaced``. Other cells keep their text, if it is plain."""
    blank = np.isnan(values)
    cells = pc.if_else(blank, None, cells) if blank.any() else cells
    if cells.type == pa.string():
        plain = cast_numbers(cells, ".")
        if plain is None or (plain.to_numpy(zero_copy_only=False) != values)[~blank].any():
            cells = pa.array(values, from_pandas=True)
    if not replaced.any():
        return cells
    texts = pa.array(new[replaced]).cast(pa.string())
    return pc.replace_with_mask(cells.cast(pa.string()), pa.array(replaced), texts)


def category_cells(
    feature: Feature, values: Values, new: np.ndarray, replaced: np.ndarray, numeric: bool
) -> pa.Array:
    """The ``new`` levels where ``replaced``, all in the fitted spelling, as EDITS saw them."""
    found, spelling = as_categories(values), {spelling_key(v): v for v in feature.levels}
    no_value = (ABSENT, OTHER) if numeric else (ABSENT,)
    texts = [None if level in no_value else level for level in feature.levels]
    texts += [None, *(spelling.get(spelling_key(value), value) for value in found.categories)]
    own = found.codes.astype(np.int64) + len(feature.levels) + 1
    return pa.array(texts, pa.string()).take(np.where(replaced, new, own))


def to_frame(
    rows: Source, sheet: Sheet, schema: Schema, cells: Mapping[str, pa.Array]
) -> pd.DataFrame:
    """``rows``, which were read as ``sheet``, with new ``cells`` in some columns."""
    titles = sheet.titles
    if isinstance(rows, pd.DataFrame):
        frame = rows.copy()
    else:
        frame = pa.table(sheet.columns, titles).to_pandas()
    places: dict[str, list[int]] = {}  # A frame may have a column twice.
    for place, title in enumerate(frame):
        places.setdefault(unicodedata.normalize("NFC", str(title).strip()), []).append(place)
    for name, place in sheet.find_saved(cells).items():
        old, numeric = sheet.columns[place], schema.columns[name].decimal is not None
        if cells[name].equals(old) and not (numeric and old.type == pa.string()):
            continue
        if titles[place] not in places:
            raise ValueError(f"{titles[place]!r} is a feature, so it cannot be in the index")
        for column in places[titles[place]]:
            frame.isetitem(column, _like(cells[name], frame.iloc[:, column], numeric))
    return frame


def _like(cells: pa.Array, column: pd.Series, numeric: bool) -> pd.Series:
    """``cells`` on the index of ``column``, and in its type if that can hold them."""
    own = from_pandas(column).type
    own = own.value_type if pa.types.is_dictionary(own) else own
    if numeric and not (pa.types.is_integer(own) or pa.types.is_floating(own)):
        own = pa.float64()
    for kind in (own, pa.float64() if numeric else pa.string()):
        with suppress(pa.ArrowException):
            cells = cells.cast(kind)
            break
    series = cells.to_pandas().set_axis(column.index)
    if isinstance(column.dtype, pd.CategoricalDtype):
        new = pd.Index(series.dropna().unique()).difference(column.dtype.categories)
        return series.astype(column.cat.add_categories(new).dtype)
    nullable = isinstance(column.dtype, pd.api.extensions.ExtensionDtype)
    if nullable and cells.type == from_pandas(column).type:
        return series.astype(column.dtype)
    return series
