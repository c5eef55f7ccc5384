"""How far apart the groups are in each feature, by itself and once averaged along links."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch_geometric.data import Data

from pyg_fairhet.auditing.chance import ALPHA, Gaps, compare_values
from pyg_fairhet.auditing.figures import Column, Finding, Hop, Rate
from pyg_fairhet.auditing.sample import Sample
from pyg_fairhet.auditing.wording import amount, both_rates, listed
from pyg_fairhet.core.chunks import column_chunks
from pyg_fairhet.core.groups import Groups
from pyg_fairhet.core.operator import gcn_operator
from pyg_fairhet.core.scaling import standardize
from pyg_fairhet.metrics.rates import Rates, tally

HOPS = 3
# A column in which fewer rows differ from the rest is not propagated: it would show only who
# their neighbours are.
LEAST_ROWS = 10


@dataclass(frozen=True)
class Features:
    """The name of each column of ``x``, and of the table's column behind it."""

    names: Sequence[str]
    sources: Sequence[str]

    def by_source(self) -> dict[str, list[int]]:
        """The columns of ``x`` that come from each of the table's."""
        columns: dict[str, list[int]] = {}
        for column, source in enumerate(self.sources):
            columns.setdefault(source, []).append(column)
        return columns


def measure_hops(data: Data, sample: Sample) -> list[Gaps]:
    """The features' gaps, and where there are links, those after each hop of a GCN."""
    groups = sample.groups.take(sample.nodes)
    own = compare_values(data.x[sample.nodes], groups)
    if data.num_edges == 0:
        return [own]
    operator = gcn_operator(data.edge_index, len(data.x), data.edge_weight, data.x.dtype)
    hops: list[list[torch.Tensor]] = [[] for _ in range(HOPS)]
    for part in column_chunks(data.x):
        differing = (part != part.median(0).values).sum(0)
        part = standardize(part).masked_fill(differing < LEAST_ROWS, 0)
        for found in hops:
            part = operator @ part
            found.append(part[sample.nodes])
    return [own, *(compare_values(torch.cat(found, 1), groups, ALPHA / HOPS) for found in hops)]


def describe_hops(hops: list[Gaps]) -> list[Hop]:
    """The mean and the largest of the columns' gaps, each for its most significant pair."""
    strongest = [_at(gaps, gaps.evidence.argmax(0)) for gaps in hops]
    return [Hop(hop, float(gaps.mean()), float(gaps.max())) for hop, gaps in enumerate(strongest)]


def column_findings(data: Data, groups: Groups, gaps: Gaps, features: Features) -> list[Finding]:
    """The columns that differ by group, the most significant first."""
    findings = []
    for source, columns in _by_significance(gaps, features):
        for pair, column in gaps.significant(columns):
            text = _describe(data.x[:, column], features.names[column], groups, gaps, pair, column)
            findings.append(gaps.finding("column", pair, column, text, source))
    return findings


def widening(hops: list[Gaps]) -> Gaps:
    """Each gap at its worst hop. It counts only if beyond chance it exceeds the column's own."""
    worst = np.argmax([gaps.excess for gaps in hops[1:]], 0)
    observed = np.choose(worst, [gaps.observed for gaps in hops[1:]])
    evidence = np.choose(worst, [gaps.evidence for gaps in hops[1:]])
    gaps = replace(hops[1], observed=observed, evidence=evidence)
    return replace(gaps, evidence=np.where(gaps.excess > hops[0].observed, evidence, 0))


def widening_findings(hops: list[Gaps], features: Features) -> list[Finding]:
    """The columns whose gap links widen, the most significant first."""
    gaps, findings = widening(hops), []
    for source, columns in _by_significance(gaps, features):
        for pair, column in gaps.significant(columns):
            text = (
                f"Averaged with linked rows, the gap in “{features.names[column]}” between "
                f"{listed(gaps.named(pair, column))} grows from "
                f"{hops[0].observed[pair, column]:.2f} to {gaps.observed[pair, column]:.2f}."
            )
            findings.append(gaps.finding("widening", pair, column, text, source))
    return findings


def describe_columns(
    before: list[Gaps],
    after: list[Gaps],
    features: Features,
    copies: list[bool],
    masked: list[bool],
) -> list[Column]:
    """Each feature's gaps, the most significant first."""
    own = before[0]
    evidence, pairs = own.evidence.max(0), own.evidence.argmax(0)
    found, linked = own.excess.max(0) > 0, np.zeros_like(own.evidence)
    if len(before) > 1:
        linked = widening(before).evidence
    widened = linked.max(0) > 0
    evidence = np.where(widened & ~found, linked.max(0), evidence)
    pairs = np.where(widened & ~found, linked.argmax(0), pairs)
    first, second = (np.stack([_at(gaps, pairs) for gaps in hops]) for hops in (before, after))
    return [
        Column(
            features.names[column],
            features.sources[column],
            own.named(pairs[column], column),
            before=float(first[0, column]),
            after=float(second[0, column]),
            through_links_before=float(max(first[1:, column], default=np.nan)),
            through_links_after=float(max(second[1:, column], default=np.nan)),
            beyond_chance=bool(found[column]),
            widened_by_links=bool(widened[column]),
            is_the_group=copies[column],
            masked=masked[column],
        )
        for column in np.lexsort([-evidence, ~found]).tolist()
    ]


def _describe(
    values: torch.Tensor, name: str, groups: Groups, gaps: Gaps, pair: int, column: int
) -> str:
    ends, names = gaps.ends(pair, column), gaps.named(pair, column)
    if ((values == 0) | (values == 1)).all():
        counts = tally(2 * groups.index + values.long(), 2 * len(groups))
        rates = Rates.of(counts[:, 1::2], counts[:, ::2])
        both = both_rates(names, [Rate.of(rates[group]) for group in ends])
        return f"The share with “{name}” is {both}."
    high, low = (float(values[groups.index == group].double().mean()) for group in ends)
    if high - low < gaps.observed[pair, column] * float(values.double().std()) / 2:
        return f"The values of “{name}” are spread differently for {listed(names)}."
    return f"“{name}” averages {amount(high)} for “{names[0]}” and {amount(low)} for “{names[1]}”."


def _at(gaps: Gaps, pairs: np.ndarray) -> np.ndarray:
    return np.take_along_axis(gaps.observed, pairs[None], 0)[0]


def _by_significance(gaps: Gaps, features: Features) -> list[tuple[str, list[int]]]:
    return sorted(features.by_source().items(), key=lambda item: -gaps.evidence[:, item[1]].max())
