import random
from contextlib import suppress

import numpy as np
import torch

from pyg_fairhet.core.seeding import seeded


def draw():
    return random.random(), np.random.rand(), float(torch.rand(()))


def test_the_seed_fixes_every_generator():
    found = []
    for seed in (1, np.int64(1), 2**32):
        with seeded(seed):
            found.append(draw())
    assert found[0] == found[1]
    assert not set(found[0]) & set(found[2])


def test_the_state_is_restored_after_an_error():
    with seeded(0):
        expected = draw()
    with seeded(0):
        with suppress(KeyError), seeded(5):
            draw()
            raise KeyError
        assert draw() == expected
