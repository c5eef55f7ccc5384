"""The model that ``autofit`` returns."""

import copy
import os
from dataclasses import asdict

import torch
from torch import Tensor
from torch.nn import Module, ModuleList, Parameter
from torch_geometric.data import Data

from pyg_fairhet.core import cache
from pyg_fairhet.core.archive import Archive
from pyg_fairhet.core.checks import (
    ArrayLike,
    check_edge_index,
    check_features,
    check_length,
    reject,
    to_tensor,
)
from pyg_fairhet.core.edges import both_ways
from pyg_fairhet.core.fingerprint import fingerprint
from pyg_fairhet.core.sparse import contents, count_filled, is_sparse, to_coo
from pyg_fairhet.nn import GNFBC, ColumnEncoder
from pyg_fairhet.nn.graph import constants, get_graph
from pyg_fairhet.nn.label_input import has_label, hide_labels
from pyg_fairhet.nn.target_scale import restore_scale
from pyg_fairhet.training.auto.candidates import Candidate, DeepNetwork

_ARCHIVE = Archive("pyg_fairhet.AutoModel", 1, "a model from autofit")
_FOLDS = 4


class AutoModel(Module):
    """A weighted mean of networks, which takes raw columns. :func:`autofit` makes it.

    Args:
        out_channels: The width of each network's output.
        embeds: Whether outputs are embeddings. They are then joined side by side, so that it is
            the dot products that are averaged.
        directed: Whether the edges that it was fitted on ran one way.

    Attributes:
        candidates: The settings of each network.
        weights: Their shares of the mean.
        labels: The training labels, if a network takes them as inputs.
    """

    def __init__(self, out_channels: int, embeds: bool, directed: bool) -> None:
        super().__init__()
        self.out_channels, self.embeds, self.directed = out_channels, embeds, directed
        self.feature_encoder, self.structure_encoder = ColumnEncoder(), ColumnEncoder()
        self.candidates: list[Candidate] = []
        self.networks = ModuleList()
        self.weights = Parameter(torch.empty(0))
        self.labels: Tensor | None = None
        self._labelled_nodes = ""  # A hash of their features, to recognise them by.

    def forward(self, x: Tensor, edge_index: Tensor, y: ArrayLike | None = None) -> Tensor:
        """The output for all nodes. It never depends on a node's own label.

        Args:
            x: The raw features, dense or sparse.
            edge_index: The edges.
            y: The labels to take as inputs, with -1 or NaN for none. By default they are the
                training labels, and the graph must start with the nodes that were fitted on.
        """
        data = self.encode(x, edge_index)
        if self.labels is not None:
            data.known_y = self.label_inputs(x, y)
        outputs = [self._predict(network, data) for network in self.networks]
        if not outputs:
            return data.structure.new_zeros(len(x), self.out_channels)
        shares = self.weights.detach()
        if self.embeds:
            return (torch.stack(outputs, -1) * shares.sqrt()).flatten(1)
        return torch.stack(outputs, -1) @ shares

    def fit_encoders(self, x: Tensor, edge_index: Tensor) -> None:
        """Learn the scale of the columns, and take the device and precision of ``x``."""
        x, _, structure = self._describe(x, edge_index)
        self.feature_encoder.fit(x)
        self.structure_encoder.fit(structure)
        self.to(x)

    def encode(self, x: Tensor, edge_index: Tensor) -> Data:
        """What the networks read: encoded features and structure, and undirected edges."""
        encoders = (*self.feature_encoder.buffers(), *self.structure_encoder.buffers())
        key = ("encoded", fingerprint(x, edge_index, *encoders), self.weights.device)
        if (data := cache.get(key)) is None:
            with constants():
                x, undirected, structure = self._describe(x, edge_index)
                data = Data(self.feature_encoder(x), undirected)
                data.structure = self.structure_encoder(structure)
            cache.put(key, data, sum(part.nbytes for _, each in data for part in contents(each)))
        data = copy.copy(data)
        if self.directed:
            data.directed_edge_index = edge_index
        return data

    def keep_labels(self, x: Tensor, y: Tensor) -> None:
        """Remember the training labels ``y`` of the nodes ``x``."""
        self.labels, self._labelled_nodes = y, _identify(x, len(x))

    def label_inputs(self, x: Tensor, y: ArrayLike | None = None) -> Tensor:
        """The labels as the networks take them. Targets of a regression are standardised."""
        assert self.labels is not None
        if y is None:
            if _identify(x, len(self.labels)) != self._labelled_nodes:
                raise ValueError(
                    f"This model takes labels as inputs, and 'x' does not start with the "
                    f"{len(self.labels)} nodes that it was fitted on. Pass the labels that are "
                    "known here as y=, with -1 or NaN for none, or fit with use_labels=False"
                )
            missing = torch.nan if self.labels.is_floating_point() else -1
            y = self.labels.new_full((len(x), *self.labels.shape[1:]), missing)
            y[: len(self.labels)] = self.labels
        y = to_tensor(y, "y", x.device)
        check_length(y, len(x), "y")
        y = y.reshape(len(x), *self.labels.shape[1:])
        if not self.labels.is_floating_point():
            y = y.double().nan_to_num(-1)
            reject(y != y.round(), y, "y", "must hold class numbers")
            return y.long()
        y = y.to(self.weights.dtype)
        if hasattr(self, "target_mean"):
            return (y - self.get_buffer("target_mean")) / self.get_buffer("target_std")
        return y.masked_fill(y == -1, torch.nan)

    def build(self, candidate: Candidate) -> Module:
        """A new network that suits the encoders."""
        features, structure = self.feature_encoder.out_channels, self.structure_encoder.out_channels
        if candidate.blocks > 0:
            return DeepNetwork(candidate, features, structure, self.out_channels).to(self.weights)
        sizes = features, candidate.channels, 2, self.out_channels
        return GNFBC(*sizes, candidate.backbone, candidate.dropout).to(self.weights)

    def blend(self, members: list[tuple[Candidate, Module]], weights: list[float]) -> None:
        """Make these the networks of the model."""
        self.candidates = [candidate for candidate, _ in members]
        self.networks = ModuleList(network for _, network in members).eval().requires_grad_(False)
        self.weights = Parameter(self.weights.new_tensor(weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as a NumPy ``.npz`` archive, with its ``labels`` and no pickles."""
        header = {
            "settings": [self.out_channels, self.embeds, self.directed],
            "candidates": [asdict(candidate) for candidate in self.candidates],
            "labelled_nodes": self._labelled_nodes,
        }
        labels = {} if self.labels is None else {"labels": self.labels}
        _ARCHIVE.save(path, header, self.state_dict() | labels)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "AutoModel":
        """Read what :meth:`save` wrote, on to the CPU."""
        with _ARCHIVE.open(path) as (header, state), torch.random.fork_rng([]):
            model = cls(*header["settings"]).to(state["weights"].dtype)
            model.labels = state.pop("labels", None)
            model._labelled_nodes = header["labelled_nodes"]
            # The encoders come first, as they give the networks their sizes.
            encoders = {name: value for name, value in state.items() if "_encoder." in name}
            model.load_state_dict(encoders, strict=False)
            candidates = [Candidate(**settings) for settings in header["candidates"]]
            model.blend([(each, model.build(each)) for each in candidates], [0] * len(candidates))
            restore_scale(model, state)
            model.load_state_dict(state)
            return model.eval()

    def _describe(self, x: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The checked features, the undirected edges, and columns on the structure near a node."""
        x = check_features(x, sparse=True)
        edge_index = check_edge_index(edge_index, len(x))
        undirected = both_ways(edge_index.cpu().numpy()).to(x.device)
        graph = get_graph(undirected, None, x)

        def mean(values: Tensor) -> Tensor:
            return graph.multiply("mean", values)

        def count(end: Tensor) -> Tensor:
            return end.bincount(minlength=len(x))[:, None].to(x.dtype)

        degree, filled = count(undirected[1]), count_filled(x, 1)[:, None].to(x.dtype).log1p()
        size, share = degree.log1p(), 1 / degree.clamp(min=1)
        columns = [size, mean(size), mean(mean(size)), mean(size**2) - mean(size) ** 2]
        columns += [mean(degree).log1p(), mean(share).sqrt(), (degree * mean(share)).log1p()]
        columns += [filled, mean(filled)]
        if self.directed:
            columns += map(count, edge_index)
        # Ranks would blow up the rounding errors between values that are really equal.
        return x, undirected, torch.cat(columns, 1).round(decimals=3)

    @staticmethod
    def _predict(network: Module, data: Data) -> Tensor:
        if isinstance(network, GNFBC):
            # Without its hook, which would put a regression in its units before this model does.
            return network.forward(data.x, data.edge_index)
        out = network(data)
        if network.labels is None:
            return out
        # The nodes with a label are predicted in folds, each with its own labels hidden.
        y, folds = data.known_y, torch.arange(len(out), device=out.device) % _FOLDS
        for fold in range(_FOLDS):
            hidden = has_label(y) & (folds == fold)
            data.known_y = hide_labels(y, hidden)
            out = network(data).where(hidden[:, None], out)
        data.known_y = y
        return out


def _identify(x: Tensor, count: int) -> str:
    """A hash of the first ``count`` rows, which is the same in any layout."""
    x = (to_coo(x) if is_sparse(x) else x).narrow_copy(0, 0, min(count, len(x))).float()
    x = to_coo(x) if x.is_sparse else x
    values = x.values() if x.is_sparse else x.masked_select(x != 0)
    return fingerprint(count_filled(x, 0), count_filled(x, 1), values)
