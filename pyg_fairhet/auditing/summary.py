"""The few sentences that open a report. Every figure in them is also in its tables."""

import math
from collections.abc import Iterable, Sequence

from pyg_fairhet.auditing.chance import score_of
from pyg_fairhet.auditing.data import IN_FEATURES, IN_LINKS
from pyg_fairhet.auditing.figures import DataFigures, DeployedFigures, Figures, Finding, Model, Rate
from pyg_fairhet.auditing.subject import SMALL_GROUP
from pyg_fairhet.auditing.wording import both_rates, listed
from pyg_fairhet.core.groups import OTHER

# For each check: its name, and what the groups differ in if it finds something.
CHECKS = {
    "outcome": ("Outcomes", "their outcomes"),
    "column": ("Each column by itself", "the columns"),
    "together": ("All columns together", "the columns"),
    "left_out": ("Dates, rare values, blanks and text", "values that are not features"),
    "mixing": ("Who links to whom", "their links"),
    "degree": ("Number of links", "their links"),
    "widening": ("Columns averaged along links", "their links"),
    "selection_rate": ("Who is selected", "how often they are selected"),
    "no_result": ("Who gets a result", "how often they get a result"),
    "threshold": ("At any threshold", "their scores"),
    "false_positive_rate": ("Wrongly selected", "the model's errors"),
    "false_negative_rate": ("Wrongly passed over", "the model's errors"),
    "precision": ("Right when selected", "how often a selection is right"),
    "calibration": ("What a score means", "what a score means"),
}
RATE_TITLES = {
    "selection_rate": "The share selected",
    "false_positive_rate": "The share wrongly selected",
    "false_negative_rate": "The share wrongly passed over",
    "precision": "The share of selections that are right",
}
HEADINGS = {
    "verdict": "Is there bias?",
    "source": "Where does it come from?",
    "effect": "What does it do to a model?",
    "advice": "What could help?",
    "selection": "Who is selected?",
    "errors": "Who bears the errors?",
    "meaning": "Does a result mean the same for all?",
    "links": "Do links matter?",
}
# EDITS is said to help if it leaves at most this share of the widest gap.
MOST_LEFT = 0.8
# A gap in rates of this size is mentioned even if it may be chance.
LARGE_GAP = 0.15


def summarize(figures: DataFigures | DeployedFigures) -> dict[str, str]:
    """The answer to each of ``HEADINGS`` that applies."""
    summary = {"verdict": _verdict(figures)}
    if isinstance(figures, DataFigures):
        summary |= {"source": _source(figures), "effect": _effect(figures)}
        summary["advice"] = _advice(figures)
    else:
        summary |= _deployed(figures)
    return {key: text for key, text in summary.items() if text}


def _verdict(figures: Figures) -> str:
    if figures.findings:
        *others, last = dict.fromkeys(CHECKS[finding.kind][1] for finding in figures.findings)
        places = " and in ".join(filter(None, [", in ".join(others), last]))
        widest = max(figures.findings, key=lambda finding: finding.excess)
        text = f"Yes. The groups differ in {places}."
        if len(figures.groups) > 2:
            text += f" The widest gap beyond chance lies between {listed(widest.groups)}."
    else:
        names = listed([group.name for group in figures.groups], 4)
        text = f"None was found. The groups {names} differ no more than chance would explain."
    classes = figures.classes or []
    if isinstance(figures, DeployedFigures):
        if figures.collapsed:
            text += " But nearly everyone gets the same decision, so small gaps say little."
    elif len(classes) == 2 and not _first(figures.findings, "outcome"):
        rates = [group.outcomes[1] for group in figures.groups]
        text += _large_but_uncertain(figures, f"The share labelled “{classes[1]}”", rates)
    rows = figures.groups if classes else []
    if unlabelled := [group.name for group in rows if group.size and not group.outcomes[0].total]:
        text += f" No row of {listed(unlabelled)} has a label, so checks of labels leave them out."
    if any(group.name == OTHER for group in figures.groups):
        text += f" Bias against one of the groups pooled as “{OTHER}” can go unseen."
    if small := [group.name for group in figures.groups if group.size < SMALL_GROUP]:
        text += f" With under {SMALL_GROUP} rows in {listed(small)}, bias there can go unseen."
    return text


def _large_but_uncertain(figures: Figures, title: str, rates: Sequence[Rate]) -> str:
    """A gap that is no finding, but that would strike a reader of the tables."""
    gap, both = _extremes(figures, rates, least_rows=10)
    if gap < LARGE_GAP:
        return ""
    return f" {title} is {both}, but with so few rows that may be chance."


def _extremes(figures: Figures, rates: Sequence[Rate], least_rows: int) -> tuple[float, str]:
    """The gap between the groups' highest and lowest rate, and the two in words, if any."""
    groups = [k for k, rate in enumerate(rates) if rate.total >= least_rows and rate.value >= 0]
    if len(groups) < 2:
        return 0.0, ""
    low, *_, high = sorted(groups, key=lambda group: rates[group].value)
    names = figures.groups[high].name, figures.groups[low].name
    return rates[high].value - rates[low].value, both_rates(names, [rates[high], rates[low]])


def _source(figures: DataFigures) -> str:
    found = figures.findings
    parts = _first(found, "outcome")
    copies = _once(column.source for column in figures.columns if column.is_the_group)
    shown = _columns(found, "column")
    if copies := [name for name in copies if name in shown]:
        parts.append(f"The group can be read straight from {listed(copies)}.")
    if proxies := [name for name in shown if name not in copies]:
        parts.append(f"The group {'also shows' if copies else 'shows'} in {listed(proxies)}.")
    if not shown and (together := _columns(found, "together")):
        parts.append(
            f"No column gives the group away alone, but {listed(together, 4)} together do."
            if len(together) > 1
            else f"A classifier finds the group, chiefly from {listed(together)}."
        )
    if hidden := _columns(found, "left_out"):
        parts.append(f"Outside the features, the group shows in {listed(hidden)}.")
    parts += _first(found, "mixing") or _first(found, "degree")
    if spread := _columns(found, "widening"):
        parts.append(f"Links widen the gap in {listed(spread, 2)}.")
    if found and figures.links and not figures.bias["before"].in_links:
        parts.append("Nothing was found in the links.")
    return " ".join(parts)


def _effect(figures: DataFigures) -> str:
    models = {row.model: row for row in figures.models or ()}
    if not models or math.isnan(models["edits"].rank_gap.value):
        return ""
    plain, fair = models.get("gnn", models["mlp"]), models["edits"]
    text = "A plain graph model" if figures.links else "A plain model"
    strongest = ""
    if (best := models.get("autofit")) and _has_gap(best):
        strongest = (
            f" The best model of a search has a ranking gap of {_points(best)}, at a skill "
            f"of {100 * best.auc.value:.1f}."
        )
    if plain.collapsed:
        return f"{text} gave nearly everyone the same answer, so its gaps say little.{strongest}"
    if not _has_gap(plain):
        return f"{text} shows no gap between the groups beyond the margin of error.{strongest}"
    text += f" has a ranking gap of {_points(plain)} points between the groups."
    if plain.selected and figures.classes:
        _, both = _extremes(figures, plain.selected, SMALL_GROUP)
        if both:
            text += f" The share that it predicts as “{figures.classes[1]}” is {both}."
    text += (
        f" After EDITS the gap is {_points(fair)}, and {_skill(plain, fair)}, where 50 is guessing."
    )
    if fair.collapsed:
        text += " Take care: it then gives nearly everyone the same answer."
    elif plain.rank_gap.overlaps(fair.rank_gap):
        text += " The change in the gap is within the margin of error."
    return text + strongest


def _repair(figures: DataFigures, pairs: list[tuple[Model, Model]]) -> str:
    """What EDITS did to the columns and to the links, and whether that speaks for it.

    Each of ``pairs`` is a model before and after EDITS. Where they have a gap, they decide.
    """
    changes, helped = [], False
    for where, kinds in {"the columns": IN_FEATURES, "the links": IN_LINKS}.items():
        before, after = (
            score_of([finding for finding in bias.findings if finding.kind in kinds])
            for bias in figures.bias.values()
        )
        if before > 0:
            left = f"{after:.2f}" if after else "none"
            changes.append(f"in {where} from {before:.2f} to {left}")
            helped = helped or after <= MOST_LEFT * before
    if not changes:
        return f"Nothing in the columns{' and links' if figures.links else ''} needs repair."
    if biased := [pair for pair in pairs if any(map(_has_gap, pair))]:
        helped = any(_is_fairer(new, old) or (helped and not _has_gap(new)) for old, new in biased)
    text = f"EDITS takes the widest gap {', and that '.join(changes)}."
    if not helped or any(new.collapsed for _, new in pairs):
        return f"{text} It was not seen to help enough here."
    masked = _once(column.source for column in figures.columns if column.masked)
    blanks = f", and blanks {listed(masked)}" if masked else ""
    return f"{text} The command pyg-fairhet debias applies it{blanks}."


def _advice(figures: DataFigures) -> str:
    models = {row.model: row for row in figures.models or ()}
    plain = models.get("gnn", models.get("mlp"))
    pairs = [(plain, models["edits"])] if plain else []
    if "gnfbc" in models:
        pairs.append((models["gnfbc"], models["edits_gnfbc"]))
    parts = [_repair(figures, pairs)]
    if plain and _has_gap(plain):
        better = [row for row in figures.curve or () if _is_fairer(row, plain, models["edits"])]
        if better:
            point = min(better, key=lambda row: row.rank_gap.value)
            parts.append(f"With --budget {point.budget:g}, the model's gap is {_points(point)}.")
        fair, repaired = models.get("parity", plain), models["edits"]
        adds = fair.auc.value > repaired.auc.value or _is_fairer(fair, repaired)
        if adds and _is_fairer(fair, plain):
            parts.append(
                f"Training for equal treatment cuts the model's gap to {_points(fair)}, and "
                f"{_skill(plain, fair)}."
            )
    if any(finding.kind == "outcome" for finding in figures.findings):
        parts.append("No repair alters the outcomes, so ask why they differ.")
    if hidden := _columns(figures.findings, "left_out"):
        parts.append(f"What was found in {listed(hidden)} lies outside what was repaired.")
    if "gnn" in models:
        best = max(models["mlp"], models["gnfbc"], key=lambda row: row.auc.value)
        if best.auc.low > models["gnn"].auc.high:
            other = "GNFBC" if best.model == "gnfbc" else "a model that ignores links"
            parts.append(
                f"Links mislead the plain graph model here: {other} predicts better, with a "
                f"ranking gap of {_points(best)}."
            )
    return " ".join(parts)


def _deployed(figures: DeployedFigures) -> dict[str, str]:
    def answer(*kinds: str) -> list[str]:
        compared = (figures.rates[kind] for kind in kinds if kind in figures.rates)
        if all(sum(row.rate.total > 0 for row in rows) < 2 for rows in compared):
            return ["No two groups have the rows to compare."]
        doubts = (
            _large_but_uncertain(
                figures, RATE_TITLES[kind], [row.rate for row in figures.rates[kind]]
            )
            for kind in kinds
            if kind in figures.rates
        )
        none = "No gap beyond chance was found." + next(filter(None, doubts), "")
        return _first(figures.findings, *kinds) or [none]

    selection = [f"Rows where {figures.rule}."]
    if "threshold" in figures.checks:
        selection.append("The audit chose that threshold, as none was given.")
    selection += answer("selection_rate")
    if not _first(figures.findings, "selection_rate"):
        selection += _first(figures.findings, "threshold")
    results = []
    for status, verb in (("fails", "fails for"), ("unclear", "has too few rows to judge")):
        rows = zip(figures.groups, figures.four_fifths, strict=True)
        names = [group.name for group, result in rows if result == status]
        if names := [name for name in names if name != figures.reference]:
            results.append(f"{verb} {listed(names)}")
    result = ", and ".join(results) or "holds for every group"
    selection.append(f"Against “{figures.reference}”, the four-fifths rule {result}.")
    selection += _first(figures.findings, "no_result")
    if figures.weighted:
        selection.append("Shares are weighted, and counts are not.")
    parts = {"selection": selection}
    if figures.classes:
        parts["errors"] = answer("false_positive_rate", "false_negative_rate")
        parts["meaning"] = answer("precision", "calibration")
    if figures.links:
        texts = [bands.text for bands in figures.links.values() if bands.text]
        parts["links"] = texts or [
            "Not beyond chance, whether all links count or those outside the group."
        ]
    return {key: " ".join(texts) for key, texts in parts.items()}


def _has_gap(model: Model) -> bool:
    gaps = model.rank_gap, model.demographic_parity_difference, model.equal_opportunity_difference
    return any(gap.low > 0 for gap in gaps)


def _is_fairer(model: Model, *others: Model) -> bool:
    """Whether its gap, margin included, is below theirs, and it still tells rows apart."""
    return not model.collapsed and all(model.rank_gap.high < row.rank_gap.value for row in others)


def _points(model: Model) -> str:
    return f"{100 * model.rank_gap.value:.1f}"


def _skill(before: Model, after: Model) -> str:
    return f"its skill goes from {100 * before.auc.value:.1f} to {100 * after.auc.value:.1f}"


def _first(findings: Sequence[Finding], *kinds: str) -> list[str]:
    """The sentence of the most significant finding of each kind."""
    first = {finding.kind: finding.text for finding in reversed(findings)}
    return [first[kind] for kind in kinds if kind in first]


def _columns(findings: Sequence[Finding], kind: str) -> list[str]:
    return _once(name for finding in findings if finding.kind == kind for name in finding.columns)


def _once(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
