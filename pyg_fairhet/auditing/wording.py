"""Names and rates as they stand in sentences."""

import math
from collections.abc import Sequence

from pyg_fairhet.auditing.figures import Band, Rate


def listed(names: Sequence[str], most: int = 3) -> str:
    """The first names in quotation marks, and how many more there are."""
    words = [f"“{name}”" for name in names[:most]]
    if len(names) > most:
        words.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def percent(value: float) -> str:
    """A share, as the sentences and the tables both round it."""
    return f"{value:z.1%}" if math.isfinite(value) else "n/a"


def both_rates(groups: Sequence[str], rates: Sequence[Rate]) -> str:
    """Such as ``75.0% for “f” (3 of 4) and 25.0% for “m” (1 of 4)``."""
    return " and ".join(
        f"{percent(rate.value)} for “{group}” ({rate.count:,} of {rate.total:,})"
        for group, rate in zip(groups, rates, strict=True)
    )


def amount(value: float) -> str:
    """A quantity of any size, in few digits."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.4g}"


def span(band: Band) -> str:
    """The values in a band, in words."""
    return " to ".join(dict.fromkeys(map(amount, (band.low, band.high))))
