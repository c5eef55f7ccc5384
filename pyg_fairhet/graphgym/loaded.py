"""What the loader found out about a dataset.

GraphGym passes nothing from a loader to losses, metrics and callbacks. So those entry points ask
for :func:`last_loaded`, as they read ``cfg``, and hand it on as an argument.
"""

from dataclasses import dataclass
from typing import Literal

from torch_geometric.data import Data

from pyg_fairhet.training.fairness import Fairness

Target = Literal["classification", "regression", "multilabel", "link"]


@dataclass(frozen=True)
class Loaded:
    """A prepared dataset. All is ``None`` for one that the loader left as it was.

    Attributes:
        graph: The whole graph of a node task, with -1 or NaN for no label.
        target: What is predicted of each node, pair or graph.
        positive: The new number of the class that ``fairhet.positive`` names.
        fairness: What ``fairhet.fairness`` asks for.
        loss_scale: In regression the variance of the training targets, to which the loss is tied.
    """

    graph: Data = None
    target: Target | None = None
    positive: int | None = None
    fairness: Fairness | None = None
    loss_scale: float = 1.0

    @property
    def classifies_nodes(self) -> bool:
        """Whether the task is to give each node of one graph a class."""
        return self.graph is not None and self.target == "classification"


_last = Loaded()


def last_loaded() -> Loaded:
    """The dataset of the present run."""
    return _last


def set_loaded(loaded: Loaded) -> None:
    """Make this the dataset of the present run."""
    global _last
    _last = loaded
