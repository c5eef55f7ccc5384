"""The cost of an EDITS fit and of a repeat, in training steps of a stock GCN on the same graph."""

import resource

import torch
from common import arguments, seconds, show, stock_step_seconds

from pyg_fairhet import EDITS, datasets
from pyg_fairhet.core import cache


def graphs(root):
    yield "german", datasets.load("german", root)[0]
    yield "bail", datasets.load("bail", root)[0]
    yield "credit, rebuilt", datasets.load("credit", root, edges="rebuilt")[0]
    yield "ucsd34", datasets.load("ucsd34", root)[0]
    wide = datasets.load("citeseer", root)[0]
    wide.sens = (wide.y < 3).long()
    yield "citeseer, 3,703 columns", wide


def measure(name, data, step, attribute):
    edits = EDITS(attribute=attribute, progress=False)
    fit = seconds(lambda: cache.clear() or edits(data), repeats=3)
    repeat = seconds(lambda: edits(data))
    row = {"graph": name, "attribute": attribute, "fit, s": fit, "GCN steps": fit / step}
    return row | {"repeat, % of fit": 100 * repeat / fit}


if __name__ == "__main__":
    root = arguments(__doc__).parse_args().root
    rows = []
    for name, data in graphs(root):
        step = stock_step_seconds(data)
        rows += [measure(name, data, step, attribute) for attribute in ("reweight", "transport")]
    show(rows)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{torch.get_num_threads()} threads, {peak:.1f} GiB at most, the GCN included")
