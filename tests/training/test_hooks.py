import pytest
import torch
from torch.nn import Linear, Parameter

from pyg_fairhet import GNFBC, datasets, fit


class WithAdversary(Linear):
    def __init__(self):
        super().__init__(32, 3)
        self.adversary = Parameter(torch.tensor(1.0))

    def extra_loss(self, logits, batch):
        return {"adversary": self.adversary**2}

    def adversary_optimizer(self):
        return torch.optim.SGD([self.adversary], lr=0.25)


@pytest.fixture
def data():
    return datasets.homophily_graph(300, num_classes=3, homophily=0.8, signal=3.0)


def test_an_extra_loss_is_minimised_and_logged_beside_the_feedback(data):
    def against_class_0(logits, batch):
        return 100 * logits.softmax(1)[:, 0].mean()

    result = fit(GNFBC(32, 16, 2, 3), data, epochs=20, extra_loss=against_class_0, monitor="loss")
    assert result.logits.softmax(1)[:, 0].mean() < 0.33
    first = result.history[0]
    assert first["train_loss"] > first["extra_loss"] + first["feedback_loss"] > 20


@pytest.mark.parametrize("passed_too", [False, True])
def test_only_its_own_optimiser_moves_the_adversary(passed_too, data):
    model = WithAdversary()
    result = fit(model, data, epochs=3, extra_loss=model.extra_loss if passed_too else None)
    assert [row["adversary_loss"] for row in result.history] == [1, 1 / 4, 1 / 16]


def test_a_model_picks_its_epoch_unless_told_otherwise(data):
    def score_epoch(row, val):
        assert torch.equal(val.y, data.y[data.val_mask])
        assert torch.equal(val.groups, number[data.val_mask])
        torch.testing.assert_close(val.out, model(data.x)[data.val_mask])
        return [torch.nan, 1, 3, 2, 0][row["epoch"]]

    number, model = torch.arange(300) % 3 - 1, Linear(32, 3)
    model.score_epoch, data.sens = score_epoch, [[3, 7, None][group] for group in number]
    assert fit(model, data, epochs=5).best_epoch == 2
    assert fit(model, data, epochs=5, monitor="loss").best_epoch == 4


@pytest.mark.parametrize("terms", [{"val": 0.0}, torch.zeros(2)])
def test_bad_terms(terms, data):
    with pytest.raises(ValueError, match="extra"):
        fit(Linear(32, 3), data, extra_loss=lambda logits, batch: terms)
