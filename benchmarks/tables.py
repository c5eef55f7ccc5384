"""Reading, writing and repairing tables against the bare libraries, and linking similar rows."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import torch
from common import arguments, seconds, show
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from pyg_fairhet import EDITS, SimilarityGraph, TableRepair
from pyg_fairhet.datasets import read_table

ROLES = {"id": "id", "sens": "gender", "label": "repaid"}


def write_people(folder, size, text_ids=True, degree=10, width=10):
    """Write ``nodes.csv`` and ``edges.csv``, with bias in some columns and in the links."""
    rng = np.random.default_rng(0)
    group, x = np.arange(size) % 2, rng.normal(size=(size, width))
    x += group[:, None] * np.resize([1.0, 0.4, 0.2, *[0] * 7], width)
    ids = rng.permutation(size) + 10**6
    ids = np.char.add("c", ids.astype(str)) if text_ids else ids
    nodes = pd.DataFrame(x.round(4)).add_prefix("score_")
    nodes = nodes.assign(
        id=ids,
        gender=np.array(["female", "male"])[group],
        age=rng.integers(18, 90, size),
        city=rng.choice(["Bern", "Genève", "Lugano", "Zürich"], size),
        repaid=np.where(x[:, 1:5].sum(1) + rng.normal(size=size) > 0, "yes", "no"),
    )
    first, second = rng.integers(size, size=(2, size * degree // 2))
    second = np.where(rng.random(len(first)) < 0.6, second // 2 * 2 + first % 2, second)
    paths = Path(folder, "nodes.csv"), Path(folder, "edges.csv")
    nodes.to_csv(paths[0], index=False)
    pd.DataFrame({"source": ids[first], "target": ids[second]}).to_csv(paths[1], index=False)
    return paths


def graph_by_hand(paths):
    """The least that a user would write to get a graph, with no checks and no clean-up."""
    nodes, edges = (pd.read_csv(path) for path in paths)
    ids = pd.Index(nodes.pop("id"))
    pairs = torch.from_numpy(np.stack([ids.get_indexer(edges[end]) for end in edges]))
    x = torch.tensor(pd.get_dummies(nodes).to_numpy(np.float32))
    return x, to_undirected(pairs, num_nodes=len(x))


def compare(folder, size, text_ids):
    paths, out = write_people(folder, size, text_ids), Path(folder, "out")
    table = read_table(*paths, **ROLES)
    result = EDITS(budget=0.05, hops=1, progress=False).fit(table.data)
    frames = [pd.read_csv(path) for path in paths]
    arrows = [pyarrow.csv.read_csv(path) for path in paths]
    steps = {
        "read": (
            lambda: read_table(*paths, **ROLES),
            lambda: [pd.read_csv(path) for path in paths],
            lambda: [pyarrow.csv.read_csv(path) for path in paths],
        ),
        "write": (
            lambda: table.write(result, out),
            lambda: [frame.to_csv(out / "bare.csv", index=False) for frame in frames],
            lambda: [pyarrow.csv.write_csv(arrow, out / "bare.csv") for arrow in arrows],
        ),
    }
    for step, works in steps.items():
        ours, pandas, arrow = (seconds(work, 3, warm_up=False) for work in works)
        ratios = {"x pandas": ours / pandas, "x pyarrow": ours / arrow}
        if step == "read":
            ratios["x by hand"] = ours / seconds(lambda: graph_by_hand(paths), 3, warm_up=False)
        yield {"rows": size, "text ids": text_ids, "step": step, "seconds": ours, **ratios}


def apply(folder, size, width):
    """What ``pyg-fairhet apply`` does, with a repair that was fitted on 10,000 rows."""
    table = read_table(write_people(folder, 10_000, width=width)[0], False, **ROLES)
    table.write(EDITS(structure=False, progress=False).fit(table.data), Path(folder, "fair"))
    path, out = write_people(folder, size, degree=2, width=width)[0], Path(folder, "repaired.csv")

    def work():
        TableRepair.load(Path(folder, "fair")).write(path, out)

    ours = seconds(work, 3, warm_up=False)
    pandas = seconds(lambda: pd.read_csv(path).to_csv(out, index=False), 1, warm_up=False)
    row = {"apply: rows": size, "columns": width + 5, "seconds": ours, "x pandas": ours / pandas}
    return row | {"peak / file": peak_bytes(work) / path.stat().st_size}


def peak_bytes(work):
    """The most memory that ``work()`` holds in Python, NumPy and Arrow. Torch's is not traced."""
    pool, usual = (
        pyarrow.proxy_memory_pool(pyarrow.default_memory_pool()),
        pyarrow.default_memory_pool(),
    )
    pyarrow.set_memory_pool(pool)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    pyarrow.set_memory_pool(usual)
    return peak + pool.max_memory()


def similar(size, width):
    """Linking rows of independent columns, which is the worst case for a search."""
    x = torch.randn(size, width, generator=torch.Generator().manual_seed(0))
    frame = pd.DataFrame(x.numpy()).assign(sex=np.arange(size) % 2)
    for name, work in {
        "read_table": lambda: read_table(frame, sens="sex").data,
        "SimilarityGraph(0.9)": lambda: SimilarityGraph(0.9)(Data(x=x)),
    }.items():
        if name == "read_table" or width == 16:
            taken = seconds(work, 1, warm_up=False)
            yield {"links by": name, "rows": size, "columns": width, "seconds": taken}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=50_000, help="and ten times as many")
    parser.add_argument("--only", choices=("files", "apply", "similar"))
    args = parser.parse_args()
    size = args.rows
    with tempfile.TemporaryDirectory() as scratch:
        if args.only in (None, "files"):
            cases = [(rows, text) for rows in (size, 10 * size) for text in (False, True)]
            show([row for case in cases for row in compare(scratch, *case)])
        if args.only in (None, "apply"):
            show([apply(scratch, *case) for case in ((size, 10), (10 * size, 10), (size, 145))])
    if args.only in (None, "similar"):
        list(similar(3000, 40))  # Loads the libraries.
        cases = (size // 10, 16), (size, 16), (size // 10, 160)
        show([row for case in cases for row in similar(*case)])
