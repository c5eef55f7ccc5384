"""Repair new rows as `debias` repaired its table.

Columns are found by name, in any order. Those that are no features are copied.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from pyg_fairhet.cli import _tables


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder that debias wrote")
    parser.add_argument("rows", help="a table of new rows")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the CSV file to write"
    )
    _tables.add_format_arguments(parser, ["decimal", "delimiter", "encoding", "skip_rows", "sheet"])


def run(args: Namespace) -> None:
    from pyg_fairhet.tables.repair import TableRepair
    from pyg_fairhet.tables.writing import OUTPUTS, refuse_to_overwrite

    saved = [args.folder.expanduser() / name for name in OUTPUTS]
    refuse_to_overwrite(saved, [args.output.expanduser()])
    repair = TableRepair.load(args.folder)
    changes, notes = repair.write(args.rows, args.output, **_tables.table_options(args))
    _tables.note(notes)
    for change in changes:
        print(f"{change.column}: {change.cells:,} cells {change.kind}")
    print(f"A model may use these columns alone: {', '.join(repair.encoder.schema.features)}")
    print(f"Wrote {args.output}")
