"""The bias metrics against a SciPy loop over columns, and fairness metrics against Fairlearn."""

import fairlearn.metrics
import numpy as np
import scipy.sparse as sp
import torch
from common import arguments, seconds, show
from scipy.stats import wasserstein_distance

from pyg_fairhet import datasets, metrics


def scipy_bias(data, propagate):
    x, sens = data.x.numpy(), data.sens.numpy()
    x = x / np.linalg.norm(x, axis=0)
    if propagate:
        eye = sp.eye(len(x))
        adj = sp.csr_array((np.ones(data.num_edges), data.edge_index.numpy()), eye.shape) + eye
        scale = sp.diags(adj.sum(1) ** -0.5)
        step = (scale @ adj @ scale + eye) / 2
        x = step @ (x + 0.9 * (step @ x))
    return np.mean([wasserstein_distance(c[sens == 0], c[sens == 1]) for c in x.T])


def compare(case, ours, theirs):
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-3)
    fast, slow = seconds(ours), seconds(theirs, repeats=3 if "bias" in case else 1, warm_up=False)
    return {"case": case, "ours, ms": 1e3 * fast, "peer": 1e3 * slow, "times faster": slow / fast}


def bias_rows(name, data):
    yield compare(
        f"attribute_bias, {name}",
        lambda: metrics.attribute_bias(data.x, data.sens),
        lambda: scipy_bias(data, propagate=False),
    )
    yield compare(
        f"structural_bias, {name}",
        lambda: metrics.structural_bias(data.x, data.edge_index, data.sens),
        lambda: scipy_bias(data, propagate=True),
    )


def fairness_row(name, pred, y, sens):
    ours, theirs = getattr(metrics, name), getattr(fairlearn.metrics, name)
    inputs = (pred,) if "parity" in name else (pred, y)
    return compare(
        f"{name}, a million rows",
        lambda: ours(*inputs, sens=sens),
        lambda: theirs(y.numpy(), pred.numpy(), sensitive_features=sens.numpy()),
    )


if __name__ == "__main__":
    root = arguments(__doc__).parse_args().root
    graphs = {name: datasets.load(name, root)[0] for name in ("german", "bail")}
    graphs["200,000 nodes"] = datasets.biased_structure(200_000)
    rows = [row for name, data in graphs.items() for row in bias_rows(name, data)]
    columns = torch.randint(2, (3, 10**6), generator=torch.Generator().manual_seed(0))
    for kind in ("demographic_parity", "equal_opportunity", "equalized_odds"):
        rows.append(fairness_row(f"{kind}_difference", *columns))
    show(rows)
