"""Bias and peak memory of EDITS.debias_files in one, two and four processes, on loopback (Linux).

Memory is the most that any process held resident, above what it held after its imports.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from common import arguments, show
from edits_scale import segregated

from pyg_fairhet import EDITS
from pyg_fairhet.core.fingerprint import fingerprint


def mebibytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def work(folder):
    """What each process does."""
    size, rank = os.environ["WORLD_SIZE"], os.environ["RANK"]
    baseline, start = mebibytes("VmRSS"), time.process_time()
    result = EDITS(progress=False).debias_files(folder, folder / f"fair{size}")
    row = {
        "baseline MiB": baseline,
        "MiB above it": mebibytes("VmHWM") - baseline,
        "CPU s": time.process_time() - start,
        "structural before": result.bias_before.structural,
        "structural after": result.bias_after.structural,
        "attribute after": result.bias_after.attribute,
        "flips": result.added.size(1) + result.removed.size(1),
        "result": fingerprint(result.added, result.removed, result.weights, repr(result)),
    }
    (folder / f"{size}-{rank}.json").write_text(json.dumps(row))


def launch(folder, size, port):
    options = f"--nproc-per-node={size} --master-addr=127.0.0.1 --master-port={port}".split()
    command = [sys.executable, "-m", "torch.distributed.run", *options, __file__, "--work", folder]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=environment, check=True)
    rows = [json.loads(path.read_text()) for path in folder.glob(f"{size}-*.json")]
    agree = len({row.pop("result") for row in rows}) == 1
    most = {name: max(row[name] for row in rows) for name in rows[0]}
    return {"processes": size, **most, "agree": agree}


def compare(folder, args):
    torch.manual_seed(0)
    for name, tensor in segregated(args.nodes, args.pairs, args.features):
        np.save(folder / name, tensor)
    rows = [launch(folder, size, args.port) for size in args.processes]
    show([row | {"memory ratio": row["MiB above it"] / rows[0]["MiB above it"]} for row in rows])


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--nodes", type=int, default=10**6)
    parser.add_argument("--pairs", type=int, default=10, help="linked pairs for each node")
    parser.add_argument("--features", type=int, default=32)
    parser.add_argument("--processes", nargs="+", type=int, default=[1, 2, 4])
    parser.add_argument("--port", type=int, default=29517, help="a free port on loopback")
    parser.add_argument("--work", type=Path, help="set by this script for its own processes")
    args = parser.parse_args()
    if args.work:
        work(args.work)
    else:
        with TemporaryDirectory() as name:
            compare(Path(name), args)
