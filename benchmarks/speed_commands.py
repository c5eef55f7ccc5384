"""What speed.py times on the command line: whole processes, beside the imports that they need."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from speed_cases import Case
from tables import write_people

TABLES = "nodes.csv --edges edges.csv --id id --sens gender"
BENCHMARK = """
datasets: {{three_groups: {{num_nodes: {size}}}}}
transforms: edits
models: [gnfbc]
fit: {{epochs: 10}}
seeds: 1
"""
GRAPHGYM = """
dataset: {{format: fairhet, name: homophily_graph}}
fairhet: {{dataset: {{num_nodes: {size}}}}}
gnn: {{layer_type: gnfbc_sageconv}}
optim: {{max_epoch: 10}}
"""
PYG, MLFLOW = "torch_geometric", "torch_geometric, mlflow"
COMMANDS = [
    ("--help", "sys"),
    ("demo", PYG),
    ("columns nodes.csv --id id --sens gender", PYG),
    (f"debias {TABLES} --label repaid -o out", PYG),
    ("apply out nodes.csv -o repaired.csv", PYG),
    (f"audit {TABLES} -o report.html", PYG),
    ("benchmark study.yaml", MLFLOW),
    ("compare study", MLFLOW),
    ("graphgym --cfg gym.yaml --overwrite", "torch_geometric.graphgym"),
]


def commands(size):
    with tempfile.TemporaryDirectory() as folder:
        write_people(folder, size)
        Path(folder, "study.yaml").write_text(BENCHMARK.format(size=size))
        Path(folder, "gym.yaml").write_text(GRAPHGYM.format(size=size))
        run = partial(subprocess.run, cwd=folder, capture_output=True, check=True)
        for command, modules in COMMANDS:
            yield Case(
                f"pyg-fairhet {command.split()[0]}",
                partial(run, [Path(sys.executable).with_name("pyg-fairhet"), *command.split()]),
                f"floor: import {modules}",
                partial(run, [sys.executable, "-c", f"import {modules}"]),
            )
