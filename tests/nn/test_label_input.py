import pytest
import torch

from pyg_fairhet.nn import LabelInput


@pytest.mark.parametrize(
    "y", [torch.tensor([0, 1, -1]), torch.tensor([[0, 0], [1, 2], [torch.nan] * 2])]
)
def test_training_shows_a_share_of_the_known_labels(y):
    y, labels = torch.cat([y] * 1000), LabelInput(2, 4, rate=0.3)
    torch.nn.init.normal_(labels.lin.weight)
    embedding, shown = labels(y)
    assert torch.equal(embedding.any(1), shown)
    assert shown.view(-1, 3).float().mean(0).tolist() == pytest.approx([0.3, 0.3, 0], abs=0.05)
    assert labels.eval()(y)[1].sum() == 2000
