"""The audit, of data or of a deployed model."""

from collections.abc import Sequence

from torch_geometric.data import Data, Dataset

from pyg_fairhet.auditing.columns import Features
from pyg_fairhet.auditing.data import audit_data
from pyg_fairhet.auditing.decisions import read_decisions, read_weights
from pyg_fairhet.auditing.deployed import audit_deployed
from pyg_fairhet.auditing.report import Report
from pyg_fairhet.auditing.subject import names_of, read_subject
from pyg_fairhet.core import checks
from pyg_fairhet.core.checks import ArrayLike
from pyg_fairhet.datasets import Table
from pyg_fairhet.transforms import EDITS


def audit(
    data: Data | Table | Dataset,
    edits: EDITS | None = None,
    *,
    score: str | ArrayLike | None = None,
    threshold: float | None = None,
    decision: str | ArrayLike | None = None,
    selected: str | int | None = None,
    reference: str | int | None = None,
    weight: str | ArrayLike | None = None,
    feature_names: Sequence[str] | None = None,
    name: str | None = None,
    positive: int | str | None = None,
    runs: int = 2,
    seed: int = 0,
    progress: bool = True,
) -> Report:
    """Measure the bias in data, before and after EDITS, or that of a deployed model.

    With a ``score`` or a ``decision`` it audits the model that gave them, and trains nothing.
    Those two and ``weight`` are each a table's column, a graph's attribute, or the values.

    Args:
        data: A graph with ``sens``, and perhaps ``x``, ``edge_index``, ``y`` and masks. A named
            dataset, or a table from :func:`~pyg_fairhet.datasets.read_table`, also brings the
            names of its columns and groups.
        edits: The transform to try, whose ``sens`` says where the groups are.
        score: A deployed model's scores, on any scale.
        threshold: Where to cut them. By default, about as many rows are selected as have the
            favourable label, and a gap at any other threshold is a finding too.
        decision: A deployed model's decisions, of two values.
        selected: What predicts the favourable class: a value of ``decision``, or ``"high"`` or
            ``"low"`` scores. It is asked for where the values and labels leave that in doubt.
        reference: The group against which a deployed model's rates are set, if not the largest.
        weight: How much each row counts in a deployed model's rates.
        feature_names: The name of each column of ``x``.
        name: What the page's heading calls the data.
        positive: The favourable class, or a table's label, which is set against the rest. By
            default it is the second of two.
        runs: How many times to train each model. With 0, no model is trained.
        seed: Fixes the held-out rows, the training and, if there are no masks, the split.
        progress: Whether to show progress bars.

    Returns:
        A report, which a notebook displays.

    Example:
        >>> from pyg_fairhet.datasets import biased_structure
        >>> bias = audit(biased_structure(), runs=0).figures["bias"]["before"]
        >>> bias["in_features"], bias["in_links"]
        (False, True)
    """
    checks.check_count(runs, "runs")
    checks.check_count(seed, "seed")
    edits = EDITS(seed=seed, progress=progress) if edits is None else edits
    subject = read_subject(data, edits, name, positive)
    if score is not None or decision is not None:
        if not subject.classes and selected is None:
            selected = positive
        if subject.classes and len(subject.classes) != 2:
            raise ValueError(f"--positive must name the favourable one of {subject.labels[:9]}")
        weights = None if weight is None else read_weights(subject, weight)
        model = read_decisions(subject, score, threshold, decision, selected, weights)
        return Report(audit_deployed(subject, model, reference, weights))

    given = {"threshold": threshold, "selected": selected, "reference": reference, "weight": weight}
    if unused := [key for key, value in given.items() if value is not None]:
        raise ValueError(f"--{unused[0]} is for a deployed model: name its --score or --decision")
    if positive is not None and not subject.classes:
        raise ValueError("'positive' names a class, but the data has no labels")
    width = checks.check_features(subject.nodes.get("x")).size(1)
    if feature_names is None:
        feature_names = names_of(data, "feature_names", range(width), "column ")
    checks.check_length(feature_names, width, "feature_names", "column")
    names = list(map(str, feature_names))
    features = Features(names, subject.table.feature_sources if subject.table else names)
    return Report(audit_data(subject, features, edits, runs, seed, progress))
