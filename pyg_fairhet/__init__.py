"""Graph debiasing (EDITS) and heterophily correction (GNFBC) for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_fairhet import datasets, metrics, nn
    from pyg_fairhet.auditing import audit
    from pyg_fairhet.edits import EDITSResult
    from pyg_fairhet.nn import GNFBC, GNFBCConv
    from pyg_fairhet.tables.repair import TableRepair
    from pyg_fairhet.training import AutoModel, autofit, fit
    from pyg_fairhet.transforms import (
        EDITS,
        DirichletEnergy,
        SimilarityGraph,
        Standardize,
        StandardizeResult,
    )

# Names load on first use, so that the command line answers without importing torch.
_SUBPACKAGE = {
    "AutoModel": "training",
    "DirichletEnergy": "transforms",
    "EDITS": "transforms",
    "EDITSResult": "edits",
    "GNFBC": "nn",
    "GNFBCConv": "nn",
    "SimilarityGraph": "transforms",
    "Standardize": "transforms",
    "StandardizeResult": "transforms",
    "TableRepair": "tables.repair",
    "audit": "auditing",
    "autofit": "training",
    "datasets": "datasets",
    "fit": "training",
    "metrics": "metrics",
    "nn": "nn",
}

__all__ = [
    "EDITS",
    "GNFBC",
    "AutoModel",
    "DirichletEnergy",
    "EDITSResult",
    "GNFBCConv",
    "SimilarityGraph",
    "Standardize",
    "StandardizeResult",
    "TableRepair",
    "audit",
    "autofit",
    "datasets",
    "fit",
    "metrics",
    "nn",
]


def __getattr__(name: str) -> Any:
    if name not in _SUBPACKAGE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_SUBPACKAGE[name]}")
    return module if name == _SUBPACKAGE[name] else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
