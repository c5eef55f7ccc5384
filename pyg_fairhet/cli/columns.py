"""Show how each column would be read, and change nothing.

Options such as --categories, --numbers and --ignore overrule a guess, here as in audit and debias.
"""

from argparse import ArgumentParser, Namespace

from pyg_fairhet.cli import _tables


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("nodes", help=_tables.NODES_HELP)
    _tables.add_table_arguments(parser)


def run(args: Namespace) -> None:
    table = _tables.read(args, link_similar=False)
    print(table.schema)
    print(table.links or "There is no edge table.")
