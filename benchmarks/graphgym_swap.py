"""What changing gnn.layer_type to a GNFBC layer does to GraphGym's speed and accuracy."""

import io
import logging
import runpy
import time
import warnings
from argparse import Namespace
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from common import arguments, show
from torch_geometric.graphgym import cfg, set_cfg
from torch_geometric.graphgym.utils.io import json_to_dict_list

from pyg_fairhet.graphgym.launcher import launch
from pyg_fairhet.graphgym.registry import SCORERS

EXAMPLES = Path(__file__).with_name("graphgym")
LAYERS = ["gcnconv", "sageconv", "gatconv", "ginconv"]


def run(route, example, keys, repeat=1):
    """The test accuracy of each seed."""
    with TemporaryDirectory() as folder:
        keys = keys | {"out_dir": folder, "print": "file", "num_threads": torch.get_num_threads()}
        overrides = [str(part) for pair in keys.items() for part in pair]
        file = str(EXAMPLES / f"{example}.yaml")
        if route == "launcher":
            launch(file, overrides, repeat)
        else:
            cfg.clear()
            set_cfg(cfg)
            # It adds 1 to the seed, so this gives both routes the same splits.
            args = Namespace(cfg_file=file, opts=[*overrides, "seed", "-1"], repeat=repeat)
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                runpy.run_path(str(EXAMPLES / "main.py"))["main"](args)
        files = sorted(Path(folder, example).glob("*[0-9]/test/stats.json"))
        return np.array([json_to_dict_list(file)[-1]["accuracy"] for file in files])


def epoch_seconds(route, keys):
    """The median time from one epoch's end to the next, with validation, metrics and logging."""
    ends = []
    SCORERS._members["clock"] = lambda *_: ends.append(time.perf_counter()) or {}
    run(route, "bail", keys | {"fairhet.experiment": None, "optim.max_epoch": 12})
    del SCORERS._members["clock"]
    return np.median(np.diff(ends[2:-1:2]))  # It is called for two splits, and at last for testing.


def speed(args):
    rows = []
    for route in args.routes:
        for width in args.widths:
            keys = {"dataset.dir": args.root, "fairhet.transform": "standardize"}
            keys["gnn.dim_inner"] = width
            for layer in args.layers or ["sageconv"]:
                stock, ours = (
                    1000 * epoch_seconds(route, keys | {"gnn.layer_type": name})
                    for name in (layer, f"gnfbc_{layer}")
                )
                row = {"route": route, "layer": layer, "width": width}
                rows.append(row | {"stock ms": stock, "GNFBC ms": ours, "ratio": stock / ours})
    show(rows)


def accuracy(args):
    for name in args.datasets:
        rows = []
        keys = {"dataset.dir": args.root, "dataset.name": name}
        for layer in args.layers or LAYERS:
            for route in args.routes:
                stock, ours = (
                    100 * run(route, "texas", keys | {"gnn.layer_type": each}, args.seeds)
                    for each in (layer, f"gnfbc_{layer}")
                )
                gain = ours - stock
                row = {"dataset": name, "layer": layer, "route": route}
                row |= {"stock": stock.mean(), "GNFBC": ours.mean(), "gain": gain.mean()}
                rows.append(row | {"its standard error": gain.std(ddof=1) / len(gain) ** 0.5})
        show(rows)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("part", choices=["speed", "accuracy"])
    parser.add_argument("--routes", nargs="+", default=["launcher", "main.py"])
    parser.add_argument("--layers", nargs="+", choices=LAYERS)
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 64, 128])
    parser.add_argument("--datasets", nargs="+", default=["texas", "cornell", "cora"])
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    {"speed": speed, "accuracy": accuracy}[args.part](args)
