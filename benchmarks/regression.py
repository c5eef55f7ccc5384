"""Test R² on the traffic of Wikipedia's chameleon pages: GNFBC, its backbone and an MLP."""

import numpy as np
import torch
from common import arguments, show
from torch_geometric.nn import GCN, MLP, GraphSAGE

from pyg_fairhet import GNFBC, datasets, fit, nn

# "plain" computes the stock layers by sparse products: stock SAGE gathers edges x features.
MODELS = {
    "MLP": lambda width: MLP([width, 64, 1], dropout=0.5, norm=None),
    "GCN": lambda width: nn.wrap(GCN(width, 64, 2, 1, dropout=0.5), "plain"),
    "GNFBC on GCN": lambda width: GNFBC(width, 64, 2, 1, backbone="gcn"),
    "SAGE": lambda width: nn.wrap(GraphSAGE(width, 64, 2, 1, dropout=0.5), "plain"),
    "GNFBC on SAGE": lambda width: GNFBC(width, 64, 2, 1, backbone="sage"),
}

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="the number of random splits")
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    args, rows = parser.parse_args(), []
    for name in args.models:
        scores = []
        for seed in range(args.seeds):
            data = datasets.load("chameleon_traffic", args.root, seed=seed)[0]
            torch.manual_seed(seed)
            result = fit(MODELS[name](data.num_features), data, task="regression", seed=seed)
            scores.append(result.test["r2"])
        rows.append({"model": name, "R²": np.mean(scores), "deviation": np.std(scores)})
    show(rows)
