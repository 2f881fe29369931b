"""Columns of cells to a matrix of features: fitting each column's encoding, and applying it."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from fastgda.io.cells import DAY, Cells
from fastgda.io.numbers import decimal_mark
from fastgda.io.options import Options
from fastgda.io.reading import Column
from fastgda.io.table import Table

NEO4J_LABELS = (":LABEL", "_labels")
MOST_CATEGORIES = 100
_LEAST_ROWS, _LEAST_SHARE = 5, 0.001  # that a category needs for a feature of its own
_LEAST_COVER = 0.1  # of a column's cells; if its common values hold fewer, it is names or text
_FAR = 10  # times the source's range
_BLOCK = 1 << 19  # numbers written at a time, which stay in cache


class Encoded(NamedTuple):
    """`values` is (n, k), or for a category each row's feature, negative for none."""

    column: Column
    values: np.ndarray
    is_gap: np.ndarray | None
    unusual: int = 0  # rows of a new category, or of a date or number outside the range


def in_threads(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(function, *arguments))


def encode(
    table: Table,
    arrays: Mapping[int, pa.ChunkedArray],
    names: Sequence[str],
    known: Sequence[Column] | None,
    options: Options,
    *,
    are_asked: bool,
) -> tuple[list[Encoded], dict[str, str], str]:
    """The features of these columns, why any were left out, and the decimal mark.

    The encoding is `known`, or else fitted. Columns that `are_asked` for must all serve.
    """
    cells = in_threads(Cells, arrays.values(), [partial(table.place, column=c) for c in arrays])
    if known is None:
        stated = {table.column(name) for name in options.category_columns if table.has(name)}
        is_category = [column in stated for column in arrays]
    else:
        is_category = [column.kind == "category" for column in known]
    numbers = [each for each, is_so in zip(cells, is_category, strict=True) if not is_so]
    decimal = mark_of(numbers, table.separator, options)
    settings: dict[str, Any] = {"decimal": decimal, "date_format": options.date_format}
    if known is not None:
        return in_threads(partial(apply, table=table.name, **settings), known, cells), {}, decimal
    found = in_threads(partial(fit, **settings), names, cells, is_category)
    fitted = dict(zip(names, found, strict=True))
    for name in () if are_asked else fitted.keys() & NEO4J_LABELS:
        fitted[name] = "it holds Neo4j's labels, which may give the class away"
    left_out = {name: why for name, why in fitted.items() if isinstance(why, str)}
    if left_out and (are_asked or len(left_out) == len(names)):
        name, why = next(iter(left_out.items()))
        raise ValueError(f"{table.name}: the column {name!r} cannot be a feature, as {why}")
    return [each for each in fitted.values() if not isinstance(each, str)], left_out, decimal


def mark_of(columns: Sequence[Cells], separator: str | None, options: Options) -> str:
    """The decimal mark of a table's columns of numbers."""
    texts = [cells for cells in columns if cells.is_text and cells.kind == "number"]
    # Beside semicolons, 1.250 often means 1250.
    default = "," if options.before.had_commas else None if separator == ";" else "."
    if options.decimal or not texts or (default == "." and all(c.is_plain_text for c in texts)):
        return options.decimal or "."
    return decimal_mark([(cells.filled, cells.place) for cells in texts], default)


def fit(
    name: str, cells: Cells, is_category: bool, decimal: str, date_format: str | None
) -> Encoded | str:
    """The column's encoding and its features, or else why it cannot serve."""
    if cells.kind in ("empty", "other"):
        return "it is empty" if cells.kind == "empty" else f"its type is {cells.array.type}"
    if is_category or cells.kind == "category":
        return _fit_categories(name, cells, is_category)
    if cells.kind == "date":
        return _fit_dates(name, cells, date_format)
    if cells.kind != "list":
        return fit_numbers(name, cells, decimal)
    if (lists := cells.lists()) is None:
        return "its lists differ in length"
    return _filled(Column(name, "list", 0.0, length=lists.shape[1]), lists, marks_gaps=True)


def fit_numbers(name: str, cells: Cells, decimal: str) -> Encoded:
    values = cells.numbers(decimal) if cells.kind == "number" else cells.booleans()
    return _filled(_summed_up(name, cells.kind, values), values[:, None], marks_gaps=True)


def apply(
    column: Column, cells: Cells, decimal: str, date_format: str | None, table: str
) -> Encoded:
    """The features of a column that was fitted on another table."""
    about = f"{table}: the column {column.name!r}"
    if not len(cells):
        shape = (0,) if column.kind == "category" else (0, 1)
        return Encoded(column, np.empty(shape, np.int16), None)
    if cells.kind == "empty":
        raise ValueError(f"{about} is wholly empty; if it may be, train the model without it")
    kinds = {column.kind, cells.kind}
    is_truth = column.kind == "boolean" and cells.kind in ("boolean", "number", "category")
    was_binary = column.kind == "number" and 0 <= column.low <= column.high <= 1
    is_truth |= was_binary and cells.kind == "boolean"
    if column.kind == "category" and not kinds & {"list", "other"}:
        values, rows = cells.categories()
        encoded = _one_hot(column, values, rows)
        if len(kinds) == 1 or (encoded.values >= 0).any() or _are_like(column.values, cells):
            return encoded
    elif is_truth:
        return _filled(column, cells.booleans()[:, None], cells=cells)
    elif kinds == {"number"}:
        values, reach = cells.numbers(decimal), _FAR * (column.high - column.low)
        far = int(((values < column.low - reach) | (values > column.high + reach)).sum())
        return _filled(column, values[:, None], cells=cells)._replace(unusual=far if reach else 0)
    elif kinds == {"date"} or (column.date_format and cells.is_text):
        return _days(column, cells.dates(date_format or column.date_format)[0])
    elif kinds == {"list"}:
        if (lists := cells.lists()) is None or lists.shape[1] != column.length:
            raise ValueError(f"{about} must hold lists of {column.length:,} numbers")
        return _filled(column, lists)
    found = "text" if cells.kind == "category" else f"{cells.kind}s"
    raise ValueError(
        f"{about} has changed type: the model reads each cell as a {column.kind}, "
        f"and it holds {found}, such as {cells.example()}"
    )


def matrix(parts: Sequence[Encoded], added: int, marks_added: bool) -> np.ndarray:
    """The features of the table's rows, and then of `added` rows that are gaps throughout."""
    widths = [len(part.column.feature_names) for part in parts]
    count, starts = len(parts[0].values), [0, *itertools.accumulate(widths)]
    x = torch.empty(count + added, starts[-1] + marks_added).numpy()
    step = max(1024, _BLOCK // x.shape[1])

    def write(first: int) -> None:
        rows = slice(first, min(first + step, count))
        (block := x[rows]).fill(0)
        for (column, values, is_gap, _), start, end in zip(parts, starts, starts[1:], strict=False):
            if column.kind == "category":
                (own,) = (values[rows] >= 0).nonzero()
                block[own, start + values[rows][own]] = 1
            else:
                block[:, start : start + values.shape[1]] = values[rows]
            if column.marks_gaps and is_gap is not None:
                block[:, end - 1] = is_gap[rows]

    in_threads(write, range(0, count, step))
    x[count:] = [*(value for part in parts for value in _of_a_gap(part.column)), *[1] * marks_added]
    return x


def _of_a_gap(column: Column) -> list[float]:
    values = [0.0] * (len(column.feature_names) - column.marks_gaps)
    if column.kind in ("number", "boolean"):
        values[0] = column.fill or 0.0
    return values + [1.0] * column.marks_gaps


def _filled(
    column: Column, values: np.ndarray, marks_gaps: bool = False, cells: Cells | None = None
) -> Encoded:
    gaps = np.isnan(values)
    if not gaps.any():
        return Encoded(column, values, None)
    if column.fill is None and cells is not None:
        raise ValueError(
            f"{cells.place(int(gaps.argmax()))}: the cell is empty, "
            "and the model was not trained on a table from which to fill it"
        )
    column = replace(column, marks_gaps=column.marks_gaps or marks_gaps)
    fill = 0 if column.kind == "date" else column.fill or 0
    return Encoded(column, np.where(gaps, np.float32(fill), values), gaps.any(1))


def _summed_up(name: str, kind: str, values: np.ndarray) -> Column:
    known = values[~np.isnan(values)]
    known.partition(middle := (len(known) - 1) // 2)
    return Column(name, kind, float(known[middle]), low=float(known.min()), high=float(known.max()))


def _fit_dates(name: str, cells: Cells, date_format: str | None) -> Encoded | str:
    days, date_format = cells.dates(date_format)
    if (column := _summed_up(name, "date", days)).low == column.high:
        return "it holds one date"
    # Midnight in another zone is one or two times of day, and tells nothing.
    known = days[~np.isnan(days)]
    has_time = len(np.unique((known[:: max(1, len(known) // 1000)] % 1 * DAY).round())) > 2
    return _days(replace(column, date_format=date_format, has_time=has_time), days, marks_gaps=True)


def _days(column: Column, days: np.ndarray, marks_gaps: bool = False) -> Encoded:
    """Days since the source's median. Kept in its range, or each night would be further out."""
    values = np.empty((len(days), 3 if column.has_time else 1), np.float32)
    values[:, 0] = days.clip(column.low, column.high) - (column.fill or 0)
    if column.has_time:
        angle = ((days - np.floor(days)) * (2 * np.pi)).astype(np.float32)
        values[:, 1], values[:, 2] = np.sin(angle), np.cos(angle)
    outside = int(((days < column.low) | (days > column.high)).sum())
    return _filled(column, values, marks_gaps)._replace(unusual=outside)


def _fit_categories(name: str, cells: Cells, is_stated: bool) -> Encoded | str:
    values, rows = cells.categories()
    counts = np.bincount(rows + 1, minlength=len(values) + 1)
    gaps, counts = counts[0], counts[1:]
    least = max(_LEAST_SHARE * len(rows), min(_LEAST_ROWS, len(rows) // 20), 1)
    common = np.flatnonzero(counts >= least)  # no more than 1 / _LEAST_SHARE
    ranked = sorted(zip(-counts[common], values.take(common).to_pylist(), strict=True))
    kept = ranked[:MOST_CATEGORIES]
    covered = -sum(count for count, _ in kept) / counts.sum()
    if not kept or (not is_stated and (covered < _LEAST_COVER or counts.max() == 1)):
        return f"its {len(values):,} values seldom repeat, like names or free text"
    if len(values) == 1 and not gaps:
        return "it holds one value"
    names = tuple(sorted(value for _, value in kept))
    column = Column(name, "category", marks_gaps=bool(gaps), values=names)
    return _one_hot(column, values, rows)


def _one_hot(column: Column, values: pa.Array, rows: np.ndarray) -> Encoded:
    """A value that is not known as it is spelt may be so in another case, form or padding."""
    known = pa.array(column.values, pa.string())
    alike = pc.index_in(_bare(values), _bare(known))
    places = pc.coalesce(pc.index_in(values, known), alike).fill_null(-1).to_numpy()
    features, is_gap = np.append(places, -1).astype(np.int16)[rows], rows < 0
    unusual = int((features < 0).sum() - is_gap.sum())
    return Encoded(column, features, is_gap if is_gap.any() else None, unusual)


def _bare(values: pa.Array) -> pa.Array:
    return pc.utf8_ltrim(pc.utf8_lower(pc.utf8_normalize(values, "NFC")), "0")


def _are_like(values: Sequence[str], cells: Cells) -> bool:
    """Whether the known categories are of the kind that the cells are, as codes are numbers."""
    return Cells(pa.chunked_array([values], pa.string()), str).kind == cells.kind
