"""A dataset, split for one seed, in the form that its task needs."""

from collections.abc import Sequence

from torch_geometric.typing import EdgeType

from pyg_fairhet.benchmark.problems.labelled import GraphProblem, Problem
from pyg_fairhet.benchmark.problems.links import LinkProblem

__all__ = ["Problem", "make_problem"]


def make_problem(
    graphs: Sequence, task: str, seed: int, edge_type: EdgeType | None = None
) -> Problem:
    """Split a dataset. The global random state draws links, and ``seed`` all else."""
    if task == "link" and len(graphs) in (1, 3):
        return LinkProblem.of(graphs, edge_type)
    if task == "graph" or (task in ("regression", "multilabel") and len(graphs) > 1):
        return GraphProblem.of(graphs, task, seed)
    if len(graphs) > 1:
        raise ValueError(
            f"task={task!r} needs one graph, got {len(graphs)}. Join them with "
            "Batch.from_data_list or, if each has one class, set 'task: graph'"
        )
    return Problem.of_nodes(graphs[0], task, seed)
