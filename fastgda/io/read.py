"""`read_graph`: it picks the reader for each kind of source."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from torch import nn
from torch_geometric.data import Data, HeteroData

from fastgda.io.arrays import array_edges, array_labels, array_nodes
from fastgda.io.assembly import CANNOT_ADD, fill_edges, fill_nodes, link, reading_of, tally_of
from fastgda.io.bundles import load_bundle, unpack_networkx
from fastgda.io.defaults import completed
from fastgda.io.edge_table import read_edges
from fastgda.io.formats import is_bundle
from fastgda.io.mapped import is_array_file, map_array
from fastgda.io.node_table import read_nodes
from fastgda.io.options import Options
from fastgda.io.reading import Reading, Tally, UnknownNodes
from fastgda.io.table import Table, is_frame
from fastgda.io.typed_tables import read_typed


def read_graph(
    nodes: Any,
    edges: Any = None,
    *,
    like: nn.Module | Data | HeteroData | None = None,
    id_column: str | bool | None = None,
    label_column: str | None = None,
    labelled: bool | None = None,
    feature_names: Sequence[str] | None = None,
    ignore_columns: Sequence[str] = (),
    category_columns: Sequence[str] = (),
    class_names: Sequence[str] | None = None,
    edge_columns: Sequence[str] | None = None,
    weight_column: str | bool | None = None,
    edge_feature_columns: Sequence[str] | None = None,
    edge_type_column: str | None = None,
    edge_types: Sequence[str] | None = None,
    directed: bool | None = None,
    unknown_nodes: UnknownNodes | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
) -> Any:
    """Read a graph into a `Data`, with `node_ids`, `feature_names` and, if labelled, `class_names`.

    Dictionaries of tables by type give a `HeteroData`, whose first type is the one that is scored.
    Its `reading` says how the columns became features, and its `tally` what was filled or dropped.

    Args:
        nodes: A table (a CSV, TSV or Parquet file, a folder of them, or a data frame), a matrix of
            features, or a whole graph (.npz, .mat, a folder from `write_graph`, PyGDA's
            NAME_docs.txt or its folder, or NetworkX). A .npy file, and such a folder, are mapped.
        edges: A table of ids, an array of pairs of row numbers, an adjacency matrix, or None.
        like: A model, or its source graph. Its features, classes and encoding apply unchanged, and
            the options with which its tables were read are the defaults.
        id_column: By default `id`, or the only name that ends in that word. False numbers the rows.
        label_column: By default `label`, `class`, `y` or `target`, unless the features are known.
        labelled: True requires labels. False reads none, and keeps their column out of `x`.
        feature_names: The columns that give `x`, in order; all others are then ignored. By
            default, every column that can serve, but the id and the label.
        ignore_columns: Columns to leave out of that default.
        category_columns: Columns whose numbers are codes, such as postcodes.
        class_names: The classes, in the order of the model's outputs. By default, those found.
        edge_columns: The columns with an edge's source and target.
        weight_column: By default `weight`, if it is there. False reads no weights.
        edge_feature_columns: Those that give `edge_attr`, encoded as a node's are.
        edge_type_column: The one that gives `edge_type`.
        edge_types: Its values in the order of their numbers. By default, those found, sorted.
        directed: By default, tables and text files of edges are undirected, while arrays and
            NetworkX graphs keep the direction they have.
        unknown_nodes: For edges that name an id that is not in `nodes`: "refuse" (the default),
            "drop" the edges, or "add" the nodes, with a gap in every column.
        decimal: "." or ",". By default, the mark that the numbers prove; 1,250 proves nothing.
        date_format: Such as "%d/%m/%Y", for dates that could be read in two ways.
        encoding: Of text files, such as "cp1252" or "utf-16". By default UTF-8.

    Raises:
        ValueError: In one line, with the file, the place and the cause.

    Returns:
        A `Data` with (n, d) `x` and (2, E) `edge_index`, or a `HeteroData`.

    Examples:
        >>> nodes = pd.DataFrame({"id": ["a", "b"], "age": [30, 41]})
        >>> graph = fastgda.io.read_graph(nodes, pd.DataFrame({"from": ["a"], "to": ["b"]}))
        >>> graph.feature_names, graph.edge_index.shape
        (['age'], torch.Size([2, 2]))
    """
    options = Options(
        id_column, label_column, labelled, feature_names, ignore_columns, category_columns,
        class_names, edge_columns, weight_column, directed, unknown_nodes, decimal, date_format,
        encoding, edge_feature_columns, edge_type_column, edge_types,
    )  # fmt: skip
    options = completed(options, like)
    parts = (part.values() if isinstance(part, dict) else [part] for part in (nodes, edges))
    sources = [each for part in parts for each in part]
    options = replace(options, files=tuple(str(each) for each in sources if is_path(each)))
    if isinstance(nodes, dict):
        return read_typed(nodes, edges or {}, options)
    if is_path(nodes) and is_bundle(path := Path(nodes).expanduser()):
        if edges is not None:
            raise ValueError(f"{nodes} holds a whole graph; give no separate edges")
        try:
            return _read_bundle(path, options)
        except ValueError as error:
            raise ValueError(f"{nodes}: {error}") from None
    if hasattr(nodes, "adjacency") and hasattr(nodes, "is_multigraph"):
        if edges is not None:
            raise ValueError("a NetworkX graph has its own edges; give no separate ones")
        nodes, edges = unpack_networkx(nodes, options.weights)
        options = replace(options, weight_column=options.weights)
    if edges is None and options.before.edge_columns:
        raise ValueError("the model was trained with edges, and none are given")

    return _read_parts(nodes, edges, options)


def _read_parts(nodes: Any, edges: Any, options: Options) -> Data:
    rows = links = None
    if _is_table(nodes):
        with Table(nodes, "node", options.encoding) as table:
            rows = read_nodes(table, options)
            asked = {*(options.edge_feature_columns or ())}
            for name in () if options.has_like else {*options.category_columns} - asked:
                table.column(name)  # refuses one that is not there
        graph = Data(node_ids=rows.ids)
    else:
        is_mapped = is_array_file(nodes)
        matrix = map_array(nodes) if is_mapped else nodes
        graph = array_nodes(matrix, options.feature_names, is_mapped)
    node_ids, count = graph.node_ids, len(graph.node_ids)
    if _is_table(edges):
        with Table(edges, "edge", options.encoding) as table:
            links = read_edges(table, {"": node_ids}, options)
        node_ids = links.node_ids[""]
    elif options.edge_feature_columns or options.edge_type_column:
        raise ValueError("edge features and types are read from a table of edges")
    elif edges is not None:
        is_mapped = is_array_file(edges)
        edges = map_array(edges) if is_mapped else edges
        pairs = _array_edges(edges, count, is_mapped and options.directed is not False)
        link(graph, *pairs, directed=options.directed is not False)

    if rows is None and len(node_ids) > count:
        raise ValueError(CANNOT_ADD)
    reading = reading_of(options) if rows is None else fill_nodes(graph, rows, node_ids, options)
    if links is not None:
        reading = fill_edges(graph, links, reading, mirrored=not links.how["directed"])
    graph.reading = reading
    graph.tally = tally_of(options, rows, [links] if links else [], len(node_ids) - count)
    return graph


def _read_bundle(path: Path, options: Options) -> Data:
    feature_names, class_names = options.feature_names, options.class_names
    directed, labelled, before = options.directed, options.labelled, options.before
    keys = Reading(
        label_column=options.label_column or before.label_column,
        edge_columns=tuple(options.edge_columns or before.edge_columns or ()) or None,
        weight_column=options.weights,
        directed=directed,
    )
    parts = load_bundle(path, options)
    if labelled and parts["y"] is None:
        raise ValueError("there are no labels")
    if "feature_names" in parts:  # its own, which `adapt` matches with the model's
        feature_names = parts["feature_names"].tolist()
    graph = array_nodes(parts["x"], feature_names, is_mapped := "mapped" in parts)
    if (ids := parts.get("node_ids")) is not None:
        graph.node_ids = pa.array(ids.ravel())
        if not ids.size == len(graph.node_ids.unique()) == graph.num_nodes:
            raise ValueError(f"node_ids must be {graph.num_nodes} different ids")
    graph.reading = keys
    graph.tally = Tally(False, ("directed", "weight_column"), options.files)
    if parts["y"] is not None and labelled is not False:
        labels, own = parts["y"], parts["class_names"].tolist() if "class_names" in parts else None
        if own and class_names is not None and list(class_names) != own:
            labels = np.array([*own, ""])[labels.astype(np.int64).clip(min=-1)]
        graph.y, graph.class_names = array_labels(labels, graph.num_nodes, class_names or own)
    if parts["edges"] is not None:
        stays = is_mapped and directed is not False
        edge_index, weights = _array_edges(parts["edges"], graph.num_nodes, stays)
        if parts.get("edge_weight") is not None:
            weights = parts["edge_weight"].ravel().astype(np.float32, copy=False)
            if len(weights) != edge_index.shape[1]:
                raise ValueError(
                    f"there are {len(weights)} weights for {edge_index.shape[1]} edges"
                )
        directed = "undirected" not in parts if directed is None else directed
        link(graph, edge_index, weights, directed=directed)
    return graph


def _array_edges(edges: Any, num_nodes: int, stays: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """An `edge_index` that is used as it is stays on disk unread; `adapt` checks its range."""
    if stays and edges.shape[:-1] == (2,) and edges.dtype == np.int64:
        return edges, None
    return array_edges(edges, num_nodes)


def _is_table(source: Any) -> bool:
    return is_frame(source) or (is_path(source) and not is_array_file(source))


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)
