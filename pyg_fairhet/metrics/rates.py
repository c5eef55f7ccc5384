"""Shares of nodes, weighted or not, and bounds on their differences and ratios."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pyg_fairhet.metrics.estimate import rate_bounds


def tally(cell: Tensor, size: int, weight: Tensor | None = None) -> np.ndarray:
    """For each cell below ``size``: its nodes, their weight, and the sum of squared weights."""
    sums = [cell.bincount(minlength=size)[:size].double()] * 3
    if weight is not None:
        sums[1:] = (cell.bincount(weight.to(cell.device) ** power, size)[:size] for power in (1, 2))
    return torch.stack(sums).cpu().numpy()


@dataclass(frozen=True)
class Rates:
    """An array of shares.

    Attributes:
        value: The share by weight, or NaN if there is nothing to share.
        size: The number of unweighted nodes that would measure it as precisely.
        count: The nodes in its numerator.
        total: The nodes in its denominator.
    """

    value: np.ndarray
    size: np.ndarray
    count: np.ndarray
    total: np.ndarray

    @classmethod
    def of(cls, hits: np.ndarray, misses: np.ndarray) -> "Rates":
        r"""The share of hits, from two results of :func:`tally`.

        The size is Kish's, :math:`(\sum w)^2 / \sum w^2`. Where the rarer outcome has the larger
        weights that is too many, and it is :math:`p (1 - p)` over the variance of :math:`p`.
        """
        total, weight, squares = hits + misses
        with np.errstate(divide="ignore", invalid="ignore"):
            value = hits[1] / weight
            variance = (hits[2] * (1 - value) ** 2 + misses[2] * value**2) / weight**2
            size = np.fmin(weight**2 / squares, value * (1 - value) / variance)
        return cls(value, np.nan_to_num(size), hits[0].astype(int), total.astype(int))

    @classmethod
    def stack(cls, parts: Sequence["Rates"]) -> "Rates":
        """Rates of one shape, along a new last axis."""
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.stack(arrays, -1) for arrays in fields))

    def __getitem__(self, index: int | slice | np.ndarray | tuple) -> "Rates":
        return Rates(*(array[index] for array in vars(self).values()))

    def bounds(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds, each wrong with a chance of ``tail`` at most."""
        return rate_bounds(self.value, self.size, tail)

    def columns(self, name: str, confidence: float) -> dict[str, np.ndarray]:
        """The rates, their intervals and their counts, as flat columns of a table."""
        low, high = self.bounds((1 - confidence) / 2)
        parts = {"": self.value, "_low": low, "_high": high}
        parts |= {"_count": self.count, "_total": self.total}
        return {name + suffix: array.ravel() for suffix, array in parts.items()}

    def against(self, reference: int, confidence: float = 0.95) -> dict[str, np.ndarray]:
        """The ``difference`` and ``ratio`` to one row. Each is a stack of value, low and high."""
        base, tail = self[reference], (1 - confidence) / 2
        lows = least_difference(self, base, tail), least_ratio(self, base, tail)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            values = self.value - base.value, self.value / base.value
            highs = -least_difference(base, self, tail), 1 / least_ratio(base, self, tail)
        found = np.stack([values, lows, highs], 1)
        found[:, 1:, reference] = found[:, :1, reference]  # A group equals itself for certain.
        return {"difference": found[0], "ratio": found[1]}


def least_difference(first: Rates, second: Rates, tail: float) -> np.ndarray:
    """A lower bound of ``first - second``, from the bounds of both rates (Newcombe, 1998)."""
    low, high = first.bounds(tail)[0], second.bounds(tail)[1]
    return first.value - second.value - np.hypot(first.value - low, high - second.value)


def least_ratio(first: Rates, second: Rates, tail: float) -> np.ndarray:
    """A lower bound of ``first / second``, likewise (Donner and Zou, 2012)."""
    # The root r of (p - r q)^2 = (p - low)^2 + r^2 (high - q)^2.
    low, high = first.bounds(tail)[0], second.bounds(tail)[1]
    top, bottom = low * (2 * first.value - low), high * (2 * second.value - high)
    product = first.value * second.value
    divisor = product + np.sqrt(product**2 - top * bottom)
    return top / divisor.clip(min=np.finfo(float).tiny)
