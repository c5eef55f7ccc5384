"""GNFBC against the stock backbones: training, inference, the general path and the energy."""

import warnings
from functools import partial

import torch
import torch.nn.functional as F
from common import arguments, seconds, show
from torch.profiler import profile
from torch_geometric.nn import GAT, GCN, GATConv, GraphSAGE
from torch_geometric.utils import degree, scatter, to_torch_csr_tensor

from pyg_fairhet import GNFBC, GNFBCConv, datasets, metrics, nn

STOCK = {"gcn": partial(GCN, cached=True), "sage": GraphSAGE, "gat": GAT}


def step(model, data, adjacency):
    out = model.train()(data.x, adjacency)
    loss = F.cross_entropy(out, data.y)
    (loss + model.feedback_loss(out, adjacency) if isinstance(model, GNFBC) else loss).backward()


@torch.no_grad()
def infer(model, data, adjacency):
    model.eval()(data.x, adjacency)


def models(name, data):
    sizes = (data.num_features, 64, 2, int(data.y.max()) + 1)
    csr = to_torch_csr_tensor(data.edge_index, size=(data.num_nodes,) * 2)
    for backbone, stock in STOCK.items():
        row = {"graph": name, "backbone": backbone}
        for work in (step, infer):
            ours = seconds(partial(work, GNFBC(*sizes, backbone), data, data.edge_index))
            row[f"{work.__name__}, ms"] = 1000 * ours
            for form, adjacency in (("edge_index", data.edge_index), ("CSR", csr)):
                if (backbone, form) != ("gat", "CSR"):  # It turns CSR back into a list of edges.
                    theirs = seconds(partial(work, stock(*sizes, dropout=0.5), data, adjacency))
                    row[f"{work.__name__}, x faster than {form}"] = theirs / ours
        yield row


def general_path(data):
    conv = GATConv(data.num_features, 64)
    plain, wrapped = (
        seconds(partial(step, layer, data, data.edge_index), 9)
        for layer in (conv, GNFBCConv(conv, fused=False))
    )
    return {"GAT on Bail, ms": 1000 * plain, "general path over it": wrapped / plain}


def energy(data):
    def gathered():
        source, target = data.edge_index
        x = data.x / degree(target, data.num_nodes).clamp(min=1).sqrt()[:, None]
        return scatter((x[source] - x[target]).square().sum(1), target, 0, data.num_nodes) / 4

    ours = partial(metrics.dirichlet_energy, data.x, data.edge_index)
    with profile(profile_memory=True) as trace:
        ours()
    events = sorted(trace.events(), key=lambda event: event.time_range.start)
    peak = torch.tensor([event.self_cpu_memory_usage for event in events]).cumsum(0).max()
    return {
        "energy on Computers, x faster than gathering": seconds(gathered, 3) / seconds(ours),
        "its memory over that of x": float(peak / data.x.nbytes),
    }


if __name__ == "__main__":
    root = arguments(__doc__).parse_args().root
    warnings.simplefilter("ignore")
    graphs = {name: datasets.load(name, root)[0] for name in ("cora", "photo", "bail")}
    show([row for name, data in graphs.items() for row in models(name, data)])
    nn.clear_cache()
    show([general_path(graphs["bail"]) | energy(datasets.load("computers", root)[0])])
