"""Workers in processes of their own, which end with the command however it ends."""

import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection

import torch

from pyg_fairhet.benchmark.cells import Cell
from pyg_fairhet.benchmark.worker import Worker

_worker: Worker  # Each process's own copy, which keeps its graph from one cell to the next.


def run_in_processes(worker: Worker, cells: list[Cell], jobs: int) -> Iterator[list[str]]:
    """Yield :meth:`Worker.run` of each cell as it ends.

    If a process dies, as for lack of memory, half as many go on. A cell that ends its process
    when it runs alone has failed.
    """
    worker.trainer.problems.clear()  # This process needs none, and the others make their own.
    context, cells = multiprocessing.get_context("spawn"), list(cells)
    while cells:
        reader, writer = context.Pipe(duplex=False)
        arguments = worker, max(torch.get_num_threads() // jobs, 1), reader
        try:
            with reader, ProcessPoolExecutor(jobs, context, _start, arguments) as pool, writer:
                futures = {pool.submit(_run, cell): cell for cell in cells}
                for future in as_completed(futures):
                    yield future.result()
                    cells.remove(futures[future])
                pool.shutdown()  # Without it, closing the pipe ends the processes at once.
        except BrokenProcessPool:
            with worker.lock(cells[0]):  # This raises if they died of a store that is gone.
                worker.end_open_runs(cells[0], "FAILED" if jobs == 1 else "KILLED")
            if jobs == 1:
                yield [f"{cells.pop(0)}: its process died, perhaps for lack of memory"]
            jobs = max(jobs // 2, 1)


def _start(worker: Worker, threads: int, parent: Connection) -> None:
    def exit_when_closed() -> None:
        parent.poll(None)
        os._exit(1)

    global _worker
    _worker = worker
    threading.Thread(target=exit_when_closed, daemon=True).start()
    torch.set_num_threads(threads)


def _run(cell: Cell) -> list[str]:
    return _worker.run(cell)
