"""Turn an MLflow experiment into tables and a plot of fairness against utility.

It prints means, 95% intervals and paired differences, and logs them in the experiment as Markdown,
CSV and LaTeX, with the plot as PNG and PDF.
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock


def add_store(parser: ArgumentParser) -> None:
    """Add the option that names the tracking store."""
    parser.add_argument(
        "--store",
        metavar="URI",
        help="a URI, a SQLite file or its folder (default: MLFLOW_TRACKING_URI, or else mlflow.db)",
    )


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("experiment", help="its name")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="write the files here too")
    parser.add_argument("--metrics", nargs="+", metavar="NAME", help="such as test_auc")
    parser.add_argument(
        "--baseline", metavar="NAME", help="a transform, a model or TRANSFORM/MODEL to compare with"
    )
    parser.add_argument("--std", action="store_true", help="standard deviations, not intervals")
    add_store(parser)


def run(args: Namespace) -> None:
    """Print the tables, and save and log the files."""
    from pyg_fairhet.benchmark import compare
    from pyg_fairhet.tracking import Store

    store = Store(args.experiment, args.store, create=False)
    comparison = compare(store, args.metrics, args.baseline)
    print(comparison.markdown(std=args.std))
    with TemporaryDirectory() as scratch:
        folder = Path(args.output or scratch).expanduser()
        with FileLock(folder / ".comparison.lock"):  # So the files are of one comparison.
            paths = comparison.save(folder, args.std)
            run_id = comparison.log(paths)
    print(f"Logged {', '.join(path.name for path in paths)} in run {run_id}", file=sys.stderr)
