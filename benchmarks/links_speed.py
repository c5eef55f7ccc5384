"""An epoch of link prediction on GitHub: fit with GNFBC, against PyG's GAE on a stock GCN."""

import time
from statistics import median

import numpy as np
import torch
from common import arguments, show
from torch_geometric.nn import GAE, GCN
from torch_geometric.transforms import RandomLinkSplit

from pyg_fairhet import GNFBC, Standardize, datasets, fit

SIZE = {"hidden_channels": 64, "num_layers": 2, "out_channels": 32}
EPOCHS = 6


def gae_epochs(train, val):
    """The loop of PyG's auto-encoder example: a step, and the validation AUC."""
    model = GAE(GCN(train.num_features, **SIZE))
    optimizer, ends = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        z = model.train().encode(train.x, train.edge_index)
        model.recon_loss(z, train.pos_edge_label_index).backward()
        optimizer.step()
        with torch.no_grad():
            z = model.eval().encode(val.x, val.edge_index)
            model.test(z, val.pos_edge_label_index, val.neg_edge_label_index)
        ends.append(time.process_time())
    return ends


def fit_epochs(train, val):
    ends, model = [], GNFBC(train.num_features, **SIZE, backbone="gcn")
    options = {"epochs": EPOCHS, "on_epoch": lambda row: ends.append(time.process_time())}
    fit(model, (train, val), task="link", **options)
    return ends


if __name__ == "__main__":
    torch.manual_seed(0)
    data = Standardize()(datasets.load("github", arguments(__doc__).parse_args().root)[0])
    split = RandomLinkSplit(
        0.05, 0.15, is_undirected=True, split_labels=True, add_negative_train_samples=False
    )
    train, val, _ = split(data)
    theirs, ours = (median(np.diff(run(train, val))) for run in (gae_epochs, fit_epochs))
    show([{"GAE, CPU s": theirs, "fit, CPU s": ours, "ratio": theirs / ours}])
