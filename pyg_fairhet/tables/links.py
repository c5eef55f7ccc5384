"""The edge table, matched to the rows of the node table."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyg_fairhet.tables.cells import MISSING
from pyg_fairhet.tables.decimals import read_numbers
from pyg_fairhet.tables.ids import Ids, distinct_ids, whole_numbers
from pyg_fairhet.tables.sheet import Sheet, first_true, spelling_key, words_of

_END_NAMES = (("source", "target"), ("from", "to"), ("src", "dst"))
# Words in the name of a link's end that do not name a kind of thing.
_NO_KIND = (
    r"\d+|id\b|\b(.|no|nr|number|source|target|from|to|src|dst|tgt|dest|start|end|head|tail|left"
    r"|right|first|second|other|node|vertex|column|whom?|ego|alter|friend|follow\w+|neighbou?r"
    r"|contact|colleague|peer|partner|spouse|manager|referrer|sender|receiver|recipient|calle[re]"
    r"|parent|child|citing|cited)\b"
)
# Among fewer rows, the ids at one end can be the lowest few by chance.
_FEW_ROWS = 30


@dataclass(frozen=True)
class Links:
    """An edge table.

    Attributes:
        sheet: Its cells.
        ends: The two columns that hold ids.
        pairs: The nodes that each row links, of shape ``[2, rows]``.
        directed: Whether a link runs from its first end to its second only.
        weight: The column of weights.
        weights: Each row's weight.
        items: The ids at the second end, if they are another kind of thing than the nodes.
    """

    sheet: Sheet
    ends: tuple[int, int]
    pairs: np.ndarray
    directed: bool = False
    weight: int | None = None
    weights: np.ndarray | None = None
    items: pa.Array | None = None

    @property
    def bipartite(self) -> bool:
        """Whether the links join two kinds of thing."""
        return self.items is not None

    def __str__(self) -> str:
        first, second = (repr(self.sheet.titles[end]) for end in self.ends)
        text = f"from {first} to {second}" if self.directed else f"between {first} and {second}"
        if self.bipartite:
            text += ", which is another kind of thing"
        if self.weight is not None:
            text += f", weighted by {self.sheet.titles[self.weight]!r}"
        return f"Links run {text}."


def read_links(
    sheet: Sheet,
    ids: Ids,
    *,
    source: str | None,
    target: str | None,
    weight: str | Literal[False] | None,
    directed: bool,
    bipartite: bool | None,
    decimal: str | None,
) -> Links:
    """Find the columns of ids and of weights in ``sheet``, and the node that each id names."""
    if len(sheet.header) < 2:
        raise ValueError(f"{sheet.name} needs two columns of ids, but has one. Check --delimiter")
    if source is None and target is None:
        ends = _find_ends(sheet, ids, weight, bool(bipartite))
    elif source is None or target is None:
        raise ValueError("Give both --source and --target, or neither")
    else:
        ends = sheet.find(str(source), "--source"), sheet.find(str(target), "--target")
    if len(sheet) == 0:
        raise ValueError(f"{sheet.name} has a header alone, and no links below it")
    if bipartite and directed:
        raise ValueError("Links between two kinds of thing run both ways, so drop --directed")

    items, second = distinct_ids(sheet.columns[ends[1]]) if bipartite else (None, None)
    rows = [ids.rows(sheet.columns[ends[0]])]
    rows.append(ids.rows(sheet.columns[ends[1]]) if second is None else second)
    if count := rows[0].null_count + rows[1].null_count:
        row = first_true(pc.or_(rows[0].is_null(), rows[1].is_null()))
        end = ends[1] if rows[0][row].is_valid else ends[0]
        problem = f"{ids.unknown(sheet.columns[end][row])} Wrong cells in all: {count:,}."
        if not bipartite and min(found.null_count for found in rows) == 0 and count > 1:
            problem += " If this column holds another kind of thing, pass --bipartite."
        if row == 0:
            problem += " If this row is the header, set --edge-skip-rows"
        raise sheet.error(row, end, problem)
    if not bipartite and rows[0].equals(rows[1]):
        raise ValueError(f"{sheet.name} is no list of links: each row names the same node twice")
    pairs = np.stack([found.to_numpy() for found in rows])
    if bipartite is None:
        _refuse_two_kinds(sheet, ids, ends, pairs)
    column = _find_weight(sheet, weight)
    weights = None if column is None else _read_weights(sheet, column, decimal)
    return Links(sheet, ends, pairs, directed, column, weights, items)


def _find_weight(sheet: Sheet, weight: str | Literal[False] | None) -> int | None:
    if weight is None:
        return next((i for i, n in enumerate(sheet.header) if spelling_key(n) == "weight"), None)
    return sheet.find(weight, "--edge-weight") if weight else None


def _read_weights(sheet: Sheet, column: int, decimal: str | None) -> np.ndarray:
    weights = read_numbers(sheet, column, decimal, MISSING)
    if (row := first_true(~(weights >= 0))) >= 0:
        problem = "a weight must be a number from 0 up. For links with none, pass --edge-weight ''"
        raise sheet.error(row, column, problem)
    return weights


def _kind(name: str) -> str:
    """The kind of thing that a column is named after, as ``customer`` for ``from_customer_id``."""
    return " ".join(re.sub(_NO_KIND, "", re.sub(r"\d+", " ", words_of(name))).split())


def _refuse_two_kinds(sheet: Sheet, ids: Ids, ends: tuple[int, int], pairs: np.ndarray) -> None:
    """Ask, if ids may match only because two kinds of thing are both numbered."""
    if ids.keys.type != pa.int64():
        return
    first, second = (_kind(sheet.header[end]) for end in ends)
    named_apart = bool(first and second and first != second)
    # A few merchants, numbered from the start, would take the lowest ids of the customers.
    keys = ids.keys.to_numpy()
    few, many = sorted((keys[np.bincount(end, minlength=len(keys)) > 0] for end in pairs), key=len)
    lowest_few = 1 < len(few) <= len(many) / 2 and (keys <= few.max()).sum() <= len(few) + 1
    if named_apart or (lowest_few and len(many) >= _FEW_ROWS):
        first, second = (sheet.titles[end] for end in ends)
        raise ValueError(
            f"{sheet.name}: {first!r} and {second!r} may be two kinds of thing, each with its own "
            "numbers. If so, pass --bipartite. If both are in the node table, pass --no-bipartite"
        )


def _restore_first_row(sheet: Sheet, ids: Ids) -> None:
    """Put the header back among the rows if it holds ids or numbers, and so is a link."""
    if sheet.header_row is None:
        return
    cells = [pa.array([name or None], pa.string()) for name in sheet.header]
    filled = [cell for cell in cells[:2] if cell.null_count == 0]
    if all(whole_numbers(cell) is None and ids.rows(cell).null_count for cell in filled):
        names = ", ".join(sheet.header[:2])  # It could be a link between two unknown ids.
        sheet.notes.append(f"{sheet.short_name}: row {sheet.header_row} ({names}) is its header.")
        return
    sheet.columns = [pa.concat_arrays(parts) for parts in zip(cells, sheet.columns, strict=True)]
    sheet.rows = np.insert(sheet.rows, 0, sheet.header_row)
    sheet.header = ["source", "target", *[""] * (len(cells) - 2)]
    sheet.notes.append(f"{sheet.short_name} has no header, so its first row is a link too.")


def _row_end_first(sheet: Sheet, ids: Ids, ends: list[int]) -> tuple[int, int]:
    """The two ends, if it is clear which holds nodes: it alone has their ids, or their name."""
    if len(ends) == 2:
        fitting = [end for end in ends if ids.rows(sheet.columns[end]).null_count == 0]
        if len(fitting) != 1 and ids.column is not None:
            name = spelling_key(ids.sheet.header[ids.column])
            fitting = [end for end in ends if spelling_key(sheet.header[end]) == name]
        if len(fitting) == 1:
            return fitting[0], ends[1 - ends.index(fitting[0])]
    raise ValueError(
        f"{sheet.name}: name the column with ids of the node table as --source, and that with the "
        f"other kind of thing as --target, from {', '.join(sheet.titles[:40])}"
    )


def _find_ends(
    sheet: Sheet, ids: Ids, weight: str | Literal[False] | None, bipartite: bool
) -> tuple[int, int]:
    """The two columns that hold ids, unless the table looks like something other than links."""
    keys = set(map(spelling_key, sheet.header))
    for source, target in _END_NAMES:
        if source in keys and target in keys:
            return sheet.find(source, "--source"), sheet.find(target, "--target")
    _restore_first_row(sheet, ids)
    if len(sheet) == 0:
        return 0, 1
    weights = _find_weight(sheet, weight or None)
    ends = [place for place in range(len(sheet.columns)) if place != weights]
    if bipartite:
        return _row_end_first(sheet, ids, ends)
    if len(ends) > 2:
        starts = {place: sheet.columns[place][:1000] for place in ends}
        ends = [i for i, some in starts.items() if ids.rows(some).null_count < len(some) / 2]
    attributes = {name for i, name in enumerate(ids.sheet.header) if i != ids.column}
    words = {name for name in sheet.header if name and not name.isdecimal()}
    if len(sheet) == len(ids.cells) and words & attributes:
        problem = "looks like a table of nodes, with a row for each"
    elif len(ends) >= len(sheet) > 1 and len(ends) > 3:
        problem = "looks like an adjacency matrix, or like links that run across the columns"
    elif len(ends) == 2:
        return ends[0], ends[1]
    elif any(sheet.header[2:]):
        problem = f"has {len(ends)} columns that could hold ids"
        if len(ends) == 1:
            problem = "has ids of nodes in one column only, so it may need --bipartite"
    else:
        return 0, 1
    raise ValueError(
        f"{sheet.name} {problem}. Give a row for each link, and name its two ends with --source "
        f"and --target, from {', '.join(sheet.titles[:40])}"
    )
