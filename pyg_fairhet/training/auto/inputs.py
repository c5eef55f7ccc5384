"""The data of any task, as ``autofit`` needs it: described, and encoded for the candidates."""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, Dataset, HeteroData
from torch_geometric.utils import is_undirected

from pyg_fairhet.core.checks import check_edge_index, check_features, check_labels, to_tensor
from pyg_fairhet.core.splits import Split
from pyg_fairhet.nn.label_input import hide_labels
from pyg_fairhet.training.auto.model import AutoModel
from pyg_fairhet.training.batches import named_parts
from pyg_fairhet.training.catalog import TaskData
from pyg_fairhet.training.supervised import SupervisedTask
from pyg_fairhet.training.task import Task

_EMBEDDING = 32
_SPARE_CLASSES = 20  # Classes may be absent, but far more absent than present means amounts.


def empty_model(data: TaskData, task: str, seed: int) -> AutoModel:
    """A model of the right size whose encoders are fitted, and which has no network yet."""
    parts = _graphs_by_part(data)
    train = parts[0][0] if len(parts[0]) == 1 else Batch.from_data_list(parts[0])
    x = check_features(train.x, sparse=True)
    edge_index = check_edge_index(train.edge_index, len(x))
    width = _EMBEDDING if task == "link" else _count_outputs(data, parts, task, seed)
    model = AutoModel(width, task == "link", not is_undirected(edge_index, num_nodes=len(x)))
    model.fit_encoders(x, edge_index)
    return model


def encode(model: AutoModel, data: TaskData, problem: Task, use_labels: bool) -> TaskData:
    """The data that the candidates train on, with no test label."""

    def encoded(graph: Data) -> Data:
        graph = copy.copy(graph)
        for name in ("edge_weight", "edge_attr", "beta"):
            graph.pop(name, None)
        return graph.update(model.encode(graph.x, graph.edge_index))

    if not isinstance(data, Data):
        return [_map_graphs(encoded, part) for part in data[:2]]
    assert isinstance(problem, SupervisedTask)
    graph = encoded(problem.table)  # The task has checked the labels, and hidden those of the test.
    if use_labels:
        x = check_features(data.x, sparse=True)
        # A node in both masks would be validated with its own label as an input.
        model.keep_labels(x, hide_labels(graph.y, ~graph.train_mask | graph.val_mask))
        graph.known_y = model.label_inputs(x)
    return graph


def _map_graphs(function: Callable[[Data], Data], part: object) -> Data | list[Data]:
    graphs = [function(graph) for graph in _as_graphs(part)]
    return graphs[0] if isinstance(part, Data) and not isinstance(part, Batch) else graphs


def _as_graphs(part: object) -> list[Data]:
    if isinstance(part, Batch):
        part = part.to_data_list()
    graphs = list(part) if isinstance(part, Dataset | Sequence) else [part]
    for graph in graphs:
        if not isinstance(graph, Data):
            hint = "Pass one graph, such as dataset[0], or (train, val, test)"
            if isinstance(graph, HeteroData):
                hint = "Train on HeteroData with fit, or call its to_homogeneous() first"
            raise ValueError(
                f"autofit takes graphs as 'Data' objects, got {type(graph).__name__}. {hint}"
            )
        if graph.x is None or graph.edge_index is None:
            raise ValueError(f"'data' must have 'x' and 'edge_index', got {sorted(graph.keys())}")
    return graphs


def _graphs_by_part(data: TaskData) -> list[list[Data]]:
    """The graphs of the training and validation parts, or the one graph that holds both."""
    if not isinstance(data, tuple | list):
        return [_as_graphs([data])]
    named = named_parts(data, "graphs or datasets of graphs")
    parts = [_as_graphs(named.get(name, [])) for name in ("train", "val")]
    if not all(parts):
        raise ValueError("autofit chooses on validation data, so it needs both of (train, val)")
    return parts


def _count_outputs(data: TaskData, parts: list[list[Data]], task: str, seed: int) -> int:
    graphs = [graph for part in parts for graph in part]
    if any(graph.y is None for graph in graphs):
        raise ValueError("'data' must have labels 'y'. For links, pass task='link'")
    if task == "classification" and not isinstance(data, Data):
        raise ValueError("For (train, val, test), pass task='link' or task='graph'")
    mask: Tensor | None = None
    if isinstance(data, Data):
        y, split = to_tensor(data.y, "y"), Split.of(data, seed)
        mask = (split.train | split.val if "train_mask" in data else ~split.test).to(y.device)
    else:
        y = torch.cat([torch.as_tensor(graph.y).reshape(1, -1) for graph in graphs])
    if task in ("regression", "multilabel"):
        return y[0].numel()
    classes = check_labels(y, mask=mask)
    width, found = int(classes.max()) + 1, len(classes[classes >= 0].unique())
    if width > 2 * found + _SPARE_CLASSES:
        raise ValueError(
            f"'y' has {found} different values up to {width - 1}. For numbers to predict, pass "
            "task='regression'. If they are classes, number them from 0"
        )
    return max(width, 2)
