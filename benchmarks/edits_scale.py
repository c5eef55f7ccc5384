"""Time and peak memory of a fit on growing graphs, beside one sparse product on each."""

import resource

import torch
from common import arguments, seconds, show
from torch_geometric.data import Data

from pyg_fairhet import EDITS
from pyg_fairhet.core.edges import both_ways
from pyg_fairhet.core.operator import gcn_operator


def segregated(size, pairs_per_node, width):
    """Two groups that keep 80% of their links to themselves, with slightly shifted features."""
    sens = (torch.arange(size) >= size // 2).long()
    ends = torch.randint(size // 2, (2, pairs_per_node * size))
    side = torch.rand(ends.size(1)) < 0.5
    ends[0] += side * (size // 2)
    ends[1] += (side ^ (torch.rand(ends.size(1)) < 0.2)) * (size // 2)
    x = torch.randn(size, width) + 0.25 * sens[:, None]
    return Data(x=x, edge_index=both_ways(ends.numpy()), sens=sens)


def measure(size, args):
    data = segregated(size, args.pairs, args.features)
    edits = EDITS(attribute=args.attribute, progress=False)
    fit = seconds(lambda: edits(data), repeats=1, warm_up=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    operator = gcn_operator(data.edge_index, size)
    product = seconds(lambda: operator @ data.x)
    row = {"nodes": size, "linked pairs": data.num_edges // 2, "fit, s": fit, "peak GiB": peak}
    return row | {"one product, ms": 1000 * product}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10**4, 10**5, 10**6])
    parser.add_argument("--pairs", type=int, default=10, help="linked pairs for each node")
    parser.add_argument("--features", type=int, default=32)
    parser.add_argument("--attribute", default="transport")
    args = parser.parse_args()
    torch.manual_seed(0)
    show([measure(size, args) for size in sorted(args.sizes)])
