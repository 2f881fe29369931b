"""Putting what the tables gave into a graph, with its `reading` and its `tally`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from fastgda.io import features
from fastgda.io.arrays import as_tensor
from fastgda.io.edge_table import Edges
from fastgda.io.edges import both_directions
from fastgda.io.features import Encoded
from fastgda.io.node_table import Nodes
from fastgda.io.options import CARRIED_OVER, Options
from fastgda.io.reading import Reading, Tally

CANNOT_ADD = "to add nodes, the model must be trained on a node table; set unknown_nodes to drop"


def fill_nodes(store: Any, rows: Nodes, node_ids: pa.Array, options: Options) -> Reading:
    """`node_ids` has those of the rows, and then any that were added."""
    added = len(node_ids) - len(rows.ids)
    marks_added = options.before.marks_added if options.has_like else bool(added and rows.features)
    reading = replace(
        reading_of(options),
        id_column=rows.id_column,
        label_column=rows.label_column or options.before.label_column,
        columns=tuple(part.column for part in rows.features),
        had_commas=rows.decimal == ",",
        left_out=options.before.left_out or rows.left_out,
        marks_added=marks_added,
    )
    if added and any(each.fill is None and each.kind != "category" for each in reading.columns):
        raise ValueError(CANNOT_ADD)
    names = reading.feature_names
    if len(set(names)) < len(names):
        twice = next(name for name, count in Counter(names).items() if count > 1)
        raise ValueError(f"two columns give a feature called {twice!r}; rename one")
    store.node_ids = node_ids
    if rows.features:
        store.x = torch.from_numpy(features.matrix(rows.features, added, reading.marks_added))
        store.feature_names = names
    else:
        store.num_nodes = len(node_ids)
    if rows.labels is not None:
        y, store.class_names = rows.labels
        store.y = torch.cat([y, y.new_full([added], -1)])
    return reading


def fill_edges(store: Any, links: Edges, reading: Reading, *, mirrored: bool) -> Reading:
    """Edges with features or types are never merged, so each row is also listed in reverse."""
    if not links.data:
        link(store, links.edge_index, links.weights, directed=not mirrored)
    else:
        fields = links.data | ({} if links.weights is None else {"edge_weight": links.weights})
        edge_index = links.edge_index
        if mirrored:
            is_link = edge_index[0] != edge_index[1]
            edge_index = np.concatenate([edge_index, edge_index[::-1, is_link]], 1)
            fields = {name: np.concatenate([each, each[is_link]]) for name, each in fields.items()}
        for name, values in (fields | {"edge_index": edge_index}).items():
            store[name] = as_tensor(values).contiguous()
    return replace(reading, **links.how)


def link(graph: Any, edge_index: np.ndarray, weights: np.ndarray | None, directed: bool) -> None:
    if not directed:
        edge_index, weights = both_directions(edge_index, weights)
    graph.edge_index = as_tensor(edge_index).contiguous()
    if weights is not None:
        graph.edge_weight = as_tensor(weights).contiguous()


def reading_of(options: Options) -> Reading:
    """Before any table is read."""
    carried = {name: getattr(options, name) for name in CARRIED_OVER}
    carried["weight_column"] = options.weight_column
    return replace(options.before, columns=(), marks_added=False, tables={}, **carried)


def tally_of(
    options: Options,
    rows: Nodes | None,
    links: Sequence[Edges],
    added: int,
    others: Sequence[Encoded] = (),
) -> Tally:
    """`others` are the features of further node tables."""
    of_edges = [part for each in links for part in each.features]
    parts = [*(rows.features if rows else ()), *others, *of_edges]
    unusual = [part for part in parts if part.unusual and options.has_like]
    return Tally(
        is_fitted_here=not options.has_like,
        stated=options.stated,
        files=options.files,
        node_rows=len(rows.ids) if rows else 0,
        edge_rows=sum(each.rows for each in links) if links else None,
        edges_dropped=sum(each.rows - each.edge_index.shape[1] for each in links),
        nodes_added=added,
        weight_gaps=sum(each.weight_gaps for each in links),
        gaps={p.column.name: int(p.is_gap.sum()) for p in parts if p.is_gap is not None},
        new_values={p.column.name: p.unusual for p in unusual if p.column.kind == "category"},
        out_of_range={p.column.name: p.unusual for p in unusual if p.column.kind == "date"},
        far_numbers={p.column.name: p.unusual for p in unusual if p.column.kind == "number"},
    )
