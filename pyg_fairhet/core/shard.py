"""One process's share of the nodes, and the sums that cross processes."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_fairhet.core.distributed import ProcessGroup
from pyg_fairhet.core.sparse import take_rows

# Memory peaks while a matrix of all nodes is held, if that has this many bytes.
_LARGE = 2**24


@dataclass(frozen=True)
class Shard:
    """A run of consecutive nodes. ``Shard()`` is all of them, and passes tensors through as is.

    Every process must call the methods that communicate, in the same order.

    Attributes:
        rank: This process's number.
        bounds: The first node of each process, then the number of nodes. One process needs none.
    """

    rank: int = 0
    bounds: tuple[int, ...] = ()

    @classmethod
    def of(cls, processes: ProcessGroup, count: int) -> "Shard":
        """This process's even share of ``count`` nodes, or other things."""
        size = processes.size
        bounds = tuple(rank * count // size for rank in range(size + 1))
        return cls(processes.rank, bounds) if size > 1 else cls()

    @property
    def is_whole(self) -> bool:
        """Whether there is one process."""
        return not self.bounds

    @property
    def span(self) -> slice:
        """This process's rows, among those of all nodes."""
        return slice(0, None) if self.is_whole else slice(*self.bounds[self.rank : self.rank + 2])

    def holds(self, nodes: Tensor) -> Tensor:
        """Which of ``nodes`` are this process's."""
        if self.is_whole:
            return torch.ones_like(nodes, dtype=torch.bool)
        return (nodes >= self.span.start) & (nodes < self.span.stop)

    def count(self, rows: Tensor) -> int:
        """The number of nodes, of which this process has ``rows``."""
        return len(rows) if self.is_whole else self.bounds[-1]

    def sum(self, values: Tensor) -> Tensor:
        """The sum of each process's ``values``, which it overwrites."""
        if not self.is_whole:
            dist.all_reduce(values)
        return values

    def whole(self, rows: Tensor) -> Tensor:
        """The rows of all nodes, from each process's own. Keep them narrow."""
        if self.is_whole:
            return rows
        if self.bounds[-1] * rows.shape[1:].numel() * rows.element_size() >= _LARGE:
            _release_freed_memory()
        out = rows.new_empty(self.bounds[-1], *rows.shape[1:])
        out[self.span] = rows
        # Unlike all_gather, this takes uneven parts and needs no second copy of the whole.
        for rank, (start, stop) in enumerate(pairwise(self.bounds)):
            if out[start:stop].numel() > 0:
                dist.broadcast(out[start:stop].view(-1).view(torch.uint8), rank)
        return out

    def stacked(self, count: int) -> "Shard":
        """The shard of a list to which each process in turn gives its own ``count`` of entries."""
        if self.is_whole:
            return self
        counts = torch.zeros(len(self.bounds) - 1, dtype=torch.long)
        counts[self.rank] = count
        return Shard(self.rank, (0, *accumulate(self.sum(counts).tolist())))

    def concat(self, rows: Tensor) -> Tensor:
        """The ``rows`` of all processes, of any number each."""
        return self.stacked(len(rows)).whole(rows)

    def take(self, rows: Tensor, nodes: Tensor) -> Tensor:
        """The rows of a sample of ``nodes``, whichever processes have them."""
        if self.is_whole:
            return take_rows(rows, nodes)
        out, own = rows.new_zeros(len(nodes), *rows.shape[1:]), self.holds(nodes)
        out[own] = rows[nodes[own] - self.span.start]
        return self.sum(out)

    def columnwise(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """This process's rows of a ``function`` that needs whole columns, but one at a time."""
        if self.is_whole:
            return function(rows)
        out = torch.empty_like(rows)
        for column, part in zip(rows.split(1, 1), out.split(1, 1), strict=True):
            part.copy_(function(self.whole(column))[self.span])
        return out

    def randint(self, low: int, high: int, count: int, generator: torch.Generator) -> Tensor:
        """``count`` draws. Together, the processes get those that one process would."""
        draws = self.stacked(count)
        total = count if self.is_whole else draws.bounds[-1]
        return torch.randint(low, high, (total,), generator=generator)[draws.span]

    def send(self, nodes: Tensor, *values: Tensor) -> list[Tensor]:
        """Hand each entry of the vectors ``values`` to the process that holds its node."""
        if self.is_whole:
            return list(values)
        owner = torch.bucketize(nodes, nodes.new_tensor(self.bounds[1:-1]), right=True)
        sent, order = owner.bincount(minlength=len(self.bounds) - 1), owner.argsort(stable=True)
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        out = [each.new_empty(int(received.sum())) for each in values]
        for arrived, each in zip(out, values, strict=True):
            dist.all_to_all_single(arrived, each[order], received.tolist(), sent.tolist())
        return out

    @contextmanager
    def together(self) -> Iterator[None]:
        """Wait for all processes to end a block. Bad input that any met in it is raised in all."""
        if self.is_whole:
            yield
            return
        message = b""
        try:
            yield
        except ValueError as error:
            message = f"In the share of process {self.rank}: {error}\n".encode()
        if len(messages := self.concat(torch.tensor(list(message), dtype=torch.uint8))) > 0:
            raise ValueError(bytes(messages.tolist()).decode().splitlines()[0])


def _release_freed_memory() -> None:
    """glibc returns only large blocks by itself. A share's are smaller, and would pile up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


ALL_NODES = Shard()
