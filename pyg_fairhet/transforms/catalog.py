"""The transforms that a config can name."""

from torch_geometric.transforms import NormalizeFeatures, ToUndirected

from pyg_fairhet.transforms import EDITS, DirichletEnergy, SimilarityGraph, Standardize
from pyg_fairhet.transforms.preprocessing import DropSensitive, MinMax, Reverse

BUILT_IN = {
    "dirichlet_energy": DirichletEnergy,
    "drop_sensitive": DropSensitive,
    "edits": EDITS,
    "min_max": MinMax,
    "normalize_features": NormalizeFeatures,
    "reverse": Reverse,
    "similarity_graph": SimilarityGraph,
    "standardize": Standardize,
    "to_undirected": ToUndirected,
}
