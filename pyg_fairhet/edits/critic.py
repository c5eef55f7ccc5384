"""A critic that needs no training.

In one dimension, all that tells two groups apart is the gap between their distribution functions.
One histogram for each group and column gives that gap, and which way each value should move to
close it. Histograms of different nodes add up.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_fairhet.core.chunks import row_chunks
from pyg_fairhet.core.groups import Groups
from pyg_fairhet.core.shard import ALL_NODES, Shard
from pyg_fairhet.core.wasserstein import sort_rows

BINS = 64
# Values are squashed from about this many standard deviations on, so that no outlier dominates.
SQUASH_SCALE = 2.0
# Means and deviations come from this many nodes.
SAMPLE_SIZE = 4096
# The distance between small groups is mostly noise, so a pair of groups is weighted by its
# effective size, up to this one.
FULL_SIZE = 1000
# Larger groups count as this size for chance, so that a gap under about 1% is never evidence.
MAX_EVIDENCE = 10_000


def squash(standardized: Tensor) -> Tensor:
    """Map values smoothly into (-1, 1). Small ones keep most of their spacing."""
    return standardized / (standardized * standardized).add_(SQUASH_SCALE**2).sqrt_()


@dataclass(frozen=True)
class Bins:
    """Each column's bins: equal steps of ``squash((value - centre) * scale)``."""

    centre: Tensor
    scale: Tensor


@dataclass(frozen=True)
class Histogram:
    """Columns of values, binned.

    Attributes:
        cells: Of shape ``[N, C]``: each value's place in a table ``[groups + 1, C, BINS]``.
        counts: That table, less its last row, which is for nodes in no group.
    """

    cells: Tensor
    counts: Tensor
    bins: Bins


class Critic:
    r"""Measures the Cramér distance :math:`\int (F_a - F_b)^2` between groups, in each column of
    squashed values, averaged over pairs of groups. It is given the values of ``shard`` alone."""

    def __init__(
        self, groups: Groups, generator: torch.Generator, shard: Shard = ALL_NODES
    ) -> None:
        device, self.shard = groups.index.device, shard
        self.group, self.num_groups = groups.index[shard.span].int()[:, None], len(groups)
        self.sizes = torch.tensor(groups.sizes, device=device).double()
        self.first, self.second = torch.triu_indices(len(groups), len(groups), 1, device=device)
        self.pair_size = 1 / (1 / self.sizes[self.first] + 1 / self.sizes[self.second])
        weight = self.pair_size.clamp(max=FULL_SIZE)
        self.pair_weight = (weight / weight.sum())[:, None]
        order = torch.randperm(len(groups.index), generator=generator)
        self.sample = order[:SAMPLE_SIZE].to(device, copy=True)

    def standard_bins(self, values: Tensor) -> Bins:
        """Bins by the mean and the standard deviation."""
        # Double precision keeps these sums the same for any number of threads.
        sample = self.shard.take(values, self.sample).double()
        mean = sample.mean(0)
        deviation = sample.sub_(mean).square_().mean(0).sqrt_()
        return Bins(mean, 1 / (deviation + 1e-4 * mean.abs() + 1e-12))  # Rounding is no signal.

    def robust_bins(self, values: Tensor) -> Bins:
        """Bins by the median and the outer deciles, which a few hubs do not stretch."""
        sample = sort_rows(self.shard.take(values, self.sample).T.contiguous()).double()
        low, median, high = (sample[:, int(share * sample.size(1))] for share in (0.1, 0.5, 0.9))
        # Where most values are equal, the deciles say nothing.
        spread = (high - low) / 2.5 + 0.1 * (sample - median[:, None]).square().mean(1).sqrt()
        return Bins(median, 1 / (spread + 1e-3 * median.abs() + 1e-12))

    def histogram(self, values: Tensor, bins: Bins | None = None) -> Histogram:
        """Bin the columns of ``values``, by default in their :meth:`standard_bins`."""
        bins = bins or self.standard_bins(values)
        centre, scale = bins.centre.to(values.dtype), bins.scale.to(values.dtype)
        counts = values.new_zeros(self.num_groups + 1, values.size(1), BINS, dtype=torch.long)
        dtype = torch.short if counts.numel() < 2**15 else torch.int
        cells = values.new_empty(values.shape, dtype=dtype)
        starts = torch.arange(values.size(1), dtype=dtype, device=values.device) * BINS
        for rows, out, group in row_chunks(values, cells, self.group):
            out.copy_(squash((rows - centre).mul_(scale)).add_(1).mul_(BINS / 2 - 1e-3))
            out.add_(starts).add_(group.to(dtype), alpha=len(starts) * BINS)
            counts += out.view(-1).bincount(minlength=counts.numel()).view_as(counts)
        return Histogram(cells, self.shard.sum(counts)[:-1], bins)

    def gaps(self, counts: Tensor) -> Tensor:
        """Differences between distribution functions, of shape ``[pairs, C, BINS]``."""
        cdf = counts.cumsum(2) / self.sizes[:, None, None]
        return cdf[self.first] - cdf[self.second]

    def losses(self, counts: Tensor) -> Tensor:
        """Each column's distance."""
        return (self.pair_weight * self.gaps(counts).square().sum(2)).sum(0) * (2 / BINS)

    def chance(self, counts: Tensor) -> Tensor:
        r"""The mean of :meth:`losses` if the groups were dealt at random.

        A gap then has the variance :math:`F (1 - F) / n`, with :math:`1/n = 1/n_a + 1/n_b`. The
        square of one node's step is added, lest a few rare values look like evidence.
        """
        cdf = counts.sum(0).cumsum(1) / self.sizes.sum()
        size = self.pair_size.clamp(max=MAX_EVIDENCE)[:, None]
        return (self.pair_weight * ((cdf * (1 - cdf)).mean(1) + 1 / size) / size).sum(0) * 2

    def slopes(self, counts: Tensor) -> Tensor:
        r"""The slope of :meth:`losses` in a scaled value, for each group, column and bin.

        A squashed value :math:`s` of group :math:`a` has the slope
        :math:`-2 (F_a(s) - F_b(s)) / n_a`. The squash multiplies that by
        :math:`(1 - s^2)^{3/2}` over its own scale. Nodes in no group get a last row of zeros.
        """
        gaps = self.gaps(counts)
        middle = gaps - gaps.diff(dim=2, prepend=torch.zeros_like(gaps[..., :1])) / 2
        slope = middle * (2 * self.pair_weight)[..., None]
        table = slope.new_zeros(self.num_groups + 1, *slope.shape[1:])
        table.index_add_(0, self.second, slope).index_add_(0, self.first, -slope)
        table[:-1] /= self.sizes[:, None, None]
        squashed = (torch.arange(BINS, device=gaps.device).double() + 0.5) * (2 / BINS) - 1
        return table.mul_((1 - squashed**2) ** 1.5 / SQUASH_SCALE)

    @staticmethod
    def gradient(histogram: Histogram, slopes: Tensor, weights: Tensor) -> Tensor:
        """The gradient of ``losses @ weights`` in the binned values, in the type of ``weights``."""
        table = (slopes * (histogram.bins.scale * weights)[:, None]).to(weights.dtype)
        gradient = table.new_empty(histogram.cells.shape)
        for cells, out in row_chunks(histogram.cells, gradient):
            torch.index_select(table.flatten(), 0, cells.view(-1).int(), out=out.view(-1))
        return gradient
