"""A table of edges: its ends, their join to the nodes, and its weights and direction."""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from fastgda.io import features
from fastgda.io.cells import GAPS, Cells
from fastgda.io.ids import comparable, first_respelt, positions
from fastgda.io.names import listed
from fastgda.io.options import Options
from fastgda.io.reading import Column
from fastgda.io.table import Table

END_NAMES = [
    ("source", "target"),
    ("src", "dst"),
    ("from", "to"),
    ("source", "destination"),
    ("start_id", "end_id"),  # Neo4j's
]
WEIGHT_NAMES = ["weight", "edge_weight"]


class Edges(NamedTuple):
    edge_index: np.ndarray  # (2, m) node numbers, in the order of the rows
    weights: np.ndarray | None
    node_ids: pa.Array  # with any that were added, last
    directed: bool
    edge_columns: tuple[str, ...]
    weight_column: str | bool
    weight_fill: float | None
    rows: int
    weight_gaps: int


def read_edges(table: Table, node_ids: pa.Array, options: Options) -> Edges:
    directed = options.directed if options.directed is not None else _stated_direction(table)
    ends = _end_columns(table, node_ids, options, directed)
    weight = _weight_column(table, options)
    if len(set(ends)) != 2:
        raise ValueError(f"edge_columns must name two columns, not {options.edge_columns!r}")

    columns = table.read(ends, [] if weight is None else [weight])
    cells, last = columns[:2], columns[-1]
    index = positions(node_ids, *cells)
    weights, fill, gaps = None, None, 0
    if weight is not None:
        weights, fill, gaps = _weights(table, weight, last, options)
    if index.size and torch.from_numpy(index).min() < 0:
        node_ids = _meet_unknown(table, ends, cells, index, node_ids, options.unknown_nodes)
        if not (kept := (index[0] >= 0) & (index[1] >= 0)).all():
            index, weights = index.compress(kept, 1), None if weights is None else weights[kept]
    names = tuple(table.columns[end] for end in ends)
    weight_name = False if weight is None else table.columns[weight]
    return Edges(index, weights, node_ids, directed, names, weight_name, fill, len(last), gaps)


def _meet_unknown(
    table: Table,
    ends: list[int],
    cells: list[pa.ChunkedArray],
    index: np.ndarray,
    node_ids: pa.Array,
    unknown_nodes: str | None,
) -> pa.Array:
    """Refuse the ids that are no nodes, or add them to `index` and the ids, or let them be."""
    rows, sides = np.divmod(np.flatnonzero((index < 0).T), 2)  # in the order of the file
    known, *unknown = comparable(node_ids, *(c.filter(index[i] < 0) for i, c in enumerate(cells)))
    order = np.argsort(sides, kind="stable").argsort()
    values = pa.chunked_array([*unknown[0].chunks, *unknown[1].chunks], known.type).take(order)
    text = values.cast(pa.string()).fill_null("")
    is_blank = pc.is_in(text, GAPS).to_numpy()

    def refusal(place: int, problem: str) -> ValueError:
        return ValueError(f"{table.place(rows[place], ends[sides[place]])}: {problem}")

    if respelt := first_respelt(text, node_ids):
        raise refusal(*respelt)
    first = "the cell is empty" if is_blank[0] else f"no node has the id {values[0].as_py()!r}"
    if unknown_nodes in (None, "refuse"):
        raise refusal(0, f"{first}; set unknown_nodes to drop such edges, or to add their nodes")
    is_known = index >= 0
    if not (is_known.all(0) if unknown_nodes == "drop" else is_known).any():
        raise refusal(
            0, f"{first}, and no edge joins nodes, whose ids look like {node_ids[0].as_py()!r}"
        )
    if unknown_nodes == "drop":
        return node_ids
    if (place := pc.index(text, table.columns[ends[0]]).as_py()) >= 0:
        raise refusal(place, "the header comes again")
    added = values.filter(~is_blank).combine_chunks().dictionary_encode()
    index[sides[~is_blank], rows[~is_blank]] = len(node_ids) + added.indices.to_numpy()
    return pa.concat_arrays([known, added.dictionary])


def _weights(
    table: Table, column: int, array: pa.ChunkedArray, options: Options
) -> tuple[np.ndarray, float | None, int]:
    """With what fills a gap, and how many there were."""
    name, cells = table.columns[column], Cells(array, partial(table.place, column=column))
    if not len(cells):
        return np.empty(0, np.float32), options.before.weight_fill, 0
    decimal = features.mark_of([cells], table.separator, options)
    if cells.kind not in ("number", "boolean"):
        found = "is wholly empty" if cells.kind == "empty" else f"holds {cells.example()}"
        raise ValueError(f"{table.name}: the column {name!r} must hold weights, but {found}")
    if options.has_like:
        known = Column(name, fill=options.before.weight_fill)
        encoded = features.apply(known, cells, decimal, None, table.name)
    else:
        encoded = features.fit_numbers(name, cells, decimal)
    gaps = 0 if encoded.is_gap is None else int(encoded.is_gap.sum())
    return np.require(encoded.values[:, 0], requirements="W"), encoded.column.fill, gaps


def _weight_column(table: Table, options: Options) -> int | None:
    name = options.before.weight_column if options.weight_column is None else options.weight_column
    if name is False:
        return None
    return (
        table.column(name) if isinstance(name, str) and name else table.usual_column(WEIGHT_NAMES)
    )


def _stated_direction(table: Table) -> bool:
    """Gephi's column `Type` says it of each edge."""
    if not table.has("type") or not table.has("source"):
        return False
    (cells,) = table.read([table.column("type")])
    if cells.type != pa.string():
        return False
    words = set(pc.utf8_lower(cells.unique().drop_null()).to_pylist())
    if words >= {"directed", "undirected"}:
        raise ValueError(
            f"{table.name}: its Type is Directed in some rows and Undirected in others; "
            "set directed, for all of them"
        )
    return words == {"directed"}


def _end_columns(table: Table, node_ids: pa.Array, options: Options, directed: bool) -> list[int]:
    if options.edge_columns is not None:
        table.expect(options.edge_columns)
        return [table.column(name) for name in options.edge_columns]
    before = options.before.edge_columns or ()
    if len(before) == 2 and any(map(table.has, before)):
        return [table.column(name) for name in before]
    for pair in END_NAMES:
        source, target = (table.usual_column([name, f"{name}_id"]) for name in pair)
        if source is not None and target is not None:
            return [source, target]
    if table.has("_start") and table.has("_end") and "_start" in table.columns:  # Neo4j's APOC
        return [table.column("_start"), table.column("_end")]
    table.expect(before)
    if not table.has_header:
        return [table.column(name) for name in before]

    weight_names = [
        name
        for name in (options.weight_column, options.before.weight_column)
        if isinstance(name, str)
    ]
    weight = table.usual_column([*weight_names, *WEIGHT_NAMES])
    others = [column for column, name in enumerate(table.columns) if name and column != weight]
    if table.text and weight is None and _is_an_edge(table.text.columns[:2], node_ids):
        is_pandas = table.text.separator != " " and not table.text.comment_lines
        if is_pandas and [table.columns[column] for column in others] == ["0", "1"]:
            raise ValueError(
                f"{table.name}: the first row, 0 and 1, is ambiguous; set edge_columns to 0,1 "
                "if it is a header, as pandas writes, or to column0,column1 if it is an edge"
            )
        if any(any(row[2:]) for row in table.text.top):
            raise ValueError(
                f"{table.name}: there is no header, and more than two columns; set edge_columns "
                "to column0,column1, and set weight_column to column2 if that holds weights"
            )
        table.drop_header()
        return [0, 1]
    if len(others) == 2 and not directed:  # their order does not matter
        return others
    raise ValueError(
        f"{table.name}: cannot tell which of {listed(table.columns)} are the ends of an edge; "
        "call them source and target, or set edge_columns"
    )


def _is_an_edge(first_row: list[str], node_ids: pa.Array) -> bool:
    """Whether a cell is a node's id, or differs from one only in its digits, as no name does."""
    form = partial(re.sub, r"[0-9a-fA-F]*\d[0-9a-fA-F]*", "0")
    forms = {form(str(each)) for each in node_ids[:1000].to_pylist()} | {"0", "0.0"}
    if any(form(cell) in forms for cell in first_row):
        return True
    return bool(positions(node_ids, pa.chunked_array([first_row])).max() >= 0)
