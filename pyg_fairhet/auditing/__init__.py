"""A report on the bias in a graph, for readers who know nothing of GNNs."""

from pyg_fairhet.auditing.report import Report
from pyg_fairhet.auditing.run import audit

__all__ = ["Report", "audit"]
