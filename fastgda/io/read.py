"""`read_graph` and `read_labels`: pick the reader for each kind of source."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from fastgda.io import features, node_table
from fastgda.io.arrays import array_edges, array_labels, array_nodes, as_tensor
from fastgda.io.bundles import is_bundle, load_bundle, unpack_networkx
from fastgda.io.edge_table import Edges, read_edges
from fastgda.io.edges import both_directions
from fastgda.io.ids import first_respelt, positions
from fastgda.io.labels import encode_labels
from fastgda.io.mapped import is_array_file, map_array
from fastgda.io.names import listed
from fastgda.io.node_table import Nodes, read_nodes
from fastgda.io.options import Options
from fastgda.io.reading import Reading, Tally, UnknownNodes
from fastgda.io.schema import Schema
from fastgda.io.table import Table, is_frame

_log = logging.getLogger("fastgda")
_CARRIED_OVER = ("directed", "unknown_nodes", "decimal", "encoding")


def read_graph(
    nodes: Any,
    edges: Any = None,
    *,
    like: nn.Module | Data | None = None,
    id_column: str | bool | None = None,
    label_column: str | None = None,
    labelled: bool | None = None,
    feature_names: Sequence[str] | None = None,
    ignore_columns: Sequence[str] = (),
    category_columns: Sequence[str] = (),
    class_names: Sequence[str] | None = None,
    edge_columns: Sequence[str] | None = None,
    weight_column: str | bool | None = None,
    directed: bool | None = None,
    unknown_nodes: UnknownNodes | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
) -> Data:
    """Read a graph into a `Data`, with `node_ids`, `feature_names` and, if labelled, `class_names`.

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
        directed: By default, tables and text files of edges are undirected, while arrays and
            NetworkX graphs keep the direction they have.
        unknown_nodes: For edges that name an id that is not in `nodes`: "refuse" (the default),
            "drop" the edges, or "add" the nodes, with a gap in every column.
        decimal: "." or ",". By default, the mark that the numbers prove; 1,250 proves nothing.
        date_format: Such as "%d/%m/%Y", for dates that could be read in two ways.
        encoding: Of text files, such as "cp1252" or "utf-16". By default UTF-8.

    Raises:
        ValueError: In one line, with the file, the place and the cause.
    """
    given = Options(
        id_column, label_column, labelled, feature_names, ignore_columns, (), class_names,
        edge_columns, weight_column, directed, unknown_nodes, decimal, date_format, encoding,
    )  # fmt: skip
    options = _completed(given, like, category_columns)
    if _is_path(nodes) and is_bundle(path := Path(nodes).expanduser()):
        if edges is not None:
            raise ValueError(f"{nodes} holds a whole graph; give no separate edges")
        try:
            return _read_bundle(path, options)
        except ValueError as error:
            raise ValueError(f"{nodes}: {error}") from None
    if hasattr(nodes, "adjacency") and hasattr(nodes, "is_multigraph"):
        if edges is not None:
            raise ValueError("a NetworkX graph has its own edges; give no separate ones")
        weight = options.before.weight_column if weight_column is None else weight_column
        nodes, edges = unpack_networkx(nodes, weight)
        options = replace(options, weight_column=weight)
    if edges is None and options.before.edge_columns:
        raise ValueError("the model was trained with edges, and none are given")

    rows = links = None
    if _is_table(nodes):
        with Table(nodes, "node", options.encoding) as table:
            rows = read_nodes(table, options)
        graph = Data(node_ids=rows.ids)
    else:
        is_mapped = is_array_file(nodes)
        graph = array_nodes(
            map_array(nodes) if is_mapped else nodes, options.feature_names, is_mapped
        )
    if _is_table(edges):
        with Table(edges, "edge", options.encoding) as table:
            links = read_edges(table, graph.node_ids, options)
        _link(graph, links.edge_index, links.weights, directed=links.directed)
    elif is_array_file(edges):
        pairs = _mapped_edges(map_array(edges), len(graph.node_ids), options.directed)
        _link(graph, *pairs, directed=options.directed is not False)
    elif edges is not None:
        pairs = array_edges(edges, len(graph.node_ids))
        _link(graph, *pairs, directed=options.directed is not False)

    graph.reading, graph.tally = _reading(options, rows, links), _tally(given, like, rows, links)
    if links and len(links.node_ids) > len(graph.node_ids):
        if rows is None or any(
            c.fill is None and c.kind != "category" for c in graph.reading.columns
        ):
            raise ValueError(
                "to add nodes, the model must be trained on a node table; set unknown_nodes to drop"
            )
        graph.node_ids = links.node_ids
    if rows is not None:
        _fill_nodes(graph, rows)
    return graph


def read_labels(
    labels: Any,
    node_ids: Any,
    class_names: Sequence[str],
    *,
    like: nn.Module | Data | None = None,
    id_column: str | bool | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
) -> Tensor:
    """The class number of each of `node_ids`, or -1 where `labels` has none for it.

    `labels` is a table of ids and labels in any order, or a file that holds a whole graph. Other
    columns, and rows of other ids, are ignored. `like` gives the default names of the two columns.
    """
    before = Reading.of(like) or Reading()
    options = Options(
        id_column, label_column, labelled=True, class_names=class_names, before=before
    )
    if _is_path(labels) and is_bundle(Path(labels).expanduser()):
        graph = read_graph(
            labels, like=like, label_column=label_column, labelled=True, class_names=class_names
        )
        name, known, y = str(labels), graph.node_ids, graph.y
    else:
        with Table(labels, "label", encoding) as table:
            name, (known, y) = table.name, _read_label_table(table, options)
    ids = node_ids if isinstance(node_ids, pa.ChunkedArray) else pa.chunked_array([node_ids])
    rows = torch.from_numpy(positions(known, ids)[0])
    unused = known.filter(np.bincount(rows + 1, minlength=len(known) + 1)[1:] == 0)
    if respelt := first_respelt(unused, ids):
        raise ValueError(f"{name}: {respelt[1]}")
    if (y < 0).all():
        raise ValueError(f"{name}: there are no labels")
    y = torch.where(rows < 0, -1, y[rows])
    if (y < 0).all():
        raise ValueError(
            f"{name}: no node has a label; its ids look like {known[0].as_py()!r} "
            f"and the graph's like {ids[0].as_py()!r}"
        )
    if len(unused):
        _log.warning(f"{name}: {len(unused):,} of its {len(known):,} ids are not in the graph.")
    return y


def _read_label_table(table: Table, options: Options) -> tuple[pa.Array, Tensor]:
    table.expect(
        [name for name in (options.id_column, options.label_column) if isinstance(name, str)]
    )
    label = node_table.label_column(table, options)
    key = node_table.id_column(table, options, [label])
    cells = table.read([label] if key is None else [key, label])
    ids = node_table.node_ids(table, key, cells[0], options)
    place = partial(table.place, column=label)
    y, _ = encode_labels(cells[-1].combine_chunks(), options.class_names, place)
    rows = node_table.refuse_repeats(table, key, ids, y.numpy())
    return ids.take(rows), y[rows]


def _completed(given: Options, like: nn.Module | Data | None, categories: Sequence[str]) -> Options:
    if like is not None and not isinstance(like, nn.Module | Data):
        raise TypeError(f"like must be a model or a graph, not a {type(like).__name__}")
    schema = Schema.of(like)
    before = schema.reading or Reading()
    names = {name: getattr(schema, name) for name in ("feature_names", "class_names")}
    for name, own in names.items():
        columns = [column.name for column in before.columns]
        if own and getattr(given, name) and list(getattr(given, name)) not in (own, columns):
            raise ValueError(f"the model has its own {name}, {listed(own)}; give no others")
    earlier = {name: getattr(before, name) for name in _CARRIED_OVER} | names
    defaults = {name: value for name, value in earlier.items() if getattr(given, name) is None}
    return replace(
        given, before=before, has_like=like is not None, category_columns=categories, **defaults
    )


def _reading(options: Options, rows: Nodes | None, links: Edges | None) -> Reading:
    reading = replace(options.before, **{name: getattr(options, name) for name in _CARRIED_OVER})
    if rows is None:
        reading = replace(reading, columns=(), marks_added=False)
    else:
        reading = replace(
            reading,
            id_column=rows.id_column,
            label_column=rows.label_column or reading.label_column,
            columns=tuple(part.column for part in rows.features),
            had_commas=rows.decimal == ",",
            left_out=reading.left_out or rows.left_out,
        )
    if links is None:
        return replace(reading, weight_column=options.weight_column)
    is_adding = rows is not None and len(links.node_ids) > len(rows.ids)
    return replace(
        reading,
        edge_columns=links.edge_columns,
        weight_column=links.weight_column,
        weight_fill=links.weight_fill,
        directed=links.directed,
        marks_added=reading.marks_added if options.has_like else is_adding,
    )


def _tally(given: Options, like: object, rows: Nodes | None, links: Edges | None) -> Tally:
    parts = rows.features if rows else []
    unusual = [part for part in parts if part.unusual and like is not None]
    return Tally(
        is_fitted_here=like is None,
        stated=tuple(n for n in ("directed", "weight_column") if getattr(given, n) is not None),
        node_rows=len(rows.ids) if rows else 0,
        edge_rows=links.rows if links else None,
        edges_dropped=links.rows - links.edge_index.shape[1] if links else 0,
        nodes_added=len(links.node_ids) - len(rows.ids) if links and rows else 0,
        weight_gaps=links.weight_gaps if links else 0,
        gaps={p.column.name: int(p.is_gap.sum()) for p in parts if p.is_gap is not None},
        new_values={p.column.name: p.unusual for p in unusual if p.column.kind == "category"},
        out_of_range={p.column.name: p.unusual for p in unusual if p.column.kind == "date"},
        far_numbers={p.column.name: p.unusual for p in unusual if p.column.kind == "number"},
    )


def _fill_nodes(graph: Data, rows: Nodes) -> None:
    added, names = graph.tally.nodes_added, graph.reading.feature_names
    if len(set(names)) < len(names):
        twice = next(name for name, count in Counter(names).items() if count > 1)
        raise ValueError(f"two columns give a feature called {twice!r}; rename one")
    graph.x = torch.from_numpy(features.matrix(rows.features, added, graph.reading.marks_added))
    graph.feature_names = names
    if rows.labels is not None:
        y, graph.class_names = rows.labels
        graph.y = torch.cat([y, y.new_full([added], -1)])


def _read_bundle(path: Path, options: Options) -> Data:
    feature_names, class_names = options.feature_names, options.class_names
    directed, labelled, before = options.directed, options.labelled, options.before
    keys = Reading(
        label_column=options.label_column or before.label_column,
        edge_columns=tuple(options.edge_columns or before.edge_columns or ()) or None,
        weight_column=before.weight_column
        if options.weight_column is None
        else options.weight_column,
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
    graph.tally = Tally(is_fitted_here=False, stated=("directed", "weight_column"))
    if parts["y"] is not None and labelled is not False:
        labels, own = parts["y"], parts["class_names"].tolist() if "class_names" in parts else None
        if own and class_names is not None and list(class_names) != own:
            labels = np.array([*own, ""])[labels.astype(np.int64).clip(min=-1)]
        graph.y, graph.class_names = array_labels(labels, graph.num_nodes, class_names or own)
    if parts["edges"] is not None:
        edge_index, weights = (
            _mapped_edges(parts["edges"], graph.num_nodes, directed)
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
    edges: np.ndarray, num_nodes: int, directed: bool | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """An `edge_index` that is used as it is stays on disk unread; `adapt` checks its range."""
    if directed is not False and edges.shape[:-1] == (2,) and edges.dtype == np.int64:
        return edges, None
    return array_edges(edges, num_nodes)


def _link(graph: Data, edge_index: np.ndarray, weights: np.ndarray | None, directed: bool) -> None:
    if not directed:
        edge_index, weights = both_directions(edge_index, weights)
    graph.edge_index = as_tensor(edge_index).contiguous()
    if weights is not None:
        graph.edge_weight = as_tensor(weights).contiguous()


def _is_table(source: Any) -> bool:
    return is_frame(source) or (_is_path(source) and not is_array_file(source))


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)
