import pytest
import torch
from torch_geometric.data import Data

from pyg_fairhet.core.splits import Split, random_split, to_mask

Y = torch.tensor([-1] * 7 + [0] * 80 + [1] * 20)


def test_partitions_the_labelled_nodes_by_class():
    masks = random_split(Y)
    assert torch.equal(torch.stack(masks).sum(0), (Y >= 0).long())
    assert [Y[mask].bincount().tolist() for mask in masks] == [[40, 10], [20, 5], [20, 5]]


def test_max_train_changes_the_training_mask_alone():
    whole, capped = random_split(Y), random_split(Y, max_train=12)
    assert Y[capped[0]].bincount().tolist() == [6, 6]
    assert all(map(torch.equal, whole[1:], capped[1:]))


def test_follows_its_own_seed():
    state = torch.get_rng_state()
    assert torch.equal(random_split(Y, seed=1)[0], random_split(Y, seed=1)[0])
    assert not torch.equal(random_split(Y, seed=1)[0], random_split(Y, seed=2)[0])
    assert torch.equal(state, torch.get_rng_state())


def test_refuses_shares_over_one():
    with pytest.raises(ValueError, match="'val' must be a number from 0 to"):
        random_split(Y, 0.8, 0.3)


def test_the_seed_picks_among_several_splits():
    masks = torch.eye(3, dtype=torch.bool)
    data = Data(train_mask=masks, test_mask=masks.roll(1, 0), num_nodes=3)
    assert [mask.nonzero().flatten().tolist() for mask in Split.of(data, 4)] == [[1], [], [2]]
    with pytest.raises(ValueError, match="holds 3 splits"):
        to_mask(masks, 3)


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ({}, [60, 30, 30]),
        ({"train_mask": (0, 40)}, [40, 40, 40]),
        ({"train_mask": (0, 40), "test_mask": (40, 100)}, [40, 20, 60]),
        ({"train_mask": (0, 90), "test_mask": (90, 120)}, [60, 30, 30]),
        ({"test_mask": (0, 30)}, [60, 30, 30]),
    ],
)
def test_only_the_missing_masks_are_drawn(given, sizes):
    nodes = torch.arange(120)
    masks = {name: (nodes >= low) & (nodes < high) for name, (low, high) in given.items()}
    split = Split.of(Data(**masks, num_nodes=120), 0).complete(nodes % 2)
    assert [int(mask.sum()) for mask in split] == sizes
    assert (sum(mask.long() for mask in split) == 1).all()
    assert all((split.as_dict()[name] <= mask).all() for name, mask in masks.items())
