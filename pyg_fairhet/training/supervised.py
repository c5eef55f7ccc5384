"""What the tasks with labelled nodes or graphs have in common."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import Module

from pyg_fairhet.core.checks import ArrayLike
from pyg_fairhet.core.groups import Groups, to_groups
from pyg_fairhet.training.batches import Batcher
from pyg_fairhet.training.items import Graphs, Nodes
from pyg_fairhet.training.task import Predictions


class SupervisedTask:
    """The part of a ``Task`` that is the same for every kind of label.

    A subclass says how to read labels and outputs, and how to score them.
    """

    def __init__(self, model: Module, items: Nodes | Graphs, batcher: Batcher) -> None:
        self.model, self.items, self.batcher = model, items, batcher
        self.device, self.table = batcher.processes.device, items.table
        table, self.all_labels = self.table, self.table.y
        table.y, known = self.read_labels(table.y, table.train_mask | table.val_mask)
        table.train_mask, table.val_mask = table.train_mask & known, table.val_mask & known
        self.train_items, self.val_items = (
            mask.nonzero()[:, 0] for mask in (table.train_mask, table.val_mask)
        )
        if len(self.train_items) == 0:
            raise ValueError("'train_mask' picks no labelled node")
        sens = table.get("sens")
        self.groups = None if sens is None else to_groups(sens, len(known), known.device)
        self.group_numbers = None if self.groups is None else self.groups.numbers
        items.prepare(model)

    def read_labels(self, y: ArrayLike, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The checked labels, with those outside ``mask`` hidden, and which items have any."""
        raise NotImplementedError

    def read_output(self, out: Tensor) -> Tensor:
        """The model's output in the form that the task works with."""
        raise NotImplementedError

    def report(self, out: Tensor, y: Tensor) -> dict[str, float]:
        """The final scores of the output for all items, on those with a label in ``y``."""
        raise NotImplementedError

    def first_output(self) -> Tensor:
        """The output for one item. This pass also gives lazy layers their sizes."""
        with torch.no_grad():
            return self.read_output(self.items.forward(self.model.eval(), self.train_items[:1])[1])

    def training_batches(
        self, model: Module, unlabelled: bool = False
    ) -> Iterator[tuple[Tensor, Predictions, Predictions]]:
        others = (self._compared(unlabelled) & ~self.table.train_mask).nonzero()[:, 0]
        for items in self.batcher.shuffle(self.train_items):
            both = torch.cat([items, self.batcher.draw(others, len(items))])
            out, rows, batch = self.items.forward(model, both)
            compared = Predictions(self.read_output(rows), *self._targets(both), batch)
            fitted = Predictions(compared.out[: len(items)], *self._targets(items), batch)
            for store in batch.node_stores:
                if "input_id" in store:  # To other losses, the seeds are the training nodes alone.
                    store.batch_size, store.input_id = len(items), store.input_id[: len(items)]
            yield self.read_output(out), fitted, compared

    def training_groups(self, unlabelled: bool) -> tuple[Tensor, Groups] | None:
        if self.groups is None:
            return None
        return self.table.y, self.groups.within(self._compared(unlabelled))

    def validation(self) -> Predictions | None:
        if len(self.val_items) == 0:
            return None
        out = self._predict(self.val_items)
        return Predictions(out, *self._targets(self.val_items), self.items.data)

    def evaluate(self) -> tuple[Tensor, dict[str, float], dict[str, float]]:
        out = self._predict(torch.arange(len(self.table.y), device=self.table.y.device))
        masks = self.table.val_mask, self.table.test_mask
        labels = (self.read_labels(self.all_labels, mask) for mask in masks)
        val, test = (self.report(out, y) if known.any() else {} for y, known in labels)
        return out, val, test

    def _compared(self, unlabelled: bool) -> Tensor:
        """The training items and, if asked, all other nodes that are in a group and not tested."""
        if not unlabelled or self.group_numbers is None or isinstance(self.items, Graphs):
            return self.table.train_mask
        return ~self.table.test_mask & (self.group_numbers >= 0)

    def _predict(self, items: Tensor) -> Tensor:
        """The output for ``items``, the same in every process."""
        out = self.batcher.map(lambda some: self.items.forward(self.model, some)[1], items)
        return self.read_output(out)

    def _targets(self, items: Tensor) -> tuple[Tensor, Tensor | None]:
        y = self.table.y.index_select(0, items).to(self.device)
        if self.group_numbers is None:
            return y, None
        return y, self.group_numbers.index_select(0, items).to(self.device)
