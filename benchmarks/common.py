"""What the benchmark scripts share. Run each from the project's root: python benchmarks/NAME.py"""

import argparse
import time
from statistics import median

import pandas as pd
import torch.nn.functional as F
from torch_geometric.nn.models import GCN


def arguments(description):
    """A parser with ``--root``, the folder that holds the datasets."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--root", default="data", help="the folder of datasets")
    return parser


def seconds(work, repeats=5, warm_up=True):
    """The median time of ``work()``."""
    if warm_up:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def stock_step_seconds(data):
    """A training step of a stock GCN with two layers and 64 hidden units: the unit of cost."""
    model = GCN(data.num_features, 64, 2, int(data.y.max()) + 1)
    return seconds(
        lambda: F.cross_entropy(model(data.x, data.edge_index), data.y, ignore_index=-1).backward()
    )


def show(rows):
    """Print a list of dicts as a table."""
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format), end="\n\n")
