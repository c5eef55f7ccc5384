"""Trying a few networks on a graph, and blending the best."""

from pyg_fairhet.training.auto.model import AutoModel
from pyg_fairhet.training.auto.search import AutoFitResult, autofit

__all__ = ["AutoFitResult", "AutoModel", "autofit"]
