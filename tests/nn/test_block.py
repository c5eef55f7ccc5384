import pytest
import torch
import torch.nn.functional as F

from pyg_fairhet.nn import GNFBCBlock


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("backbone", ["gcn", "sage"])
def test_a_block_is_its_formula_on_stock_layers(backbone, directed):
    x, edge_index = torch.randn(20, 4), torch.randint(20, (2, 60))
    block = GNFBCBlock(4, backbone, directed=directed)
    ways = [edge_index, edge_index.flip(0)][: 1 + directed]
    h = sum(each.conv(block.norm(x), way) for each, way in zip(block.convs, ways, strict=True))
    torch.testing.assert_close(block(x, edge_index), x + block.lin(F.gelu(h)))
