"""The GraphGym plugin, which needs the ``graphgym`` extra. Importing it calls :func:`register`."""

from pyg_fairhet.core.extras import require

require("graphgym", "yacs", "pytorch_lightning")

from pyg_fairhet.graphgym.registry import register  # noqa: E402

__all__ = ["register"]

register()
