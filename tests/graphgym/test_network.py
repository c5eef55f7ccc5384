from pathlib import Path

import pytest
import torch
from torch.nn import Linear, Module, Parameter
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.graphgym import create_model, register
from torch_geometric.graphgym.loader import create_dataset

from pyg_fairhet import datasets
from pyg_fairhet.core.registry import MODELS
from pyg_fairhet.graphgym.network import configure_optimizers


class Rival(Module):
    """Each step pulls ``own`` down by the main optimiser, and ``foe`` by 0.5."""

    made = None

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = Linear(in_channels, out_channels)
        self.own, self.foe = Parameter(torch.zeros(())), Parameter(torch.zeros(()))
        Rival.made = self

    def forward(self, x):
        return self.linear(x)

    def extra_loss(self, out, batch):
        torch.testing.assert_close(out, self.linear(batch.x))
        assert (batch.y[batch.test_mask] == -1).all()
        return {"own": self.own, "adversary": self.foe}

    def adversary_optimizer(self):
        return torch.optim.SGD([self.foe], 0.5)


class RivalNetwork(Rival):
    def __init__(self, dim_in, dim_out):
        super().__init__(dim_in, dim_out)

    def forward(self, batch):
        batch.x, mask = self.linear(batch.x), batch[f"{batch.split}_mask"]
        return batch.x[mask], batch.y[mask]


@pytest.fixture(params=["model", "network"])
def rival(request, gym, monkeypatch):
    monkeypatch.setitem(MODELS._members, "rival_model", Rival)
    monkeypatch.setitem(register.network_dict, "rival_network", RivalNetwork)
    return gym.own(datasets.biased_attributes(100)) | {"model.type": f"rival_{request.param}"}


def test_named_losses_and_the_adversarys_optimiser_are_honoured(gym, route, rival):
    keys = {"optim.optimizer": "sgd", "optim.momentum": 0.0, "optim.weight_decay": 0.0}
    keys |= {"optim.scheduler": "step", "optim.base_lr": 0.125, "metric_best": "epoch"}
    gym.run(rival | keys, route)
    assert (Rival.made.own.item(), Rival.made.foe.item()) == (3 * -0.125, 3 * -0.5)
    assert [row["adversary_loss"] for row in gym.rows("train")] == [0, -0.5, -1]


def test_a_loop_that_would_drop_the_adversarys_optimiser_is_refused(gym, rival):
    gym.configure(rival)
    graph, module = create_dataset()[0], create_model()
    with pytest.raises(ValueError, match=r"adversary.*configure_optimizers"):
        module.training_step(graph)


@pytest.mark.parametrize("name", sorted(MODELS))
def test_every_model_of_the_benchmark_trains(gym, name):
    keys = gym.own(datasets.three_groups(90)) | {"model.type": name, "gnn.dropout": 0.1}
    assert 0 <= gym.run(keys | {"optim.max_epoch": 2})["rank_gap"] <= 1
    assert "NodeClassifier" in Path("results/run/0/logging.log").read_text()


def test_a_models_options_reach_its_loss(gym):
    losses = []
    for alpha in (0, 100):
        keys = {"model.type": "fairgnn", "fairhet.model.alpha": alpha}
        gym.configure(gym.own(datasets.biased_attributes(100)) | keys)
        graph = create_dataset()[0]
        torch.manual_seed(0)
        module = create_model()
        configure_optimizers(module)
        losses.append(module.training_step(graph)["loss"])
    assert losses[0] < losses[1]


def test_a_checkpoint_of_the_first_release_gives_its_logits(gym):
    stored = torch.load(Path(__file__).with_name("checkpoint_v1.pt"))
    keys = {"gnn.layer_type": "gnfbc_sageconv", "gnn.dim_inner": 4}
    data = datasets.homophily_graph(40, num_features=4, num_classes=3)
    gym.configure(gym.own(data) | keys)
    dataset, module = create_dataset(), create_model().eval()
    module.load_state_dict(stored["model_state"])
    torch.testing.assert_close(module(dataset[0])[0], stored["logits"])


@pytest.mark.parametrize(("task", "head"), [("link_pred", "edge"), ("graph", "graph")])
def test_so_does_one_for_links_or_graphs(gym, task, head):
    stored = torch.load(Path(__file__).with_name("checkpoints_v1_tasks.pt"))[task]
    source = InMemoryDataset()
    source.data, source.slices = source.collate([Data(**graph) for graph in stored["graphs"]])
    gym.monkeypatch.setitem(register.loader_dict, "own", lambda *_: source)
    keys = {"dataset.format": "own", "dataset.task": task, "gnn.head": head, "gnn.layers_pre_mp": 1}
    gym.configure(keys | {"gnn.layer_type": "gnfbc_sageconv", "gnn.dim_inner": 4})
    batch, module = Batch.from_data_list(list(create_dataset())), create_model().eval()
    module.load_state_dict(stored["model_state"])
    batch.split = "test"
    torch.testing.assert_close(module(batch)[0], stored["logits"])
