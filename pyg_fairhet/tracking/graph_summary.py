"""What a run records about its graph."""

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_fairhet.core import cache
from pyg_fairhet.core.fingerprint import fingerprint
from pyg_fairhet.core.groups import to_groups
from pyg_fairhet.core.splits import MASKS
from pyg_fairhet.metrics import attribute_bias, structural_bias

_CONTENT = ("x", "edge_index", "edge_weight", "edge_attr", "y", "sens", *MASKS)


def graph_fingerprint(data: Data | HeteroData) -> str:
    """A hash of the features, edges, labels, groups and split."""
    if isinstance(data, HeteroData):
        stores = [*data.node_items(), *data.edge_items()]
        return fingerprint([(key, graph_fingerprint(Data(**store))) for key, store in stores])
    parts = {name: data[name] for name in _CONTENT if name in data}
    if "sens" in parts and not isinstance(parts["sens"], Tensor):
        parts["sens"] = to_groups(data.sens, len(data.sens)).index
    return fingerprint(list(parts), *parts.values())


def content_fingerprint(data: Data | HeteroData) -> str:
    """As :func:`graph_fingerprint`, with the other dense tensors, which a user's model may read."""
    others = [
        fingerprint(name, value)
        for store in data.stores
        for name, value in sorted(store.items())
        if name not in _CONTENT and isinstance(value, Tensor) and value.layout == torch.strided
    ]
    return fingerprint(graph_fingerprint(data), others) if others else graph_fingerprint(data)


def graph_bias(data: Data | HeteroData) -> dict[str, float]:
    """``attribute_bias`` and ``structural_bias``, if the nodes are of one type, with ``sens``."""
    if isinstance(data, HeteroData) or "sens" not in data or len(data.sens) != data.num_nodes:
        return {}
    groups = to_groups(data.sens, data.num_nodes, data.x.device)
    # Many runs share a graph, and on a wide one the measures take as long as a short run.
    key = fingerprint(data.x, data.edge_index, data.edge_weight, groups.index)
    if (bias := cache.get(key)) is None:
        bias = {
            "attribute_bias": attribute_bias(data.x, data.sens),
            "structural_bias": structural_bias(
                data.x, data.edge_index, data.sens, edge_weight=data.edge_weight
            ),
        }
        cache.put(key, bias, 0)
    return dict(bias)
