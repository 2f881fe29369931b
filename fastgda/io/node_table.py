"""A table of nodes: which column plays which part, and the ids, labels and features."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from fastgda.io import features
from fastgda.io.cells import Cells
from fastgda.io.features import Encoded
from fastgda.io.labels import encode_labels
from fastgda.io.names import listed, loose
from fastgda.io.options import Options
from fastgda.io.table import Table

ID_NAMES = ["id", "node_id", "node"]
ID_ENDING = re.compile(r"([\s_-](?i:id)|[a-z]I[dD])$")  # account_id or txId, but not paid
LABEL_NAMES = ["label", "labels", "class", "y", "target"]
_TOTALS = ("total", "totals", "grandtotal", "sum")


class Nodes(NamedTuple):
    ids: pa.Array
    id_column: str | bool
    label_column: str | None
    labels: tuple[Tensor, list[str]] | None
    features: list[Encoded]
    left_out: dict[str, str]
    decimal: str


def read_nodes(table: Table, options: Options) -> Nodes:
    """With known features, labels are read only where they are asked for."""
    names = options.wanted_columns
    named = [options.id_column, options.label_column, options.before.id_column, *(names or ())]
    table.expect([name for name in named if isinstance(name, str)])
    chosen = [_feature_column(table, name) for name in names or ()]
    ignored = {*map(table.column, options.ignore_columns)} if names is None else set()
    key = id_column(table, options, chosen)
    label = None
    if options.labelled is False and options.label_column is not None:
        label = table.usual_column([options.label_column])
    if options.labelled or (options.label_column is not None and options.labelled is None):
        label = label_column(table, options, ignored)
    if names is None:
        label = _usual_label_column(table, ignored) if label is None else label
        if key is None and label is None:
            _require_header(table)
        apart = {key, label, *ignored}
        chosen = [
            table.column(name)  # refuses a repeated name
            for column, name in enumerate(table.columns)
            if name and column not in apart
        ]
    label = None if options.labelled is False else label
    keys = [column for column in (key, label) if column is not None]
    if leaked := set(keys) & set(chosen):
        name = table.columns[leaked.pop()]
        raise ValueError(f"{table.name}: {name!r} holds the ids or labels; it cannot be a feature")
    if not chosen and (names is None or not keys):
        raise ValueError(f"{table.name}: there are no feature columns")

    arrays = table.read(keys, chosen)
    ids = node_ids(table, key, arrays[0], options)
    refuse_repeats(table, key, ids)
    wanted = names or [table.columns[column] for column in chosen]
    known = options.known_columns(options.before.columns, wanted)
    columns = dict(zip(chosen, arrays[len(keys) :], strict=True))
    encoded, left_out, decimal = features.encode(
        table, columns, wanted, known, options, are_asked=bool(names)
    )
    _refuse_totals(table, ids, encoded)
    labels = None
    if label is not None:
        place = partial(table.place, column=label)
        labels = encode_labels(arrays[len(keys) - 1].combine_chunks(), options.class_names, place)
    id_name = False if key is None else table.columns[key]
    label_name = None if label is None else table.columns[label]
    return Nodes(ids, id_name, label_name, labels, encoded, left_out, decimal)


def id_column(table: Table, options: Options, others: Sequence[int] = ()) -> int | None:
    """None means that the rows are numbered. `others` are known to hold something else."""
    given, before = options.id_column, options.before.id_column
    if isinstance(given, str):
        return table.column(given)
    if given is False or before is False:
        return None
    if isinstance(before, str) and before and table.has(before):
        return table.column(before)
    if len(table.stated_ids) == 1:
        return table.stated_ids[0]
    if (column := table.usual_column(ID_NAMES)) is not None:
        return column
    rest = sorted(set(range(len(table.columns))) - set(others))
    for candidates in (
        [column for column in rest if ID_ENDING.search(table.columns[column])],
        [column for column in rest if not table.columns[column]],  # a pandas index
    ):
        if len(candidates) == 1:
            return candidates[0]
    _require_header(table)
    raise _cannot_tell_ids(table)


def label_column(table: Table, options: Options, ignored: Sequence[int] | set[int] = ()) -> int:
    """The column that must hold the labels."""
    if options.label_column is not None:
        return table.column(options.label_column)
    if (before := options.before.label_column) and table.has(before):
        return table.column(before)
    if (column := _usual_label_column(table, ignored)) is None:
        raise ValueError(f"{table.name}: set label_column to one of {listed(table.columns)}")
    return column


def node_ids(
    table: Table, column: int | None, cells: pa.ChunkedArray, options: Options
) -> pa.Array:
    if not len(cells):
        raise ValueError(f"{table.name}: there are no rows below the header")
    if column is None:
        return pa.array(np.arange(len(cells)))
    ids = cells.combine_chunks()
    if not pa.types.is_integer(ids.type):
        if pa.types.is_floating(ids.type) and not ids.null_count:
            raise ValueError(f"{table.place(0, column)}: ids are strings or integers, not floats")
        ids = ids.cast(pa.string())
    if (row := ids.cast(pa.string()).fill_null("").index("").as_py()) >= 0:
        raise ValueError(f"{table.place(row, column)}: the id is empty")
    if table.text and (row := ids.index(table.columns[column]).as_py()) >= 0:
        raise ValueError(f"{table.place(row, column)}: the header comes again")
    is_asked = "" in (options.id_column, options.before.id_column)
    if not table.columns[column] and not is_asked and _may_count_rows(table, ids):
        raise _cannot_tell_ids(table, ", or to '' if the numbers of the unnamed column are the ids")
    return ids


def refuse_repeats(
    table: Table, column: int | None, ids: pa.Array, values: np.ndarray | None = None
) -> np.ndarray:
    """The row that counts for each id. With `values`, an id may come again with the same one."""
    numbers = ids.dictionary_encode().indices.to_numpy()  # in order of first appearance
    rows = np.arange(len(ids))
    if column is None or numbers[-1] == len(ids) - 1:
        return rows
    firsts = np.unique(numbers, return_index=True)[1]
    if values is None:
        values = rows
    else:  # a row without a label says nothing
        firsts[numbers[values >= 0][::-1]] = rows[values >= 0][::-1]
    if (differs := (values != values[firsts[numbers]]) & (values >= 0)).any():
        row = int(differs.argmax())
        raise ValueError(
            f"{table.place(row, column)}: the id {ids[row].as_py()!r} is already in data row "
            f"{firsts[numbers[row]] + 1}{'' if values is rows else ', with another label'}"
        )
    return firsts


def _feature_column(table: Table, name: str) -> int:
    source = re.sub(r"=.*|\[\d+\]$| is empty$| time \(...\)$", "", name)
    if not table.has(name) and table.has(source):
        raise ValueError(
            f"{table.name}: {name!r} is encoded from {source!r}; read the table with like=model"
        )
    return table.column(name)


def _usual_label_column(table: Table, ignored: Sequence[int] | set[int]) -> int | None:
    """Neo4j's `_labels` are kinds of node."""
    names = (name for column, name in enumerate(table.columns) if column not in ignored)
    candidates = [n for n in names if loose(n) in LABEL_NAMES and n not in features.NEO4J_LABELS]
    if len(candidates) > 1:
        raise ValueError(f"{table.name}: set label_column to one of {listed(candidates)}")
    return table.column(candidates[0]) if candidates else None


def _require_header(table: Table) -> None:
    """For a first row in which no name was recognised."""
    if table.text and table.has_header:
        first, *below = table.text.top
        for column, cell in enumerate(first):
            is_data = Cells(pa.chunked_array([[cell]]), str).kind not in ("category", "empty")
            if is_data or (cell and any(row[column : column + 1] == [cell] for row in below)):
                raise ValueError(
                    f"{table.name}: the first row holds {cell!r}, so there may be no header; add "
                    "one, or set feature_names to its names or, if none, to column0, column1, ..."
                )


def _may_count_rows(table: Table, ids: pa.Array) -> bool:
    if not table.text:
        return pa.types.is_integer(ids.type)
    return pc.all(pc.match_substring_regex(ids, r"^(0|[1-9]\d*)$")).as_py()


def _cannot_tell_ids(table: Table, more: str = "") -> ValueError:
    return ValueError(
        f"{table.name}: cannot tell which of {listed(table.columns)} holds the ids; "
        f"set id_column to its name, or to False to number the rows{more}"
    )


def _refuse_totals(table: Table, ids: pa.Array, parts: list[Encoded]) -> None:
    if loose(str(ids[-1])) in _TOTALS:
        for column, values, is_gap, _ in parts:
            if column.kind == "number":
                total = values[:-1, 0].sum(dtype=np.float64, where=is_gap is None or ~is_gap[:-1])
                if total and np.isclose(total, values[-1, 0], rtol=1e-3):
                    raise ValueError(
                        f"{table.name}, data row {len(ids)}: remove this row of totals"
                    )
