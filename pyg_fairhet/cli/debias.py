"""Remove group bias from a table of nodes and a table of links.

It writes both tables anew, lists of what changed, and the repair that `apply` gives to new rows.
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from pyg_fairhet.cli import _tables


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("nodes", help=_tables.NODES_HELP)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write"
    )
    parser.add_argument("--no-label", action="store_true", help="the table holds no outcome")
    _tables.add_shared_arguments(parser)


def run(args: Namespace) -> None:
    if ("label" in args) == args.no_label:
        raise ValueError(
            "Name the outcome with --label COLUMN, so that it stays as it is, or else say with "
            "--no-label that the table has none"
        )
    from pyg_fairhet.tables.link_graph import ROW
    from pyg_fairhet.tables.writing import OUTPUTS, WITHHELD, output_paths

    output_paths(_tables.inputs(args), args.output)
    _tables.edits(args, [])  # Refuses a bad setting before any reading.
    table = _tables.read(
        args, link_similar=True, label=getattr(args, "label", False), classes=False
    )
    edits = _tables.edits(args, _tables.protected(args, table))
    if table.links is not None and table.links.bipartite:
        edits = replace(edits, node_type=ROW)
    result = edits.fit(table.data)
    changed = table.write(result, args.output)

    groups = zip(table.group_names, result.group_sizes, strict=True)
    one_way = table.links is not None and table.links.directed
    before, after = result.bias_before, result.bias_after
    bias = [
        f"Attribute bias: {before.attribute:.3g} -> {after.attribute:.3g}",
        f"Structural bias: {before.structural:.3g} -> {after.structural:.3g}",
    ]
    weights = zip(table.feature_sources, result.weights.tolist(), strict=True)
    if scaled := dict.fromkeys(name for name, weight in weights if 0 < weight < 1):
        # The figures above count the weights, so they do not describe the files.
        bias = [f"Biased, but not scaled down, as that changes no model: {', '.join(scaled)}"]
    if (leak := result.leakage) is not None:
        bias.append(
            "How well the features tell the group (AUC; 0.5 is chance): "
            f"{leak.features_before:.2f} -> {leak.features_after:.2f}"
        )
    print(
        f"Read {len(table.ids.cells):,} rows, with {len(table.feature_names):,} features and "
        f"{table.data.num_edges // (1 if one_way else 2):,} links.",
        f"Groups: {'; '.join(f'{name} ({size:,})' for name, size in groups)}",
        *(f"{kind.title()} columns: {', '.join(changed[kind]) or 'none'}" for kind in changed),
        f"Links: {result.added.size(1):,} added, {result.removed.size(1):,} removed",
        *bias,
        f"Not to be trained on, so in {WITHHELD}: "
        + ", ".join([*table.schema.sens, *table.left_out]),
        f"Wrote {', '.join(OUTPUTS)} in {args.output}",
        sep="\n",
    )
