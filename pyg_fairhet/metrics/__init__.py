"""Measures of bias in data, and of fairness and utility in predictions."""

from pyg_fairhet.metrics.bias import attribute_bias, structural_bias
from pyg_fairhet.metrics.catalog import METRICS, Metric
from pyg_fairhet.metrics.energy import dirichlet_energy, energy_to_beta
from pyg_fairhet.metrics.estimate import Estimate
from pyg_fairhet.metrics.evaluation import evaluate
from pyg_fairhet.metrics.fairness import (
    demographic_parity_difference,
    demographic_parity_ratio,
    equal_opportunity_difference,
    equal_opportunity_ratio,
    equalized_odds_difference,
    equalized_odds_ratio,
    predictive_parity_difference,
    rank_gap,
)
from pyg_fairhet.metrics.homophily import adjusted_homophily, label_informativeness
from pyg_fairhet.metrics.individual import (
    counterfactual_flip_rate,
    degree_gap,
    individual_unfairness,
)
from pyg_fairhet.metrics.links import (
    exposure,
    exposure_difference,
    link_parity_difference,
    pair_groups,
    top_k_links,
)
from pyg_fairhet.metrics.table import gap_intervals, group_table, reference_table
from pyg_fairhet.metrics.targets import evaluate_multilabel, evaluate_regression, mean_difference
from pyg_fairhet.metrics.thresholds import calibration_table, threshold_table
from pyg_fairhet.metrics.utility import accuracy, balanced_accuracy, f1, is_collapsed, roc_auc

__all__ = [
    "METRICS",
    "Estimate",
    "Metric",
    "accuracy",
    "adjusted_homophily",
    "attribute_bias",
    "balanced_accuracy",
    "calibration_table",
    "counterfactual_flip_rate",
    "degree_gap",
    "demographic_parity_difference",
    "demographic_parity_ratio",
    "dirichlet_energy",
    "energy_to_beta",
    "equal_opportunity_difference",
    "equal_opportunity_ratio",
    "equalized_odds_difference",
    "equalized_odds_ratio",
    "evaluate",
    "evaluate_multilabel",
    "evaluate_regression",
    "exposure",
    "exposure_difference",
    "f1",
    "gap_intervals",
    "group_table",
    "individual_unfairness",
    "is_collapsed",
    "label_informativeness",
    "link_parity_difference",
    "mean_difference",
    "pair_groups",
    "predictive_parity_difference",
    "rank_gap",
    "reference_table",
    "roc_auc",
    "structural_bias",
    "threshold_table",
    "top_k_links",
]
