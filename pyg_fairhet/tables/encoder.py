"""Columns of a table as columns of ``x``, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_fairhet.core.groups import OTHER
from pyg_fairhet.tables.cells import Values, as_categories
from pyg_fairhet.tables.schema import Schema
from pyg_fairhet.tables.sheet import MAX_VALUES, spelling_key
from pyg_fairhet.tables.sources import Source, read_sheet

# A category column keeps its commonest values, and pools the rest.
MAX_LEVELS = 30
# Values become names of features, which reports show. So from this many rows, one that fewer
# than LEAST_COUNT rows share is pooled too.
MANY_ROWS, LEAST_COUNT = 100, 5
ABSENT = "(missing)"
# The decimal places that a column may be found to have. -3 is whole thousands.
DIGITS = range(-3, 7)


@dataclass(frozen=True)
class Feature:
    """What was learnt about one column.

    Attributes:
        name: The column's name.
        median: What stands in for a missing number.
        digits: The decimal places that its numbers have, if they have few.
        levels: A category's values. Each has a column of ``x``, but for the first of two.
    """

    name: str
    median: float | None = None
    digits: int | None = None
    levels: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """The names of its columns of ``x``."""
        marked = self.levels[1:] if len(self.levels) == 2 else self.levels
        return [f"{self.name}={level}" for level in marked] or [self.name]

    def encode(self, values: Values) -> np.ndarray:
        """Its columns of ``x``. An unseen category counts as ``(other)``, or else marks none."""
        if self.median is not None:
            return np.where(np.isnan(values), self.median, values)[:, None]
        marked = [1] if len(self.levels) == 2 else range(len(self.levels))
        return positions(as_categories(values), self.levels)[:, None] == np.array(marked, np.int8)

    def decode(self, x: np.ndarray) -> np.ndarray:
        """The numbers, or the positions in ``levels``, that its columns of ``x`` stand for."""
        if len(self.levels) == 2:
            return np.where(x[:, 0] > 0, 1, 0)
        if self.levels:
            return np.where(x.any(1), x.argmax(1), -1)
        # A value with more decimal places than its neighbours would show that it was moved.
        return x[:, 0] if self.digits is None else x[:, 0].astype(float).round(self.digits) + 0.0


@dataclass(frozen=True)
class Encoder:
    """Turns rows into ``x``, by a schema and the medians and categories of the fitted rows."""

    schema: Schema
    features: tuple[Feature, ...]

    @classmethod
    def fit(cls, schema: Schema, values: Mapping[str, Values]) -> Self:
        """Learn from the ``values`` of the schema's features."""
        features = (_fit(n, values[n], schema.columns[n].feature) for n in schema.features)
        return cls(schema, tuple(features))

    @property
    def names(self) -> list[str]:
        """The names of the columns of ``x``."""
        return [name for feature in self.features for name in feature.names]

    @property
    def places(self) -> list[slice]:
        """The columns of ``x`` that each feature takes."""
        stops = accumulate((len(feature.names) for feature in self.features), initial=0)
        return [slice(start, stop) for start, stop in pairwise(stops)]

    def __call__(self, rows: Source) -> Tensor:
        """``x`` for new rows, whose columns are found by name."""
        sheet = read_sheet(rows, "the table").without_copies()
        return self.encode(self.schema.parse(sheet, self.schema.features))

    def encode(self, values: Mapping[str, Values]) -> Tensor:
        """``x`` for columns that are already parsed."""
        num_rows, width = len(values[self.features[0].name]), self.places[-1].stop
        if num_rows * width > MAX_VALUES:
            raise ValueError(
                f"{num_rows:,} rows of {width:,} features are over the limit of {MAX_VALUES:,} "
                "values. Leave some columns out with --ignore"
            )
        x = np.empty((num_rows, width), np.float32, order="F")
        for feature, place in zip(self.features, self.places, strict=True):
            x[:, place] = feature.encode(values[feature.name])
        return torch.from_numpy(x).contiguous()


def positions(found: pd.Categorical, levels: Sequence[str]) -> np.ndarray:
    """Each value's place in ``levels``. An unseen one has that of ``(other)``, or else -1."""
    place = {spelling_key(level): i for i, level in enumerate(levels)}
    codes = [place.get(spelling_key(value), place.get(OTHER, -1)) for value in found.categories]
    return np.array([*codes, place.get(ABSENT, -1)], np.int8)[found.codes]


def common_levels(counts: np.ndarray, pool_rare: bool) -> np.ndarray:
    """The places in ``counts`` of the values that are not pooled."""
    kept = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVELS])
    return kept[counts[kept] >= LEAST_COUNT] if pool_rare else kept


def _fit(name: str, values: Values, kind: str | None) -> Feature:
    if kind == "number":  # The lower median is a value that occurs, so that 0/1 columns stay so.
        known = values[~np.isnan(values)]
        some = known[:: len(known) // 10_000 + 1]
        digits = next((d for d in DIGITS if (some.round(d) == some).all()), None)
        return Feature(name, float(np.quantile(known, 0.5, method="lower")), digits)
    found = as_categories(values)
    pool_rare = kind == "pooled category" and len(found) >= MANY_ROWS
    levels = list(found.categories[common_levels(found.value_counts().to_numpy(), pool_rare)])
    if len(levels) < len(found.categories) and OTHER not in levels:
        levels.append(OTHER)
    if found.isna().any():
        levels.append(ABSENT)
    return Feature(name, levels=tuple(levels))
