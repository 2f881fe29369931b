"""`read_graph` and `read_labels`: pick the reader for each kind of source."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Data

from fastgda.io.arrays import array_edges, array_labels, array_nodes, as_tensor
from fastgda.io.bundles import is_bundle, load_bundle, unpack_networkx
from fastgda.io.columns import label_column_name, positions, read_edges, read_nodes
from fastgda.io.edges import both_directions
from fastgda.io.mapped import is_array_file, map_array
from fastgda.io.table import Table, is_frame


def read_graph(
    nodes: Any,
    edges: Any = None,
    *,
    id_column: str | bool | None = None,
    label_column: str | None = None,
    labelled: bool | None = None,
    feature_names: Sequence[str] | None = None,
    ignore_columns: Sequence[str] = (),
    class_names: Sequence[str] | None = None,
    edge_columns: Sequence[str] | None = None,
    weight_column: str | None = None,
    directed: bool | None = None,
    decimal: str | None = None,
) -> Data:
    """Read a graph into a `Data`, with `node_ids`, `feature_names` and, if labelled, `class_names`.

    Args:
        nodes: A table (a CSV, TSV or Parquet file, or a data frame), a matrix of features, or a
            whole graph (.npz, .mat, a folder from `write_graph`, PyGDA's NAME_docs.txt or its
            folder, or NetworkX). A matrix in a .npy file, and such a folder, are memory-mapped.
        edges: A table of ids, an array of pairs of row numbers, an adjacency matrix, or None.
        id_column: By default `id`, or the only name that ends in that word. False numbers the rows.
        label_column: By default `label`, `class`, `y` or `target`, unless `feature_names` is given.
        labelled: True requires labels. False reads none, and keeps their column out of `x`.
        feature_names: The columns of `x`, in order. For a target graph, pass those of the source;
            all other columns are then ignored. By default, every column but the id and the label.
        ignore_columns: Columns to leave out of that default, such as names and dates.
        class_names: The classes, in the order of the model's outputs. By default, those found.
        edge_columns: The columns with an edge's source and target.
        weight_column: By default `weight`, if it is there.
        directed: By default, tables and text files of edges are undirected, while arrays and
            NetworkX graphs keep the direction they have.
        decimal: "." or ",". By default, the mark that the numbers prove; 1,250 proves nothing.

    Raises:
        ValueError: In one line, with the file, the place and the cause.
    """
    if _is_path(nodes) and is_bundle(path := Path(nodes).expanduser()):
        if edges is not None:
            raise ValueError(f"{nodes} holds a whole graph; give no separate edges")
        try:
            return _read_bundle(path, feature_names, class_names, directed, labelled)
        except ValueError as error:
            raise ValueError(f"{nodes}: {error}") from None
    if hasattr(nodes, "adjacency") and hasattr(nodes, "is_multigraph"):
        if edges is not None:
            raise ValueError("a NetworkX graph has its own edges; give no separate ones")
        nodes, edges = unpack_networkx(nodes, weight_column)

    if is_array_file(nodes):
        graph = array_nodes(map_array(nodes), feature_names, mapped=True)
    elif _is_path(nodes) or is_frame(nodes):
        table = Table(nodes, "node", decimal)
        if labelled and label_column is None:
            label_column = label_column_name(table)
        graph = read_nodes(
            table, id_column, label_column, feature_names, class_names, ignore_columns, labelled
        )
        if not graph.feature_names:
            raise ValueError(f"{table.name}: there are no feature columns")
    else:
        graph = array_nodes(nodes, feature_names)

    if is_array_file(edges):
        links = _mapped_edges(map_array(edges), graph, directed)
        _link(graph, *links, directed=directed is not False)
    elif _is_path(edges) or is_frame(edges):
        table = Table(edges, "edge", decimal)
        links = read_edges(table, graph.node_ids, edge_columns, weight_column, bool(directed))
        _link(graph, *links, directed=bool(directed))
    elif edges is not None:
        _link(graph, *array_edges(edges, graph.num_nodes), directed=directed is not False)
    return graph


def read_labels(
    labels: Any,
    node_ids: Any,
    class_names: Sequence[str],
    *,
    id_column: str | bool | None = None,
    label_column: str | None = None,
) -> Tensor:
    """The class number of each of `node_ids`, or -1 where `labels` has none for it.

    `labels` is a table of ids and labels in any order, or a file that holds a whole graph.
    Other columns, and rows of other ids, are ignored.
    """
    if _is_path(labels) and is_bundle(Path(labels).expanduser()):
        name, known = str(labels), read_graph(labels, class_names=class_names)
    else:
        table = Table(labels, "label")
        label_column = label_column or label_column_name(table)
        name, known = table.name, read_nodes(table, id_column, label_column, [], class_names)
    if known.y is None:
        raise ValueError(f"{name}: there are no labels")
    ids = node_ids if isinstance(node_ids, pa.ChunkedArray) else pa.chunked_array([node_ids])
    rows = torch.from_numpy(positions(known.node_ids, ids)[0])
    y = torch.where(rows < 0, -1, known.y[rows])
    if (y < 0).all():
        raise ValueError(
            f"{name}: no node has a label; its ids look like {known.node_ids[0].as_py()!r} "
            f"and the graph's like {ids[0].as_py()!r}"
        )
    return y


def _read_bundle(
    path: Path,
    feature_names: Sequence[str] | None,
    class_names: Sequence[str] | None,
    directed: bool | None,
    labelled: bool | None,
) -> Data:
    parts = load_bundle(path)
    if labelled and parts["y"] is None:
        raise ValueError("there are no labels")
    if "feature_names" in parts:  # its own, which `adapt` matches with the model's
        feature_names = parts["feature_names"].tolist()
    graph = array_nodes(parts["x"], feature_names, is_mapped := "mapped" in parts)
    if (ids := parts.get("node_ids")) is not None:
        graph.node_ids = pa.array(ids.ravel())
        if not ids.size == len(graph.node_ids.unique()) == graph.num_nodes:
            raise ValueError(f"node_ids must be {graph.num_nodes} different ids")
    if parts["y"] is not None and labelled is not False:
        labels, own = parts["y"], parts["class_names"].tolist() if "class_names" in parts else None
        if own and class_names is not None and list(class_names) != own:
            labels = np.array([*own, ""])[labels.astype(np.int64).clip(min=-1)]
        graph.y, graph.class_names = array_labels(labels, graph.num_nodes, class_names or own)
    if parts["edges"] is not None:
        edge_index, weights = (
            _mapped_edges(parts["edges"], graph, directed)
            if is_mapped
            else array_edges(parts["edges"], graph.num_nodes)
        )
        if parts.get("edge_weight") is not None:
            weights = parts["edge_weight"].ravel().astype(np.float32, copy=False)
            if len(weights) != edge_index.shape[1]:
                raise ValueError(
                    f"there are {len(weights)} weights for {edge_index.shape[1]} edges"
                )
        directed = "undirected" not in parts if directed is None else directed
        _link(graph, edge_index, weights, directed=directed)
    return graph


def _mapped_edges(
    edges: np.ndarray, graph: Data, directed: bool | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """An `edge_index` that is used as it is stays on disk unread; `adapt` checks its range."""
    if directed is not False and edges.shape[:-1] == (2,) and edges.dtype == np.int64:
        return edges, None
    return array_edges(edges, graph.num_nodes)


def _link(graph: Data, edge_index: np.ndarray, weights: np.ndarray | None, directed: bool) -> None:
    if not directed:
        edge_index, weights = both_directions(edge_index, weights)
    graph.edge_index = as_tensor(edge_index).contiguous()
    if weights is not None:
        graph.edge_weight = as_tensor(weights).contiguous()


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)
