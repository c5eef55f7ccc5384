"""Matching a name as the user typed it."""

import difflib
from collections.abc import Iterable


def fold(name: str) -> str:
    """``name`` without what makes no difference to it: case, hyphens and outer spaces."""
    return name.strip().casefold().replace("-", "_")


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """A sentence to append to an error, or nothing if no ``known`` name is close.

    Example:
        >>> "Unknown dataset." + did_you_mean("Bial", ["bail", "german"])
        "Unknown dataset. Did you mean 'bail'?"
    """
    folded = {fold(str(entry)): entry for entry in known}
    close = difflib.get_close_matches(fold(str(name)), folded, n=1)
    return f" Did you mean {folded[close[0]]!r}?" if close else ""
