"""Ways to tell a row's group that no single feature shows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from torch import Tensor

from pyg_fairhet.auditing.chance import ALPHA, Gaps, compare_values
from pyg_fairhet.auditing.columns import Features
from pyg_fairhet.auditing.figures import Finding
from pyg_fairhet.auditing.sample import Sample
from pyg_fairhet.auditing.wording import listed
from pyg_fairhet.core.groups import OTHER, Groups
from pyg_fairhet.core.scaling import standardize
from pyg_fairhet.datasets import Table
from pyg_fairhet.metrics.utility import binary_auc

# The classifiers learn from so many rows, and are tested on as many. A group may bring LEAST_ROWS.
MOST_ROWS, LEAST_ROWS = 5000, 500
# So many columns are tried for their part in a finding. One is named if shuffling it costs at
# least this share of what shuffling the most important one does.
CANDIDATES, LEAST_PART = 10, 0.25


def together_findings(x: Tensor, sample: Sample, features: Features, seed: int) -> list[Finding]:
    """Whether a classifier finds the groups of held-out rows from all the features.

    Least squares finds sums and differences of columns, however slight. Randomised trees find
    groups in which the columns are related in different ways.
    """
    trained_on = _first_of_each(sample.nodes, sample.training)
    held_out = _first_of_each(sample.held_out, sample.groups)
    if len(trained_on) < 2:
        return []
    rows = standardize(x[torch.cat([trained_on, held_out])].double()).cpu().numpy()
    train, test = np.split(rows, [len(trained_on)])
    groups, targets = sample.groups.take(held_out), sample.targets()[trained_on.cpu().numpy()]
    # The second penalty serves tables with about as many columns as rows.
    models = [Ridge(1e-6 * len(train)), Ridge(train.shape[1])]
    models.append(
        ExtraTreesRegressor(
            30, min_samples_leaf=5, max_features=min(train.shape[1], 16), random_state=seed
        )
    )
    scores = [model.fit(train, targets).predict(test) for model in models]
    compared = [_compare_predictions(score, groups, ALPHA / len(models)) for score in scores]
    best = int(np.argmax([gaps.evidence.max() for gaps in compared]))
    model, gaps, findings = models[best], compared[best], []
    for pair, column in gaps.significant():
        ends, index = gaps.ends(pair, column), groups.index.cpu().numpy()
        own = np.isin(index, ends)
        is_high = index[own] == ends[0]
        used = _columns_used(model, test[own], is_high, column, features, seed)
        text = (
            f"Shown one row each of {listed(gaps.named(pair, column))}, a classifier picks which "
            f"is which {100 * binary_auc(scores[best][own, column], is_high):.0f} times in 100, "
            f"where guessing gives 50. It relies on {listed(used, 4)}."
        )
        findings.append(gaps.finding("together", pair, column, text, *used))
    return findings


def left_out_findings(table: Table, sample: Sample) -> list[Finding]:
    """Whether what the table holds beyond its features gives the group away."""
    columns, findings = list(_left_out(table)), []
    for name, what, values in columns:
        alpha = ALPHA / len(columns)
        if isinstance(values, pd.Categorical):
            # Each held-out row gets the groups of the other rows that share its value.
            codes = values.codes.astype(int) + 1
            rows = csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
            by_value = rows.T @ sample.targets() / (rows.sum(0)[:, None] + 1)
            predictions = by_value[codes[sample.held_out.numpy()]]
            gaps = _compare_predictions(predictions, sample.groups.take(sample.held_out), alpha)
        else:
            filled = np.where(np.isnan(values), np.nanmedian(values), values)
            numbers = torch.tensor(filled[sample.nodes.numpy(), None])
            gaps = compare_values(numbers, sample.groups.take(sample.nodes), alpha)
        for pair, column in gaps.significant():
            text = f"{what} “{name}” tell {listed(gaps.named(pair, column))} apart."
            findings.append(gaps.finding("left_out", pair, column, text, name))
    return sorted(findings, key=lambda finding: -finding.excess)


def _left_out(table: Table) -> Iterator[tuple[str, str, np.ndarray | pd.Categorical]]:
    """The columns, and the parts of columns, that the reader kept from the features."""
    for name, holds in table.left_out.items():
        if holds in ("ignored", "no values", "one value only", "a copy of the label"):
            continue
        found = table.categories(name, "the audit")
        if holds == "dates":
            dates = pd.to_datetime(found.categories, "coerce", format="mixed", utc=True)
            levels = (dates - pd.Timestamp(0, tz="UTC")).total_seconds()
        else:
            levels = pd.to_numeric(found.categories, "coerce")
        numbers = pd.Series(np.append(levels, np.nan)[found.codes], dtype=float)
        # Ids that only count the rows show how the file was sorted, and nothing about people.
        counts_rows = holds == "ids" and numbers.is_monotonic_increasing
        if numbers.notna().mean() > 0.5 and not counts_rows:
            yield name, "The dates in" if holds == "dates" else "The numbers in", numbers.to_numpy()
        if holds != "ids":
            yield name, "The values of", found
    for feature in table.encoder.features:
        values = table.values[feature.name]
        if isinstance(values, np.ndarray) and np.isnan(values).any():
            yield feature.name, "The blanks in", np.isnan(values).astype(float)
        elif isinstance(values, pd.Categorical) and OTHER in feature.levels:
            rare = values.categories.difference(feature.levels)
            yield feature.name, "The rarer values of", values.set_categories(rare)


def _compare_predictions(predictions: np.ndarray, groups: Groups, alpha: float) -> Gaps:
    """Compare a score for each group. It counts only where it is higher in that group."""
    # A pair has two tests on one side each, in place of one on both sides for every column.
    gaps = compare_values(
        torch.from_numpy(predictions).to(groups.index.device), groups, alpha * len(groups)
    )
    (a, b), column = gaps.pairs, np.arange(len(groups))
    higher = np.where(gaps.means[a] > gaps.means[b], a[:, None], b[:, None])
    return replace(gaps, evidence=np.where(higher == column, gaps.evidence, 0))


def _columns_used(
    model: Ridge | ExtraTreesRegressor,
    rows: np.ndarray,
    is_high: np.ndarray,
    output: int,
    features: Features,
    seed: int,
) -> list[str]:
    """The columns without which the model's AUC on ``rows`` falls most."""
    weights = (
        np.abs(model.coef_[output]) if isinstance(model, Ridge) else model.feature_importances_
    )
    sources = sorted(features.by_source().items(), key=lambda item: -weights[item[1]].max())
    order = np.random.default_rng(seed).permutation(len(rows))
    full, costs = binary_auc(model.predict(rows)[:, output], is_high), {}
    for source, columns in sources[:CANDIDATES]:
        shuffled = rows.copy()
        shuffled[:, columns] = rows[:, columns][order]
        costs[source] = full - binary_auc(model.predict(shuffled)[:, output], is_high)
    first, *others = sorted(costs, key=lambda source: -costs[source])
    return [first, *(source for source in others if costs[source] > LEAST_PART * abs(costs[first]))]


def _first_of_each(nodes: Tensor, groups: Groups) -> Tensor:
    most = max(MOST_ROWS // len(groups), LEAST_ROWS)
    return torch.cat([nodes[own[:most]] for own in groups.take(nodes).members()])
