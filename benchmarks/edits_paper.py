"""The paper variant against the dense Algorithm 1 of the tests, which needs 12 GB on Bail."""

import runpy
from pathlib import Path

from common import arguments, seconds, show

from pyg_fairhet import EDITS, datasets
from pyg_fairhet.core import cache

dense_paper = runpy.run_path(Path(__file__).parents[1] / "tests/edits/dense_paper.py")[
    "dense_paper"
]


def measure(name, root, dense_epochs):
    data, edits = datasets.load(name, root)[0], EDITS(variant="paper", z=1, progress=False)
    names = ("alpha", "mu1", "mu2", "mu3", "mu4", "c", "r", "z", "hops")
    settings = {key: getattr(edits, key) for key in names}

    def dense(epochs):
        graph = (data.x, data.edge_index, data.sens)
        return seconds(lambda: dense_paper(*graph, **settings, epochs=epochs), 1, warm_up=False)

    ours = seconds(lambda: cache.clear() or edits(data), repeats=1) / edits.epochs
    theirs = (dense(dense_epochs + 1) - dense(1)) / dense_epochs  # Less its set-up; ours has it.
    row = {"graph": name, "ours, ms an epoch": 1000 * ours, "dense": 1000 * theirs}
    return row | {"times faster": theirs / ours}


if __name__ == "__main__":
    root = arguments(__doc__).parse_args().root
    show([measure("bail", root, 2), measure("german", root, 500)])
