"""What the edge editors have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass

from torch import Tensor

from pyg_fairhet.core.checks import check_count, check_range
from pyg_fairhet.edits.edges.adjacency import EditableGraph
from pyg_fairhet.edits.problem import Problem

MAX_HOPS = 8


@dataclass(frozen=True)
class EdgeEditor(ABC):
    """A way to edit edges. Its fields are the keywords of :class:`~pyg_fairhet.EDITS`."""

    hops: int = 2

    def __post_init__(self) -> None:
        check_count(self.hops, "hops", 1)
        check_range(self.hops, "hops", 1, MAX_HOPS)

    def settings(self) -> dict[str, object]:
        """The settings that have an effect."""
        return asdict(self)

    @property
    @abstractmethod
    def max_steps(self) -> int:
        """The most times that :meth:`edit` reports a loss."""

    @abstractmethod
    def edit(
        self, problem: Problem, graph: EditableGraph, report: Callable[[float], None]
    ) -> tuple[EditableGraph, Tensor | None]:
        """Edit ``graph`` for the repaired ``problem.x``, and ``report`` the loss at each step.

        Returns:
            The new graph, and column weights if the editor learns them along with the edges.
        """
