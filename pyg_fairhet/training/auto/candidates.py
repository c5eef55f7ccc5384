"""The networks that ``autofit`` tries."""

import copy
from dataclasses import dataclass

from torch import Tensor
from torch.nn import BatchNorm1d, Linear, Module, ModuleList
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch_geometric.data import Data

from pyg_fairhet.nn import GNFBCBlock, LabelInput
from pyg_fairhet.nn.dropout import Dropout
from pyg_fairhet.nn.projection import project


@dataclass(frozen=True)
class Candidate:
    """A network, and how to train it.

    Attributes:
        name: What the result calls it.
        blocks: The number of residual blocks. With none, it is a two-layer ``GNFBC``.
        channels: The hidden width.
        backbone: The layer that gathers from neighbours.
        dropout: The share of hidden values to drop in training.
        features: Whether it reads the nodes' features, beside the structure around them.
        directed: Whether it tells incoming edges from outgoing ones.
        label_rate: The share of the training labels that a step takes as inputs.
        epochs: The most epochs.
        lr: The learning rate.
        weight_decay: The L2 penalty.
    """

    name: str
    blocks: int
    channels: int = 64
    backbone: str = "sage"
    dropout: float = 0.3
    features: bool = True
    directed: bool = False
    label_rate: float = 0.0
    epochs: int = 150
    lr: float = 0.02
    weight_decay: float = 5e-4


# The most generally useful come first, since a time limit may cut the list short.
CANDIDATES = (
    Candidate("shallow", 0, dropout=0.5, epochs=300, lr=0.01),
    Candidate("deep", 3, 32, label_rate=0.5),
    Candidate("directed", 3, 32, directed=True, label_rate=0.5),
    Candidate("wide", 2, dropout=0.5, label_rate=0.7, weight_decay=3e-3),
    Candidate("smooth", 3, backbone="gcn", dropout=0.5),
    Candidate("deeper", 6, 32, dropout=0.0, label_rate=0.8, epochs=300, weight_decay=1e-4),
    Candidate("structure", 3, 32, backbone="gcn", features=False),
)


class DeepNetwork(Module):
    """A linear stem and residual blocks, on a graph from ``AutoModel.encode``."""

    def __init__(
        self, candidate: Candidate, in_channels: int, structure_channels: int, out_channels: int
    ) -> None:
        super().__init__()
        width, self.directed = candidate.channels, candidate.directed
        self.structure = Linear(structure_channels, width)
        self.features = Linear(in_channels, width, bias=False) if candidate.features else None
        # Adam moves each weight at one pace, so thousands of columns would drown the other inputs.
        self.gain = min(8 / in_channels**0.5, 1)
        self.labels = None
        if candidate.label_rate > 0:
            self.labels = LabelInput(out_channels, width, candidate.label_rate)
        self.dropout = Dropout(candidate.dropout)
        self.blocks = ModuleList(
            GNFBCBlock(width, candidate.backbone, candidate.dropout, candidate.directed)
            for _ in range(candidate.blocks)
        )
        self.norm, self.head = BatchNorm1d(width, momentum=0.5), Linear(width, out_channels)

    def forward(self, data: Data) -> Tensor:
        h = self.structure(data.structure)
        if self.features is not None:
            h = h.add(project(data.x, self.features.weight), alpha=self.gain)
        h = self.dropout(h)
        if self.labels is not None:
            embedding, shown = self.labels(data.known_y)
            h = h + embedding
        for block in self.blocks:
            h = block(h, data.directed_edge_index if self.directed else data.edge_index)
        out = self.head(self.norm(h))
        if self.training and self.labels is not None:
            # Nothing is learnt from a node that was shown its own label.
            return out.where(~shown[:, None], out.detach())
        return out


class WeightAverage(Module):
    """Trains a network, and predicts with the moving average of its weights."""

    def __init__(self, network: Module, decay: float = 0.9) -> None:
        super().__init__()
        self.network, self.average = network, copy.deepcopy(network).requires_grad_(False)
        self.decay, self.steps = decay, 0
        # Listed once: AveragedModel walks the modules at each step, which outlasts a small one.
        self.current, self.averaged = (
            [each for each in (*model.parameters(), *model.buffers()) if each.is_floating_point()]
            for model in (self.network, self.average)
        )

    def forward(self, data: Data) -> Tensor:
        if not self.training:
            return self.average(data)
        out = self.network(data)
        self.steps += 1
        decay = min(self.decay, 1 - 2 / (self.steps + 1))  # Forget the random start quickly.
        get_ema_multi_avg_fn(decay)(self.averaged, self.current, self.steps)
        return out
