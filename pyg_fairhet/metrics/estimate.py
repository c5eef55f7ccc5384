"""A value with its confidence interval."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit


@dataclass(frozen=True)
class Estimate:
    """A ``value``, and the bounds of its confidence interval. What is unknown is NaN."""

    value: float
    low: float = math.nan
    high: float = math.nan

    @property
    def margin(self) -> float:
        """Half the interval's width."""
        return (self.high - self.low) / 2

    def overlaps(self, other: "Estimate") -> bool:
        """Whether the two intervals share a value."""
        return self.low <= other.high and other.low <= self.high

    @classmethod
    def of_mean(cls, values: Sequence[float], confidence: float = 0.95) -> "Estimate":
        """The mean of independent values, with Student's interval."""
        if len(values) < 2:
            return cls(values[0] if len(values) == 1 else math.nan)
        mean, error = float(np.mean(values)), np.std(values, ddof=1) / math.sqrt(len(values))
        margin = float(stdtrit(len(values) - 1, (1 + confidence) / 2) * error)
        return cls(mean, mean - margin, mean + margin)

    @classmethod
    def of_rate(cls, rate: float, size: float, confidence: float = 0.95) -> "Estimate":
        """A share of ``size`` nodes, with the exact interval of Clopper and Pearson."""
        low, high = rate_bounds(np.array(rate), np.array(size), (1 - confidence) / 2)
        return cls(rate, float(low), float(high))

    @classmethod
    def of_runs(cls, runs: Sequence["Estimate"]) -> "Estimate":
        """The mean of estimates made on the same nodes, with an interval that holds all theirs."""
        values, lows, highs = np.array([astuple(run) for run in runs]).T
        return cls(float(values.mean()), float(lows.min()), float(highs.max()))


def rate_bounds(rate: np.ndarray, size: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Clopper-Pearson bounds, each wrong with a chance of ``tail`` at most, at any sample size.

    Sizes need not be whole, so the effective size of a weighted sample serves too.
    """
    hits, misses = rate * size, (1 - rate) * size
    low = np.where(rate == 0, 0, betaincinv(hits, misses + 1, tail))
    high = np.where(rate == 1, 1, betaincinv(hits + 1, misses, 1 - tail))
    return low, high
