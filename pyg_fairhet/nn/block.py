"""A residual block, from which deep networks are stacked."""

import torch.nn.functional as F
from torch import Tensor
from torch.nn import BatchNorm1d, Linear, Module, ModuleList
from torch_geometric.nn import GCNConv, SAGEConv
from torch_geometric.nn.inits import reset

from pyg_fairhet.core.checks import check_choice, check_count
from pyg_fairhet.nn.conv import GNFBCConv
from pyg_fairhet.nn.dropout import Dropout

_BACKBONES = {"gcn": GCNConv, "sage": SAGEConv}


class GNFBCBlock(Module):
    r"""One step of message passing that is added to its input, so that blocks stack deep.

    .. math::
        h' = h + W \, \mathrm{gelu}(\mathrm{GNFBCConv}(\mathrm{BatchNorm}(h), A))

    Args:
        channels: The width of the input and of the output.
        backbone: ``"sage"`` or ``"gcn"``.
        dropout: The share of the values after the activation to drop in training.
        directed: Whether a second layer also gathers along the reversed edges.
        variant: As for :class:`GNFBCConv`. The sum already keeps a node's own features apart
            from its neighbours', so by default the layer adds no correction of its own.

    Example:
        >>> import torch
        >>> GNFBCBlock(8)(torch.randn(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 8])
    """

    def __init__(
        self,
        channels: int,
        backbone: str = "sage",
        dropout: float = 0.0,
        directed: bool = False,
        variant: str = "plain",
    ) -> None:
        super().__init__()
        check_count(channels, "channels", 1)
        check_choice(backbone, _BACKBONES, "backbone")
        self.norm = BatchNorm1d(channels, momentum=0.5)
        self.convs = ModuleList(
            GNFBCConv(_BACKBONES[backbone](channels, channels), variant)
            for _ in range(2 if directed else 1)
        )
        self.dropout = Dropout(dropout)
        self.lin = Linear(channels, channels)

    def reset_parameters(self) -> None:
        """Draw new weights, and forget the running statistics."""
        for module in self.children():
            reset(module)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """New features, of the same shape ``[N, channels]`` as ``x``."""
        normed = self.norm(x)
        h = self.convs[0](normed, edge_index)
        if len(self.convs) == 2:
            h = h + self.convs[1](normed, edge_index.flip(0))
        return x + self.lin(self.dropout(F.gelu(h)))
