"""A table of edges: its ends, their join to the nodes, and its weights and direction."""

import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from fastgda.io import features
from fastgda.io.cells import GAPS, Cells
from fastgda.io.features import Encoded
from fastgda.io.ids import comparable, first_respelt, positions
from fastgda.io.names import Names, listed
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
    data: dict[str, np.ndarray]  # edge_attr and edge_type, if there are any
    node_ids: dict[str, pa.Array]  # with any that were added, last
    how: dict[str, Any]  # entries of a `Reading`
    features: list[Encoded]
    rows: int
    weight_gaps: int


def read_edges(
    table: Table,
    node_ids: Mapping[str, pa.Array],
    options: Options,
    open_kinds: Collection[str] = (),
) -> Edges:
    """`node_ids` are by type: one for both ends, or the sources' and then the targets'.

    The nodes of `open_kinds` have no table, so they are whichever the edges name.
    """
    table.expect(options.edge_columns or ())
    if not any(table.usual_column(pair) is not None for pair in END_NAMES):
        table.expect(options.before.edge_columns or ())
    directed = options.directed if options.directed is not None else _stated_direction(table)
    weight, (described, type_column) = _weight_column(table, options), _data_columns(table, options)
    others = [each for each in (weight, type_column, *described) if each is not None]
    ends = _end_columns(table, node_ids, options, directed, others)
    if len(set(ends)) != 2:
        raise ValueError(f"edge_columns must name two columns, not {options.edge_columns!r}")

    columns = table.read(ends, others)
    cells, arrays = columns[:2], dict(zip(others, columns[2:], strict=True))
    node_ids, parts = dict(node_ids), []
    sides = [slice(0, 2)] if len(node_ids) == 1 else [slice(0, 1), slice(1, 2)]
    for side, (kind, ids) in zip(sides, [*node_ids.items()], strict=True):
        parts.append(index := positions(ids, *cells[side]))
        if index.size and torch.from_numpy(index).min() < 0:
            policy = "open" if kind in open_kinds else options.unknown_nodes
            node_ids[kind] = _meet_unknown(table, ends[side], cells[side], index, ids, policy)
    index = parts[0] if len(parts) == 1 else np.concatenate(parts)

    how: dict[str, Any] = {"directed": directed}
    how["edge_columns"] = tuple(table.columns[end] for end in ends)
    how["weight_column"] = False if weight is None else table.columns[weight]
    data, encoded, gaps = dict[str, np.ndarray](), [], 0
    if weight is not None:
        data["weights"], how["weight_fill"], gaps = _weights(table, weight, arrays[weight], options)
    if described:
        names = [table.columns[column] for column in described]
        known = options.known_columns(options.before.edge_features, names)
        chosen = {column: arrays[column] for column in described}
        encoded = features.encode(table, chosen, names, known, options, are_asked=True)[0]
        data["edge_attr"] = features.matrix(encoded, 0, False)
        how["edge_features"] = tuple(part.column for part in encoded)
    if type_column is not None:
        how["edge_type_column"] = table.columns[type_column]
        data["edge_type"], how["edge_types"] = _types(
            table, type_column, arrays[type_column], options
        )
    if index.size and torch.from_numpy(index).min() < 0:
        kept = (index[0] >= 0) & (index[1] >= 0)
        index, data = index.compress(kept, 1), {name: each[kept] for name, each in data.items()}
    weights = data.pop("weights", None)
    return Edges(index, weights, data, node_ids, how, encoded, len(cells[0]), gaps)


def _data_columns(table: Table, options: Options) -> tuple[list[int], int | None]:
    """Those of the edges' features, and that of their type."""
    before = options.before
    names = [column.name for column in before.edge_features] or options.edge_feature_columns or ()
    kind = options.edge_type_column or before.edge_type_column
    return [*map(table.column, names)], None if kind is None else table.column(kind)


def _types(
    table: Table, column: int, array: pa.ChunkedArray, options: Options
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each edge's number, and the names in that order. Whole numbers stand for themselves."""
    values, rows = Cells(array, partial(table.place, column=column)).categories()
    found, names = values.to_pylist(), options.edge_types or options.before.edge_types
    if not names and all(map(str.isdecimal, found)):
        numbers, names = [*map(int, found)], ()
    else:
        if not names and options.has_like:
            raise ValueError(
                f"{table.name}: set edge_types to the model's, in its order; "
                f"found {listed(sorted(found))}"
            )
        known = Names(names := tuple(map(str, names or sorted(found))))
        numbers = [next(iter(known.find(value)), -1) for value in found]
    types = np.array([*numbers, -1], np.int64)[rows]
    if len(types) and types.min() < 0:
        row = int(types.argmin())
        raise ValueError(
            f"{table.place(row, column)}: {array[row].as_py()!r} is not an edge type of "
            f"{listed(names)}"
        )
    return types, tuple(names)


def _meet_unknown(
    table: Table,
    ends: list[int],
    cells: list[pa.ChunkedArray],
    index: np.ndarray,
    node_ids: pa.Array,
    unknown_nodes: str | None,
) -> pa.Array:
    """Refuse the ids that are no nodes, or add them to `index` and the ids, or let them be."""
    rows, sides = np.divmod(np.flatnonzero((index < 0).T), len(index))  # in the order of the file
    known, *unknown = comparable(node_ids, *(c.filter(index[i] < 0) for i, c in enumerate(cells)))
    order = np.argsort(sides, kind="stable").argsort()
    chunks = [part for each in unknown for part in each.chunks]
    values = pa.chunked_array(chunks, known.type).take(order)
    text = values.cast(pa.string()).fill_null("")
    is_blank = pc.is_in(text, GAPS).to_numpy()

    def refusal(place: int, problem: str) -> ValueError:
        return ValueError(f"{table.place(rows[place], ends[sides[place]])}: {problem}")

    if respelt := first_respelt(text, node_ids):
        raise refusal(*respelt)
    first = "the cell is empty" if is_blank[0] else f"no node has the id {values[0].as_py()!r}"
    if unknown_nodes in (None, "refuse"):
        raise refusal(0, f"{first}; set unknown_nodes to drop such edges, or to add their nodes")
    is_kept = (index >= 0).all(0) if unknown_nodes == "drop" else index >= 0
    if unknown_nodes != "open" and not is_kept.any():
        example = node_ids[0].as_py()
        raise refusal(0, f"{first}, and no edge joins nodes, whose ids look like {example!r}")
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
    if isinstance(name := options.weights, str) and name:
        return table.column(name)
    return None if name is False else table.usual_column(WEIGHT_NAMES)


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


def _end_columns(
    table: Table,
    node_ids: Mapping[str, pa.Array],
    options: Options,
    directed: bool,
    taken: list[int],
) -> list[int]:
    """`taken` are the columns that hold something else."""
    before = options.before.edge_columns or ()
    if options.edge_columns is not None or (len(before) == 2 and any(map(table.has, before))):
        return [table.column(name) for name in options.edge_columns or before]
    for pair in (*END_NAMES, *[tuple(node_ids)] * (len(node_ids) == 2)):
        source, target = (table.usual_column([name, f"{name}_id"]) for name in pair)
        if source is not None and target is not None:
            return [source, target]
    if {"_start", "_end"} <= {*table.columns}:  # Neo4j's APOC
        return [table.column("_start"), table.column("_end")]

    others = [column for column, name in enumerate(table.columns) if name and column not in taken]
    ids = node_ids.values()
    if table.text and not taken and any(_is_an_edge(table.text.columns[:2], each) for each in ids):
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
    if len(others) == 2 and not directed and len(node_ids) == 1:  # their order does not matter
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
