"""autofit against tuned networks on published splits, and against FairGB on Bail.

Times are those of one core.
"""

from time import process_time

import numpy as np
import torch
import torch.nn.functional as F
from common import arguments, show
from torch_geometric.nn import GCN, GraphSAGE

from pyg_fairhet import EDITS, autofit, datasets

# The splits to run, the best published score, and its network: class, width, layers and epochs.
# They are from Luo, Shi and Wu (NeurIPS 2024). Tolokers has the score of Deng et al. (ICLR 2024),
# and is timed as Photo is.
TUNED = {
    "minesweeper": (1, 97.9, GCN, 64, 12, 2000),
    "tolokers": (2, 85.9, GraphSAGE, 64, 6, 1000),
    "squirrel_filtered": (10, 45.0, GCN, 256, 4, 500),
    "chameleon_filtered": (10, 46.3, GCN, 512, 5, 200),
    "photo": (1, 96.8, GraphSAGE, 64, 6, 1000),
    "computers": (1, 94.0, GCN, 512, 3, 1000),
}


def timed(data, **options):
    start = process_time()
    return autofit(data, progress=False, **options), process_time() - start


def tuned_seconds(data, network, width, layers, epochs):
    """The training steps of one run of the tuned network, from the time of its second."""
    model = network(data.num_features, width, layers, int(data.y.max()) + 1, dropout=0.5)
    for _ in range(2):
        start = process_time()
        F.cross_entropy(model(data.x, data.edge_index), data.y).backward()
    return epochs * (process_time() - start)


def accuracy(name, root, use_labels):
    """The mean test score, which is AUC for two classes, and the mean time."""
    splits, tuned, *network = TUNED[name]
    runs = []
    for split in range(splits):
        data = datasets.load(name, root, split="published", seed=split)[0]
        result, seconds = timed(data, use_labels=use_labels)
        metric = "auc" if result.logits.size(1) == 2 else "accuracy"
        runs.append((100 * result.test[metric], seconds))
    score, seconds = np.mean(runs, 0)
    speed = tuned_seconds(data, *network) / seconds
    return {"graph": name, "score": score, "tuned": tuned, "s": seconds, "times faster": speed}


def bail(root):
    data = datasets.load("bail", root, split="published")[0]
    result, seconds = timed(EDITS()(data))
    return {name: 100 * result.test[name] for name in ("auc", "rank_gap")} | {"s": seconds}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("graphs", nargs="*", default=[*TUNED, "bail"])
    parser.add_argument("--no-labels", action="store_true", help="take no labels as inputs")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for name in args.graphs:
        show([bail(args.root) if name == "bail" else accuracy(name, args.root, not args.no_labels)])
