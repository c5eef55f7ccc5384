"""Datasets by name."""

import os
from collections.abc import Callable
from functools import partial

from torch_geometric.data import Dataset

from pyg_fairhet.core.registry import DATASETS
from pyg_fairhet.datasets import classification, fair, heterophilous, ogb, social, synthetic

_FAMILIES = {
    classification.Planetoid: ("Cora", "CiteSeer", "PubMed"),
    classification.Amazon: ("Computers", "Photo"),
    classification.WebKB: ("texas", "cornell", "wisconsin"),
    classification.Wikipedia: ("chameleon", "squirrel"),
}
BUILT_IN: dict[str, Callable[..., Dataset]] = {
    **{name.lower(): partial(make, name) for make, names in _FAMILIES.items() for name in names},
    **{name: partial(ogb.OGB, name) for name in ogb.NAMES},
    "amazon_fraud": classification.AmazonFraud,
    "amazon_ratings": heterophilous.AmazonRatings,
    "bail": fair.Bail,
    "biased_attributes": partial(synthetic.Synthetic, synthetic.biased_attributes),
    "biased_structure": partial(synthetic.Synthetic, synthetic.biased_structure),
    "chameleon_filtered": heterophilous.ChameleonFiltered,
    "chameleon_traffic": heterophilous.ChameleonTraffic,
    "compas": fair.COMPAS,
    "credit": fair.Credit,
    "german": fair.German,
    "github": social.GitHub,
    "homophily_graph": partial(synthetic.Synthetic, synthetic.homophily_graph),
    "minesweeper": heterophilous.Minesweeper,
    "nba": social.NBA,
    "pokec_n": social.PokecN,
    "pokec_n_small": social.PokecNSmall,
    "pokec_z": social.PokecZ,
    "pokec_z_small": social.PokecZSmall,
    "questions": heterophilous.Questions,
    "recidivism": fair.Bail,
    "roman_empire": heterophilous.RomanEmpire,
    "squirrel_filtered": heterophilous.SquirrelFiltered,
    "three_groups": partial(synthetic.Synthetic, synthetic.three_groups),
    "tolokers": heterophilous.Tolokers,
    "ucsd34": social.UCSD34,
    "washington": classification.Washington,
    "yelpchi": classification.YelpChi,
}


def names() -> list[str]:
    """The names that :func:`load` accepts."""
    return list(DATASETS)


def resolve(name: str) -> str:
    """The entry of :func:`names` that ``name`` means, whatever its letter case and hyphens."""
    return DATASETS.resolve(name)


def load(name: str, root: str | os.PathLike[str], **kwargs: object) -> Dataset:
    """Load a dataset by name.

    Args:
        name: One of :func:`names`, in any letter case, with hyphens or underscores, or a function
            of the root as ``"module:function"``.
        root: The folder that holds the datasets, each in a folder of its own.
        **kwargs: Passed to the dataset. All take ``transform``, ``pre_transform``,
            ``force_reload``, ``seed`` and ``split``.
    """
    return DATASETS.find(name)(os.fspath(root), **kwargs)
