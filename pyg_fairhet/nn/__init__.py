"""GNFBC: negative feedback that fits any message passing layer to heterophilous graphs."""

from pyg_fairhet.nn.block import GNFBCBlock
from pyg_fairhet.nn.calibration import calibrate, prepare
from pyg_fairhet.nn.column_encoder import ColumnEncoder
from pyg_fairhet.nn.conv import GNFBCConv
from pyg_fairhet.nn.graph import clear_cache
from pyg_fairhet.nn.label_input import LabelInput
from pyg_fairhet.nn.loss import feedback_loss
from pyg_fairhet.nn.model import GNFBC
from pyg_fairhet.nn.target_scale import restore_scale
from pyg_fairhet.nn.wrapping import feedback_losses, model_beta, model_feedback_loss, wrap

__all__ = [
    "GNFBC",
    "ColumnEncoder",
    "GNFBCBlock",
    "GNFBCConv",
    "LabelInput",
    "calibrate",
    "clear_cache",
    "feedback_loss",
    "feedback_losses",
    "model_beta",
    "model_feedback_loss",
    "prepare",
    "restore_scale",
    "wrap",
]
