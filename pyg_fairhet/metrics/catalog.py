"""What each score is called, and which way is better."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """The description of a score.

    Attributes:
        name: Its key in results and logs.
        title: Its heading in tables and plots.
        higher_is_better: Its direction, or ``None`` if it has none.
        is_gap: Whether it compares groups.
    """

    name: str
    title: str
    higher_is_better: bool | None
    is_gap: bool = False


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "Accuracy", True),
        Metric("balanced_accuracy", "Balanced accuracy", True),
        Metric("auc", "AUC", True),
        Metric("f1", "F1", True),
        Metric("average_precision", "Average precision", True),
        Metric("r2", "R²", True),
        Metric("rmse", "RMSE", False),
        Metric("mae", "MAE", False),
        Metric("mean_difference", "Gap in means", False, is_gap=True),
        Metric("demographic_parity_difference", "Parity gap", False, is_gap=True),
        Metric("equal_opportunity_difference", "Opportunity gap", False, is_gap=True),
        Metric("equalized_odds_difference", "Equalized odds gap", False, is_gap=True),
        Metric("demographic_parity_ratio", "Parity ratio", True, is_gap=True),
        Metric("equal_opportunity_ratio", "Opportunity ratio", True, is_gap=True),
        Metric("equalized_odds_ratio", "Equalized odds ratio", True, is_gap=True),
        Metric("rank_gap", "Rank gap", False, is_gap=True),
        Metric("selection_rate", "Accepted", None),
        Metric("collapsed", "Collapsed", False),
        Metric("num_ungrouped", "In no group", None),
    )
}
