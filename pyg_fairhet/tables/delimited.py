"""Delimited text as columns of cells. CleverCSV finds the delimiter, and Arrow parses."""

import codecs
import csv
import io
from itertools import islice
from typing import NamedTuple

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.csv

from pyg_fairhet.core.checks import check_count

# The delimiter and the header are taken from this many lines, and about this many characters.
SAMPLE_LINES, SAMPLE_SIZE = 60, 3000


class Header(NamedTuple):
    """How a text file starts.

    Attributes:
        delimiter: The character between cells.
        names: The header's cells.
        row: The header's number, from 1.
        width: The number of cells in a row below it.
        size: The number of bytes up to its end.
        titled: Whether text above it was passed over unasked.
    """

    delimiter: str
    names: list[str]
    row: int
    width: int
    size: int
    titled: bool


def to_utf8(content: bytes, name: str, encoding: str) -> bytes:
    """The text in UTF-8, with no byte-order mark."""
    try:
        return content.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except LookupError as error:
        raise ValueError(f"--encoding {encoding!r} is not a known text encoding") from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{name}, line {line}: the text is not in {error.encoding}. Name its encoding, such "
            "as --encoding cp1252 for a file from Excel in Western Europe or the Americas"
        ) from error


def read_header(content: bytes, name: str, delimiter: str | None, skip_rows: int | None) -> Header:
    """Find the header: the first row after ``skip_rows``, or the first that is mostly filled."""
    if skip_rows is not None:
        check_count(skip_rows, "skip_rows")
    lines = list(islice(_lines(content), (skip_rows or 0) + SAMPLE_LINES))
    if delimiter is None:
        sample = lines[skip_rows:]
        sample = sample[: max(SAMPLE_SIZE // max(map(len, sample), default=1), 8)]
        dialect = clevercsv.Sniffer().sniff("".join(sample).replace("\0", ""), ",;\t|")
        delimiter = dialect.delimiter if dialect and dialect.delimiter else " "
    elif len(delimiter := delimiter.replace(r"\t", "\t")) != 1:
        raise ValueError(f"--delimiter must be one character, got {delimiter!r}")

    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    records = [([cell.strip() for cell in cells], reader.line_num) for cells in reader]
    filled = [sum(map(bool, cells)) for cells, _ in records]
    if not any(filled[skip_rows:]):
        raise ValueError(f"{name} is empty")
    least = max(filled) // 2 if skip_rows is None else 0
    top = next(i for i in range(skip_rows or 0, len(filled)) if filled[i] > least)
    names, used = records[top]
    widths = [len(cells) for cells, _ in records[top + 1 :] if any(cells)] or [len(names)]
    width = max(set(widths), key=widths.count)
    width = len(names) if any(names[width:]) else width
    size = len("".join(lines[:used]).encode())
    titled = skip_rows is None and any(filled[:top])
    return Header(delimiter, names[:width], top + 1, width, size, titled)


def read_cells(content: bytes, name: str, header: Header) -> tuple[list[pa.Array], np.ndarray]:
    """The columns of text below the header, and the number of each row."""
    first, quoted = header.row + 1, b'"' in content
    names = list(map(str, range(header.width)))
    blank: list[int] = []
    ragged = []

    def skip_if_blank(row: pa.csv.InvalidRow) -> str:
        if row.text.replace(header.delimiter, "").strip():
            ragged.append(row)
            return "error"
        blank.append(row.number - 1)
        return "skip"

    try:
        table = pa.csv.read_csv(
            pa.py_buffer(content)[header.size :] or pa.py_buffer(b"\n"),
            # Only on one thread does Arrow number the rows that do not fit.
            pa.csv.ReadOptions(use_threads=False, block_size=2**22, column_names=names),
            pa.csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=skip_if_blank,
            ),
            pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        raise ValueError(
            f"{name}, row {first + ragged[0].number - 1}: expected {header.width} cells separated "
            f"by {header.delimiter!r}, got {ragged[0].actual_columns} in {ragged[0].text[:80]!r}. "
            "Mend the row, or set --delimiter or --skip-rows"
        ) from error

    count = len(table) + len(blank)
    if quoted and content.count(b"\n", header.size, -1) + 1 != count:
        _check_quotes(content[header.size :], name, header)
    rows = np.arange(first, first + count)
    return table.columns, np.delete(rows, blank) if blank else rows


def _lines(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _check_quotes(body: bytes, name: str, header: Header) -> None:
    """Arrow lets a stray quotation mark swallow the rows after it, and the csv module does not."""
    row = header.row + 1
    try:
        for _ in csv.reader(_lines(body), delimiter=header.delimiter, strict=True):
            row += 1
    except csv.Error as error:
        raise ValueError(f"{name}, row {row}: a quotation mark is not closed") from error
