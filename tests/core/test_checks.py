import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCN, SAGEConv

from pyg_fairhet import EDITS, GNFBC, GNFBCConv, Standardize, fit, metrics


class OnMPS(torch.Tensor):
    """Claims to be on Apple's GPU, which the machines that run these tests lack."""

    @property
    def device(self):
        return torch.device("mps")


@pytest.mark.parametrize(
    "call",
    [
        EDITS(),
        Standardize(),
        lambda data: metrics.attribute_bias(data.x, data.sens),
        lambda data: metrics.evaluate(data.x, data.y),
        lambda data: metrics.adjusted_homophily(data.edge_index, data.y),
        lambda data: GNFBCConv(SAGEConv(2, 2))(data.x, data.edge_index),
        lambda data: GNFBC(2, 4, 2, 2)(data.x, data.edge_index),
        lambda data: fit(GCN(2, 4, 2, 2), data),
    ],
)
def test_mps_is_refused(call):
    x, edges = torch.randn(8, 2).as_subclass(OnMPS), torch.randint(8, (2, 9)).as_subclass(OnMPS)
    y = torch.arange(8) % 2
    with pytest.raises(ValueError, match="MPS"):
        call(Data(x, edges, y=y, sens=y, train_mask=y >= 0))
