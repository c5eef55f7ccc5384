"""The audit: against Fairlearn and a GCN's training step, as it grows, and as whole commands."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial

import fairlearn.metrics as fairlearn
import numpy as np
import pandas as pd
import torch
from common import arguments, seconds, show, stock_step_seconds
from sklearn.metrics import precision_score
from tables import write_people
from torch_geometric.data import Data

from pyg_fairhet import audit, datasets
from pyg_fairhet.core import cache

TABLES = "nodes.csv --edges edges.csv --id id --sens gender"
COMMANDS = {
    "debias": f"debias {TABLES} --label repaid -o out",
    "audit": f"audit {TABLES} -o report.html",
    "audit with labels": f"audit {TABLES} --label repaid -o report.html",
}


def bail(root):
    dataset = datasets.Bail(root)
    step = stock_step_seconds(dataset[0])
    taken = seconds(lambda: audit(dataset, progress=False).to_html(), 1, warm_up=False)
    return {"audit of Bail (s)": taken, "stock step (s)": step, "steps": taken / step}


def scored_rows(size):
    rng = np.random.default_rng(0)
    score = rng.random(size)
    return pd.DataFrame(
        {
            "group": rng.choice(list("abcd"), size),
            "score": score,
            "y": (rng.random(size) < score) * 1,
        }
    )


def audit_scores(rows):
    table = datasets.read_table(rows, sens="group", label="y", features=False)
    return audit(table, score="score", threshold=0.5).to_html()


def deployed(size, samples):
    """From a DataFrame to the page. Fairlearn's time is scaled from ``samples`` to 100."""
    rows = scored_rows(size)
    rates = [
        fairlearn.selection_rate,
        fairlearn.false_positive_rate,
        fairlearn.false_negative_rate,
        precision_score,
    ]

    def peer(**bootstrap):
        return seconds(
            lambda: fairlearn.MetricFrame(
                metrics={rate.__name__: rate for rate in rates},
                y_true=rows["y"],
                y_pred=(rows["score"] > 0.5) * 1,
                sensitive_features=rows["group"],
                **bootstrap,
            ),
            1,
            warm_up=False,
        )

    ours, once = seconds(lambda: audit_scores(rows), 2), peer()
    theirs = once + (peer(n_boot=samples, ci_quantiles=[0.025, 0.975]) - once) * 100 / samples
    return {
        "rows": size,
        "ours (s)": ours,
        f"Fairlearn, scaled from {samples} samples": theirs,
        "times faster": theirs / ours,
    }


def growth():
    """Time, and NumPy's peak memory, at ten times the rows and at ten times the columns."""

    def data(size, width):
        graph = Data(torch.randn(size, width), sens=torch.randint(2, (size,)))
        return lambda: cache.clear() or audit(graph, progress=False)

    cases = {f"{n:,} scored rows": partial(audit_scores, scored_rows(n)) for n in (10**5, 10**6)}
    for size, width in ((10_000, 20), (100_000, 20), (10_000, 200)):
        cases[f"{size:,} rows of {width} columns"] = data(size, width)
    for case, work in cases.items():
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield {"case": case, "seconds": seconds(work, 1, warm_up=False), "peak MiB": peak / 2**20}


def command(name, size):
    """The time and peak memory of the whole process, imports included."""
    program = [sys.executable, "-c", "import sys, pyg_fairhet.cli as c; sys.exit(c.main())"]
    with tempfile.TemporaryDirectory() as folder:
        write_people(folder, size)
        start = time.perf_counter()
        process = subprocess.Popen(
            program + COMMANDS[name].split(), cwd=folder, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        taken = time.perf_counter() - start
    if status:
        raise SystemExit(f"{name} failed on {size} rows")
    return {"command": name, "rows": size, "seconds": taken, "peak GiB": usage.ru_maxrss / 2**20}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parts = ["deployed", "growth", "bail", *COMMANDS]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 500_000])
    parser.add_argument("--samples", type=int, default=2, help="Fairlearn's bootstrap samples")
    args = parser.parse_args()
    for part in args.only:
        if part == "deployed":
            show([deployed(10**6, args.samples)])
        elif part == "growth":
            show(list(growth()))
        elif part == "bail":
            show([bail(args.root)])
        else:
            show([command(part, size) for size in args.rows])
