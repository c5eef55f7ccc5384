"""The columns that transport reads, in a form that their order and their coding do not affect."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pyg_fairhet.core.scaling import column_moments, column_range

DEVIATION_ROWS = 256


def arrange(
    x: Tensor, keys: Tensor, categories: list[list[int]]
) -> tuple[Tensor, list[tuple[int, int]]]:
    """An order for the columns of a sample, and the ``(start, stop)`` of each category in it.

    Other columns come first, by their deviation, so that a total follows its parts. The ``keys``,
    which are hashes of the columns, decide all else.
    """
    key = keys.numpy(force=True)
    deviation = column_moments(x[:DEVIATION_ROWS])[1].float().numpy(force=True)
    levels = [sorted(category, key=lambda column: key[column]) for category in categories]
    levels.sort(key=lambda category: key[category[0]])
    in_categories = [column for category in levels for column in category]
    others = np.lexsort((key, deviation))
    others = others[~np.isin(others, in_categories)].tolist()
    bounds = np.cumsum([len(others), *map(len, levels)]).tolist()
    return keys.new_tensor(others + in_categories), list(pairwise(bounds))


def find_coding(x: Tensor, blocks: list[tuple[int, int]]) -> Tensor | None:
    """What stands for 0 and for 1 in each column, if any category has other values for them."""
    plain = x.new_tensor([[0], [1]]).repeat(1, x.size(1))
    coding = plain.clone()
    for start, stop in blocks:
        low, high = column_range(x[:, start:stop])
        coding[:, start:stop] = torch.stack([low, high]).where(low < high, plain[:, start:stop])
    return None if torch.equal(coding, plain) else coding.cpu()


def decode(x: Tensor, coding: Tensor | None) -> Tensor:
    """``x`` with 0 and 1 in its categories. New rows may have been rounded in another way."""
    if coding is None:
        return x
    off, on = coding.to(x)
    return x.where((off == 0) & (on == 1), ((x - off) / (on - off)).round())


def encode(moved: Tensor, x: Tensor, coding: Tensor | None) -> Tensor:
    """Undo :func:`decode` for the rows ``moved``. What has not changed is as in ``x``."""
    if coding is None:
        return moved
    off, on = coding.to(x)
    coded = torch.where(moved == 0, off, torch.where(moved == 1, on, moved))
    return x.where(moved == decode(x, coding), coded)
