"""Tables of people and links, read into a graph and written back.

One of the ``sources`` becomes a ``sheet`` of cells, from which ``guessing`` makes a ``schema``. The
``encoder``, ``roles`` and ``links`` follow it to give the graph. ``reader`` joins these steps into
a ``table``. ``repair`` carries a fit over to any rows, and ``writing`` goes back to files.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyg_fairhet.tables.reader import Table, read_table

__all__ = ["Table", "read_table"]


def __getattr__(name: str) -> object:
    """Load the reader on first use, as it imports pandas and pyarrow."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pyg_fairhet.tables import reader

    return getattr(reader, name)
