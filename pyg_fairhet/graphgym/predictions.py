"""What the batches of one split gave in one epoch, gathered to be scored together."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.graphgym.config import cfg

from pyg_fairhet.graphgym.fairness import batch_groups, read_targets, to_predictions
from pyg_fairhet.graphgym.loaded import Loaded
from pyg_fairhet.graphgym.metrics import fairness, task_scores
from pyg_fairhet.graphgym.registry import SCORERS
from pyg_fairhet.training.fairness import Fairness


class Outputs:
    """The logits of nodes, pairs or graphs."""

    def __init__(self, loaded: Loaded) -> None:
        self.loaded = loaded

    @staticmethod
    def can_take(batch: Data, pred: Tensor) -> bool:
        """Whether the rows of ``pred`` can be matched with their labels and groups."""
        return True

    def add(self, batch: Data, pred: Tensor, true: Tensor) -> None:
        """Take what the network returned for a batch."""
        raise NotImplementedError

    def table(self) -> tuple[Tensor, Data, Tensor]:
        """Logits, data with a label and any group for each of their rows, and the rows to score."""
        raise NotImplementedError

    def extra_scores(self) -> dict[str, float]:
        """The scores to show beside GraphGym's."""
        raise NotImplementedError

    def fair_utility(self, fair: Fairness) -> float:
        """The rating by which ``fit(fairness=...)`` picks its epoch."""
        logits, data, mask = self.table()
        scores = task_scores(self.loaded, logits, data, mask)
        name = "r2" if self.loaded.target == "regression" else "auc"
        if self.loaded.target == "classification" and logits.size(1) > 2:
            name = "accuracy"
        items = to_predictions(self.loaded, logits[mask], data.y[mask], data.sens_group[mask], data)
        return fair.rate(items, scores[name])[1]


class NodeOutputs(Outputs):
    """Logits in their nodes' places in the loaded graph."""

    def __init__(self, loaded: Loaded) -> None:
        super().__init__(loaded)
        self.graph = loaded.graph
        self.logits, self.mask = torch.empty(0), torch.zeros(self.graph.num_nodes, dtype=torch.bool)

    @staticmethod
    def can_take(batch: Data, pred: Tensor) -> bool:
        mask = batch.get(f"{batch.split}_mask")
        return mask is not None and len(pred) > 0 and len(pred) == int(mask.sum())

    def add(self, batch: Data, pred: Tensor, true: Tensor) -> None:
        nodes, logits = batch[f"{batch.split}_mask"].nonzero()[:, 0], _logits(self.loaded, pred)
        nodes = (batch.n_id[nodes] if "n_id" in batch else nodes).cpu()
        if len(self.logits) == 0:
            self.logits = torch.zeros(len(self.mask), logits.size(1))
        self.logits[nodes], self.mask[nodes] = logits, True

    def table(self) -> tuple[Tensor, Data, Tensor]:
        return self.logits, self.graph, self.mask

    def extra_scores(self) -> dict[str, float]:
        scores: dict[str, float] = {}
        for metric in SCORERS.values():
            scores |= metric(*self.table())
        return scores


class ItemOutputs(Outputs):
    """The logits of pairs or graphs, in the order in which they came."""

    def __init__(self, loaded: Loaded) -> None:
        super().__init__(loaded)
        self.logits: list[Tensor] = []
        self.y: list[Tensor] = []
        self.groups: list[Tensor] = []

    def add(self, batch: Data, pred: Tensor, true: Tensor) -> None:
        self.logits.append(_logits(self.loaded, pred))
        self.y.append(read_targets(self.loaded, true).cpu())
        if "sens_group" in batch:
            self.groups.append(batch_groups(batch).cpu())

    def table(self) -> tuple[Tensor, Data, Tensor]:
        data = Data(y=torch.cat(self.y))
        if self.groups:
            data.sens_group = groups = torch.cat(self.groups)
            if len(groups[groups >= 0].unique()) > 1:
                data.sens = groups
        return torch.cat(self.logits), data, torch.ones(len(data.y), dtype=torch.bool)

    def extra_scores(self) -> dict[str, float]:
        return fairness(*self.table())


def _logits(loaded: Loaded, pred: Tensor) -> Tensor:
    logits = pred.detach().reshape(len(pred), -1).float().cpu()
    if logits.size(1) == 1 and loaded.target != "regression":
        # So that all metrics are of the same decisions.
        return logits - torch.tensor(cfg.model.thresh).logit(1e-7)
    return logits
