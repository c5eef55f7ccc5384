"""Named datasets, synthetic graphs, and the reader of tables."""

from typing import TYPE_CHECKING

from pyg_fairhet import tables
from pyg_fairhet.datasets.catalog import load, names, resolve
from pyg_fairhet.datasets.classification import AmazonFraud, Washington, YelpChi
from pyg_fairhet.datasets.fair import COMPAS, Bail, Credit, German, Recidivism
from pyg_fairhet.datasets.heterophilous import (
    AmazonRatings,
    ChameleonFiltered,
    ChameleonTraffic,
    Minesweeper,
    Questions,
    RomanEmpire,
    SquirrelFiltered,
    Tolokers,
)
from pyg_fairhet.datasets.ogb import OGB, ogb_score, prepare_ogb
from pyg_fairhet.datasets.social import (
    NBA,
    UCSD34,
    GitHub,
    PokecN,
    PokecNSmall,
    PokecZ,
    PokecZSmall,
)
from pyg_fairhet.datasets.synthetic import (
    biased_attributes,
    biased_structure,
    homophily_graph,
    three_groups,
)

if TYPE_CHECKING:
    from pyg_fairhet.tables import Table, read_table

__all__ = [
    "COMPAS",
    "NBA",
    "OGB",
    "UCSD34",
    "AmazonFraud",
    "AmazonRatings",
    "Bail",
    "ChameleonFiltered",
    "ChameleonTraffic",
    "Credit",
    "German",
    "GitHub",
    "Minesweeper",
    "PokecN",
    "PokecNSmall",
    "PokecZ",
    "PokecZSmall",
    "Questions",
    "Recidivism",
    "RomanEmpire",
    "SquirrelFiltered",
    "Table",
    "Tolokers",
    "Washington",
    "YelpChi",
    "biased_attributes",
    "biased_structure",
    "homophily_graph",
    "load",
    "names",
    "ogb_score",
    "prepare_ogb",
    "read_table",
    "resolve",
    "three_groups",
]


def __getattr__(name: str) -> object:
    if name not in tables.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(tables, name)


def __dir__() -> list[str]:
    return __all__
