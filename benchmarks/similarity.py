"""How the time of SimilarityGraph grows with the rows, beside the links that it must write."""

from argparse import ArgumentParser
from time import perf_counter

import torch
from common import show
from torch_geometric.data import Data

from pyg_fairhet import SimilarityGraph


def measure(rows, columns):
    data, start = Data(x=torch.randn(rows, columns)), perf_counter()
    edges = SimilarityGraph()(data).num_edges
    seconds = perf_counter() - start
    return {"rows": rows, "edges": edges, "s": seconds, "µs for each edge": 1e6 * seconds / edges}


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--columns", type=int, default=16)
    args = parser.parse_args()
    torch.manual_seed(0)
    measure(3000, args.columns)  # Loads the libraries.
    show([measure(rows, args.columns) for rows in args.sizes])
