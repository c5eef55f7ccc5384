"""See EDITS and GNFBC at work, on synthetic graphs or on a named dataset."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--dataset", metavar="NAME", help="a real graph, such as german or texas")
    parser.add_argument("--root", default="data", metavar="DIR", help="the folder of datasets")
    parser.add_argument(
        "--rebuilt", action="store_true", help="build Credit's edges from its table"
    )
    parser.add_argument("--positive", type=int, metavar="CLASS", help="the favourable class (1)")


def run(args: Namespace) -> None:
    """Print a table of fairness for a graph with groups, and one of accuracy for any other."""
    from pyg_fairhet import datasets
    from pyg_fairhet.cli._showcase import show_edits, show_gnfbc

    if args.rebuilt and (args.dataset is None or datasets.resolve(args.dataset) != "credit"):
        raise ValueError("--rebuilt goes with --dataset credit")
    if args.dataset is None:
        show_edits("a synthetic graph", datasets.three_groups(2000, label_bias=1.0), args.positive)
        print()
        graphs = [datasets.homophily_graph(homophily=share) for share in (0.0, 0.3, 0.9)]
        show_gnfbc("synthetic graphs", graphs)
        return
    options = {"edges": "rebuilt"} if args.rebuilt else {}
    data = datasets.load(args.dataset, args.root, **options)[0]
    if "sens" in data:
        show_edits(args.dataset, data, args.positive)
    else:
        show_gnfbc(args.dataset, [data])
