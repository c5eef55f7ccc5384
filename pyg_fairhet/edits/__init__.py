"""The solvers of EDITS, on tensors. :class:`pyg_fairhet.EDITS` is the way in."""

from pyg_fairhet.edits.outcome import Change, Leakage
from pyg_fairhet.edits.report import Bias
from pyg_fairhet.edits.result import EDITSResult

__all__ = ["Bias", "Change", "EDITSResult", "Leakage"]
