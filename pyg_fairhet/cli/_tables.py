"""The arguments that the commands on tables share: the tables, and the settings of EDITS."""

import sys
from argparse import SUPPRESS, Action, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from pyg_fairhet.datasets import Table
    from pyg_fairhet.transforms import EDITS


class Option(TypedDict, total=False):
    """The keywords of ``add_argument``."""

    action: str | type[Action]
    choices: Sequence[str]
    help: str
    metavar: str
    nargs: Literal["+"]
    type: type[int] | type[float]


NODES_HELP = "a table with a row for each node, or a GraphML or GML file"
_LIST: Option = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}

# Each option is the argument of `read_table`, or of `EDITS`, that has its name. One that is not
# given is not passed, so the defaults stand in one place.
_COLUMNS: dict[str, Option] = {
    "edges": {"metavar": "FILE", "help": "the links; without them, debias links similar rows"},
    "id": {"metavar": "COLUMN", "help": "the ids that links use; without it, row numbers from 0"},
    "sens": {"action": "append", "metavar": "COLUMN", "help": "the sensitive column; may repeat"},
    "bins": {
        "nargs": "+",
        "type": float,
        "metavar": "CUT",
        "help": "where to cut --sens, as 25 60",
    },
    "label": {"metavar": "COLUMN", "help": "the outcome to predict; an empty cell is no label"},
    "positive": {"metavar": "VALUE", "help": "the label that is the good outcome"},
    "split": {"metavar": "COLUMN", "help": "the column that says train, validation or test"},
    "categories": {**_LIST, "help": "columns whose numbers or text are codes"},
    "numbers": {**_LIST, "help": "columns of quantities that were taken for ids or codes"},
    "ignore": {**_LIST, "help": "columns that are not features"},
    "source": {"metavar": "COLUMN", "help": "the column of --edges with one end of each link"},
    "target": {"metavar": "COLUMN", "help": "that with the other end"},
    "edge_weight": {"metavar": "COLUMN", "help": "that with weights (weight), or '' for none"},
    "directed": {"action": BooleanOptionalAction, "help": "whether links run one way"},
    "bipartite": {
        "action": BooleanOptionalAction,
        "help": "whether --target is another kind of thing, such as a merchant",
    },
}
_FORMAT: dict[str, Option] = {
    "missing": {**_LIST, "metavar": "TEXT", "help": "what means no value, in place of NA, ? etc."},
    "decimal": {"choices": (".", ","), "metavar": "MARK", "help": "the decimal mark, . or ,"},
    "delimiter": {"metavar": "CHAR", "help": r"what separates cells, such as ';' or '\t'"},
    "encoding": {"metavar": "NAME", "help": "such as cp1252, if not UTF-8 or UTF-16"},
    "skip_rows": {"type": int, "metavar": "N", "help": "rows above the node table's header"},
    "edge_skip_rows": {"type": int, "metavar": "N", "help": "rows above the edge table's header"},
    "sheet": {"metavar": "NAME", "help": "the sheet of a workbook that holds the nodes"},
    "edge_sheet": {"metavar": "NAME", "help": "that which holds the links"},
}
_EDITS: dict[str, Option] = {
    "attribute": {"choices": ("reweight", "transport", "none"), "help": "how to repair features"},
    "structure": {"action": "store_false", "help": "leave the links as they are"},
    "budget": {"type": float, "help": "the most links to add or remove, as a share of all"},
    "mask_threshold": {"type": float, "help": "the gap, in deviations, that masks a column"},
    "z": {"type": int, "help": "mask this many features instead, the most biased"},
    "strength": {"type": float, "help": "how far transport goes, from 0 to 1"},
    "protect": {**_LIST, "help": "columns to leave as they are"},
    "hops": {"type": int, "help": "the depth of propagation to debias"},
    "seed": {"type": int, "help": "fixes every random choice"},
    "variant": {"choices": ("default", "paper"), "help": "'paper' is the published algorithm"},
}
_PAPER: dict[str, Option] = {
    "epochs": {"type": int},
    **{n: {"type": float} for n in ("alpha", "mu1", "mu2", "mu3", "mu4", "c", "r", "candidates")},
}


def add_shared_arguments(parser: ArgumentParser) -> None:
    """Add the options of the reader and of EDITS."""
    add_table_arguments(parser)
    _add_group(parser, "EDITS", _EDITS)
    _add_group(parser, "EDITS with --variant paper", _PAPER)


def add_table_arguments(parser: ArgumentParser) -> None:
    """Add the options of the reader."""
    _add_group(parser, "tables", _COLUMNS)
    add_format_arguments(parser, _FORMAT)


def add_format_arguments(parser: ArgumentParser, names: Iterable[str]) -> None:
    """Add some of the options that describe a file."""
    _add_group(parser, "file format, for when a message asks", {n: _FORMAT[n] for n in names})


def _add_group(parser: ArgumentParser, title: str, options: dict[str, Option]) -> None:
    group = parser.add_argument_group(title)
    for name, settings in options.items():
        flag = "--no-structure" if name == "structure" else f"--{name.replace('_', '-')}"
        group.add_argument(flag, dest=name, default=SUPPRESS, **settings)


def table_options(args: Namespace) -> dict[str, Any]:
    """The reader's options that were given."""
    return {name: value for name, value in vars(args).items() if name in _COLUMNS | _FORMAT}


def read(args: Namespace, link_similar: bool, **overrides: object) -> "Table":
    """Read the tables, and print the reader's notes.

    Args:
        link_similar: Whether to link similar rows if the input brings no links.
        overrides: Passed to ``read_table``.
    """
    if "sens" not in args:
        raise ValueError("--sens must name the sensitive column, as in --sens gender")
    from pyg_fairhet.datasets import read_table
    from pyg_fairhet.tables.networks import is_network_file

    options = table_options(args)
    if not link_similar and not is_network_file(args.nodes):
        options.setdefault("edges", False)
    options.update(seed=getattr(args, "seed", 0), **overrides)
    table = read_table(args.nodes, **options)
    note(table.notes)
    return table


def note(messages: Iterable[str]) -> None:
    """Print what was assumed."""
    for message in messages:
        print(f"Note: {message}", file=sys.stderr)


def edits(args: Namespace, protect: list[int]) -> "EDITS":
    """The transform that the options describe, where ``protect`` holds columns of ``x``."""
    from pyg_fairhet.transforms import EDITS

    settings = {name: value for name, value in vars(args).items() if name in _EDITS | _PAPER}
    if settings.get("attribute") == "none":
        settings["attribute"] = None
    settings["protect"] = protect
    return EDITS(**settings, progress=sys.stderr.isatty())


def protected(args: Namespace, table: "Table") -> list[int]:
    """The columns of ``x`` that ``--protect`` names."""
    return [column for name in getattr(args, "protect", ()) for column in table.columns_of(name)]


def inputs(args: Namespace) -> list[str]:
    """The files that the command reads."""
    return [path for path in (args.nodes, getattr(args, "edges", None)) if path is not None]
