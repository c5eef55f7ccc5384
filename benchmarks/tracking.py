"""The share of a benchmark's time that goes on tracking, in a SQLite store that exists."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from common import arguments, show

from pyg_fairhet.benchmark import read_config, run_benchmark
from pyg_fairhet.benchmark.trainer import Trainer
from pyg_fairhet.tracking import Store

CONFIG = """
root: {root}
datasets: {name}
standardize: true
models: gnfbc
seeds: 1
fit: {{epochs: {epochs}, patience: null}}
"""


def measure(root, name, epochs):
    """All that is not training counts as tracking: loading, checks and the bias measures too."""
    training, train = [], Trainer.train

    def timed(*args):
        result = train(*args)
        training.append(result.seconds)
        return result

    with tempfile.TemporaryDirectory() as folder, patch.object(Trainer, "train", timed):
        path, store = Path(folder, "study.yaml"), Store("warm", Path(folder, "mlflow.db"))
        for count in (1, epochs):  # The first pays for imports.
            path.write_text(CONFIG.format(root=root, name=name, epochs=count))
            start = time.perf_counter()
            run_benchmark(read_config(path), store.uri)
        added = (time.perf_counter() - start) / training[-1] - 1
    return {"graph": name, "epochs": epochs, "training, s": training[-1], "added, %": 100 * added}


if __name__ == "__main__":
    root = arguments(__doc__).parse_args().root
    show([measure(root, "bail", 400), measure(root, "german", 2500)])
