"""NetworkX graphs, and so GraphML and GML files, as a table of nodes and one of links."""

import os
from pathlib import Path
from typing import TypeGuard
from xml.etree.ElementTree import ParseError

import networkx as nx
import pandas as pd

_SUFFIXES = (".graphml", ".gml")


def is_network_file(source: object) -> TypeGuard[str | os.PathLike[str]]:
    """Whether ``source`` is the path of a GraphML or GML file."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _SUFFIXES


def read_network(source: str | os.PathLike[str]) -> nx.Graph:
    """The graph in a GraphML or GML file."""
    path = Path(source).expanduser()
    try:
        if path.suffix.lower() == ".graphml":
            return nx.read_graphml(path)
        graph = nx.read_gml(path, label=None)
    except (nx.NetworkXException, ParseError, ValueError, KeyError) as error:
        raise ValueError(f"{source} cannot be read as a graph: {error}") from error
    # GML numbers its nodes, and may hold their names as labels.
    if len(set(map(str, nx.get_node_attributes(graph, "label").values()))) == len(graph):
        return nx.relabel_nodes(graph, {node: graph.nodes[node].pop("label") for node in graph})
    return graph


def node_frame(graph: nx.Graph) -> pd.DataFrame:
    """The nodes, in a first column called ``id`` if that name is free, and their attributes."""
    frame = pd.DataFrame(list(graph.nodes.values()), pd.RangeIndex(len(graph)))
    frame.insert(0, "node id" if "id" in frame else "id", pd.Series(list(graph)))
    return frame


def edge_frame(graph: nx.Graph) -> pd.DataFrame:
    """The ``source``, ``target`` and attributes of each edge. As in NetworkX, no weight means 1."""
    try:
        frame = nx.to_pandas_edgelist(graph)
    except nx.NetworkXError as error:
        raise ValueError(f"The graph's edges cannot be listed: {error}") from error
    frame = frame[["source", "target", *sorted(frame.columns[2:], key=str)]]
    return frame.fillna({"weight": 1})
