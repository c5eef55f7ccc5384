"""The audit of a deployed model, from its scores or decisions. Nothing is trained."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pyg_fairhet.auditing.chance import Gaps, compare_rates, rate_findings
from pyg_fairhet.auditing.decisions import Decisions
from pyg_fairhet.auditing.figures import (
    Band,
    Comparison,
    DeployedFigures,
    Finding,
    LinkBands,
    Rate,
    Threshold,
)
from pyg_fairhet.auditing.links import adjacency
from pyg_fairhet.auditing.subject import SMALL_GROUP, Subject
from pyg_fairhet.auditing.wording import amount, percent, span
from pyg_fairhet.core.groups import Groups, numbered_groups
from pyg_fairhet.metrics import Estimate, is_collapsed
from pyg_fairhet.metrics.predictions import count_outcomes
from pyg_fairhet.metrics.rates import Rates
from pyg_fairhet.metrics.thresholds import cut_points, means_by_band, rates_by_band, selection_rates

THRESHOLDS, SCORE_BANDS, SCORE_STEPS, LINK_BANDS = 50, 10, 100, 4
FOUR_FIFTHS = 0.8
# The two tests of links are no part of the verdict, and share their own false alarm in 50.
LINK_ALPHA = 0.01


def audit_deployed(
    subject: Subject, model: Decisions, reference: str | int | None, weight: Tensor | None
) -> DeployedFigures:
    """Set each group's rates against those of the ``reference``, and test every pair."""
    if missing := int((~model.known).sum()):
        why = "no score or decision" if weight is None else "no score, decision or weight"
        subject.notes.append(f"Rows with {why}, which are left out: {missing:,}.")
    groups, y, pred = subject.groups.within(model.known), subject.graph.y, model.selected.long()
    if np.count_nonzero(groups.sizes) < 2:
        raise ValueError("Fewer than two groups have a row with a score or decision")
    base = groups.find_reference(_group_name(subject, reference))
    titles = {"selection_rate": "The share selected"}
    if subject.classes:
        other, good = subject.classes
        titles |= {
            "false_positive_rate": f"Of rows labelled “{other}”, the share wrongly selected",
            "false_negative_rate": f"Of rows labelled “{good}”, the share wrongly passed over",
            "precision": f"Of selected rows, the share labelled “{good}”",
        }
    findings, comparisons = [], {}
    for name, title in titles.items():
        labels = pred if name == "selection_rate" else y  # Rows with no label are selected too.
        rates = count_outcomes(pred, labels, groups, 1, weight).rates(name)[:-1]
        gaps = compare_rates(rates, groups.labels)
        findings += rate_findings(name, rates, gaps, [title])
        comparisons[name] = _against(rates[:, 0], base, gaps)

    checks, thresholds = list(titles), []
    calibration: list[Band] = []
    asked = subject.groups if weight is None else subject.groups.within(weight > 0)
    if asked.sizes != groups.sizes:
        checks.append("no_result")
        blank = (~model.known).long()
        rates = count_outcomes(blank, blank, asked, 1, weight).rates("selection_rate")[:-1]
        gaps = compare_rates(rates, groups.labels)
        findings += rate_findings("no_result", rates, gaps, ["The share with no result"])
    if model.score is not None:
        score, scored = model.score.nan_to_num(), model.known & ~model.score.isnan()
        cuts = cut_points(score[scored], THRESHOLDS)
        rates = selection_rates(score, cuts, groups.within(scored), weight, int(model.high))
        differences = rates.against(base)["difference"].T.tolist()
        for cut, row in zip(cuts.tolist(), differences, strict=True):
            thresholds.append(Threshold(cut, [Estimate(*bounds) for bounds in row]))
        if model.default_threshold:  # The one in use is unknown, so a gap at any is a finding.
            checks.append("threshold")
            starts = [
                f"At a threshold of {amount(cut)}, the share selected" for cut in cuts.tolist()
            ]
            gaps = compare_rates(rates, groups.labels)
            findings += rate_findings("threshold", rates, gaps, starts)
        if model.auc is not None:
            checks.append("calibration")
            labelled = groups.within(scored & (y >= 0))
            calibration, found = _calibration(score, labelled, y == 1, weight, good)
            findings += found

    figures = replace(subject, groups=groups).figures(checks, findings, weight)
    return DeployedFigures(
        **vars(replace(figures, num_ungrouped=subject.groups.num_missing)),
        rule=model.rule,
        threshold=model.threshold,
        reference=groups.labels[base],
        weighted=weight is not None,
        collapsed=is_collapsed(pred[model.known], y[model.known] if model.auc else None),
        auc=model.auc,
        rates=comparisons,
        four_fifths=[_four_fifths(row) for row in comparisons["selection_rate"]],
        thresholds=thresholds,
        calibration=calibration,
        links=_by_links(subject, groups, pred, weight) if subject.graph.num_edges else {},
    )


def _group_name(subject: Subject, reference: str | int | None) -> str | None:
    """A table's groups of numbers have their column's name in front, which may be left out."""
    if reference is None:
        return None
    if (wanted := str(reference)) not in subject.groups.labels:
        for name in subject.groups.labels:
            if name.casefold() == wanted.casefold() or name.endswith(f"={wanted}"):
                return name
    return wanted


def _against(rates: Rates, base: int, gaps: Gaps) -> list[Comparison]:
    found = rates.against(base)
    pairs = gaps.pairs[:, (gaps.pairs == base).any(0) & (gaps.excess[:, 0] > 0)]
    return [
        Comparison(
            Rate.of(rates[group]),
            Estimate(*found["difference"][:, group].tolist()),
            Estimate(*found["ratio"][:, group].tolist()),
            beyond_chance=group != base and group in pairs,
        )
        for group in range(len(rates.value))
    ]


def _four_fifths(row: Comparison) -> str:
    """The rule holds if neither group is selected under four-fifths as often as the other."""
    if row.difference.value == 0 or FOUR_FIFTHS <= row.ratio.value <= 1 / FOUR_FIFTHS:
        return "passes" if row.rate.total >= SMALL_GROUP else "unclear"
    return "fails" if row.beyond_chance else "unclear"


def _calibration(
    score: Tensor, groups: Groups, hit: Tensor, weight: Tensor | None, label: str
) -> tuple[list[Band], list[Finding]]:
    """The share of hits in each band of scores, and where it differs among rows of equal score.

    A group that lies higher within a band has more hits there even if the score is calibrated.
    So the test takes off what narrow steps of the score explain (indirect standardisation).
    """
    grouped = groups.index < len(groups)
    bands, cuts = _bands(score, SCORE_BANDS, groups, hit, weight)
    mass = grouped.double() if weight is None else weight.where(grouped, 0)
    step = torch.bucketize(score, cut_points(score[grouped], SCORE_STEPS))
    expected = (step.bincount(mass * hit) / step.bincount(mass)).nan_to_num()[step]
    explained = means_by_band(score, cuts, groups, expected, weight)

    rates = rates_by_band(score, cuts, groups, hit, weight)
    adjusted = rates.value - explained + [band.overall.value for band in bands]
    gaps = compare_rates(replace(rates, value=adjusted.clip(0, 1)), groups.labels)
    starts = [f"Of rows that score {span(band)}, the share labelled “{label}”" for band in bands]
    return bands, rate_findings("calibration", rates, gaps, starts)


def _bands(
    values: Tensor, parts: int, groups: Groups, hit: Tensor, weight: Tensor | None
) -> tuple[list[Band], Tensor]:
    """The share of hits in ``parts`` bands of ``values``, and the cuts between them."""
    own = values[groups.index < len(groups)]
    if len(own) == 0:
        raise ValueError("No row has both a group and the values that the audit compares")
    cuts = cut_points(own, parts)
    rates = rates_by_band(values, cuts, groups, hit, weight)
    overall = rates_by_band(values, cuts, _as_one(groups), hit, weight)
    band = torch.bucketize(own, cuts)
    bands = []
    for k in range(len(cuts) + 1):
        low, high = map(float, own[band == k].aminmax())
        by_group = [Rate.of(rates[group, k]) for group in range(len(groups))]
        bands.append(Band(low, high, by_group, Rate.of(overall[0, k])))
    return bands, cuts


def _as_one(groups: Groups) -> Groups:
    return numbered_groups(groups.numbers.clamp(max=0), ["all"])


def _by_links(
    subject: Subject, groups: Groups, pred: Tensor, weight: Tensor | None
) -> dict[str, LinkBands]:
    """Errors by the number of a row's links, in either direction, and of those to other groups."""
    matrix, sens = adjacency(subject.graph), subject.graph.sens.cpu().numpy()
    links = (matrix + matrix.T).tocoo()
    outside = (sens[links.col] != sens[links.row]) & (sens[links.col] >= 0)
    hit, what = pred == 1, "The model selects"
    if subject.classes:
        y = subject.graph.y
        groups, hit, what = groups.within(y >= 0), pred != y, "The model is wrong about"
    found = {}
    for name, rows in {"links": links.row, "links outside their group": links.row[outside]}.items():
        counts = torch.from_numpy(np.bincount(rows, minlength=len(sens))).to(pred.device).double()
        bands, cuts = _bands(counts, LINK_BANDS, groups, hit, weight)
        text = None
        if len(bands) > 1:
            overall = rates_by_band(counts, cuts, _as_one(groups), hit, weight)
            gaps = compare_rates(overall[0, :, None], list(map(span, bands)), LINK_ALPHA)
            if significant := list(gaps.significant()):
                high, low = (
                    f"{percent(band.overall.value)} of rows with {span(band)} {name} "
                    f"({band.overall.count:,} of {band.overall.total:,})"
                    for band in (bands[end] for end in gaps.ends(*significant[0]))
                )
                text = f"{what} {high}, and {low}."
        found[name] = LinkBands(bands, text)
    return found
