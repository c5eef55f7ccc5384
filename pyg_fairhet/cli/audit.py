"""Write a one-page report on the bias in your tables, a named dataset, or a deployed model.

It shows where bias comes from, what EDITS does about it and, with labels, how models fare.
With --score or --decision it audits the model that gave them instead, and trains nothing.
"""

import math
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from pyg_fairhet.cli import _tables

if TYPE_CHECKING:
    from torch_geometric.data import Dataset

# Each option is the argument of `audit` that has its name.
_DEPLOYED: dict[str, _tables.Option] = {
    "score": {"metavar": "COLUMN", "help": "the model's scores, on any scale"},
    "threshold": {"type": float, "metavar": "T", "help": "scores above it are high"},
    "decision": {"metavar": "COLUMN", "help": "the model's decisions, of two values"},
    "selected": {"metavar": "VALUE", "help": "what predicts --positive: a decision, high or low"},
    "reference": {"metavar": "GROUP", "help": "the group to compare with, if not the largest"},
    "weight": {"metavar": "COLUMN", "help": "how much each row counts"},
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("nodes", nargs="?", help=_tables.NODES_HELP)
    parser.add_argument("--dataset", metavar="NAME", help="or else a named dataset, such as german")
    parser.add_argument("--root", default="data", help="the folder of named datasets (data)")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="such as report.html"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here too")
    parser.add_argument(
        "--fail-above",
        type=float,
        default=math.inf,
        metavar="GAP",
        help="exit with status 1 if a finding is over this many standard deviations beyond chance",
    )
    parser.add_argument(
        "--runs", type=int, default=2, metavar="N", help="trainings of each model (2); 0 for none"
    )
    deployed = parser.add_argument_group("a deployed model")
    for name, settings in _DEPLOYED.items():
        deployed.add_argument(f"--{name}", **settings)
    _tables.add_shared_arguments(parser)


def run(args: Namespace) -> int:
    if (args.nodes is None) == (args.dataset is None):
        raise ValueError("Name either a file of nodes or a --dataset")
    if not args.fail_above >= 0:
        raise ValueError(f"--fail-above must be at least 0, got {args.fail_above}")
    if args.output.suffix.lower() not in (".html", ".htm", ".json"):
        raise ValueError(f"-o must name a file that ends in .html or .json, got {args.output}")
    if args.json is not None and (args.json.suffix.lower() != ".json" or args.json == args.output):
        raise ValueError(f"--json must name a file of its own that ends in .json, got {args.json}")
    from pyg_fairhet.tables.writing import refuse_to_overwrite

    outputs = [path for path in (args.output, args.json) if path is not None]
    refuse_to_overwrite(_tables.inputs(args), outputs)
    _tables.edits(args, [])  # Refuses a bad setting before any reading.
    from pyg_fairhet.auditing import audit

    positive = None  # The reader of tables has made it class 1 already.
    if args.dataset is None:
        deployed = args.score is not None or args.decision is not None
        if deployed and "label" not in args:
            positive = vars(args).pop("positive", None)
        source = _tables.read(args, link_similar=False, features=not deployed)
        protect = _tables.protected(args, source)
    else:
        positive = vars(args).pop("positive", None)
        source, protect = _dataset(args)
    edits = _tables.edits(args, protect)
    name = args.dataset or Path(args.nodes).name
    report = audit(
        source,
        edits,
        **{option: getattr(args, option) for option in _DEPLOYED},
        name=name,
        positive=positive,
        runs=args.runs,
        seed=edits.seed,
        progress=edits.progress,
    )
    for path in outputs:
        report.save(path)
    print(report)
    print(f"Wrote {' and '.join(map(str, outputs))}")
    if report.score > args.fail_above:
        print(f"The gap of {report.score:.3g} is above {args.fail_above:g}", file=sys.stderr)
        return 1
    return 0


def _dataset(args: Namespace) -> tuple["Dataset", list[int]]:
    from pyg_fairhet import datasets
    from pyg_fairhet.core.checks import check_choice

    if options := list(_tables.table_options(args)):
        raise ValueError(f"--{options[0].replace('_', '-')} is for your own tables, not --dataset")
    dataset = datasets.load(args.dataset, args.root, seed=getattr(args, "seed", 0))
    if "sens" not in dataset[0]:
        raise ValueError(f"{args.dataset} has no sensitive attribute, so it has no bias to audit")
    names, protect = getattr(dataset, "feature_names", []), getattr(args, "protect", [])
    for name in protect:
        check_choice(name, names, "--protect")
    return dataset, [names.index(name) for name in protect]
