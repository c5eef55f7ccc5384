"""Calling a model with the parts of a graph that it takes."""

import inspect
from typing import Any

from torch.nn import Module
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj

_OPTIONAL = ("edge_weight", "edge_attr", "batch", "beta")


def adjacency_of(data: Data) -> Adj:
    """The ``edge_index`` of ``data``, or else its ``adj_t``."""
    for name in ("edge_index", "adj_t"):
        if getattr(data, name, None) is not None:
            return getattr(data, name)
    raise ValueError("'data' must have an 'edge_index' or an 'adj_t'")


def input_names(model: Module) -> list[str]:
    """What ``model.forward`` takes: ``data``, or ``x``, or ``x``, ``edge_index`` and some more."""
    model = getattr(model, "_orig_mod", model)  # Look through torch.compile.
    names = list(inspect.signature(model.forward).parameters)
    if "graph_argument" in vars(model):  # A GNFBCConv takes what the layer inside it does.
        names = [*vars(model)["arguments"], "beta"]
    optional = [name for name in names if name.removesuffix("_dict") in _OPTIONAL]
    if names[0] in ("data", "batch"):
        return ["data", *optional]
    if "edge_index" in names or any(isinstance(each, MessagePassing) for each in model.modules()):
        return ["x", "edge_index", *optional]
    return ["x"]


def call_model(model: Module, names: list[str], data: Data | HeteroData) -> Any:
    """The output of ``model``, or of a wrapper of it, given its :func:`input_names`."""
    if names[0] == "data":
        return model(data)
    if isinstance(data, HeteroData):
        return _call_hetero(model, names, data)
    if names == ["x"]:
        return model(data.x)
    optional = {name: data[name] for name in names[2:] if name in data}
    try:
        return model(data.x, adjacency_of(data), **optional)
    except NotImplementedError as error:
        if not data.x.is_sparse:
            raise
        raise ValueError(
            "'model' has a layer that cannot take a sparse 'x'. Put a Linear before it, use GNFBC, "
            "or call x.to_dense() first"
        ) from error


def _call_hetero(model: Module, names: list[str], data: HeteroData) -> Any:
    """Pass a dict for each input, as the models of ``to_hetero`` take them."""
    inputs = {name: data.collect(name.removesuffix("_dict"), allow_empty=True) for name in names}
    leading = [inputs[name] or data.adj_t_dict for name in names[:2]]
    try:
        return model(*leading, **{name: inputs[name] for name in names[2:] if inputs[name]})
    except (TypeError, AttributeError, ValueError) as error:
        raise ValueError(
            f"'model' failed on the dicts of HeteroData: {error}. If it was written for one node "
            "type, convert it with to_hetero(model, data.metadata())"
        ) from error
