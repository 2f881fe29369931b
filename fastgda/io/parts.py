"""What a table is read from: a data frame, a file, or the files of a Spark or Hive folder."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from fastgda.io.database import query
from fastgda.io.formats import PARQUET, table_format

_UNREADABLE = {".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".json", ".jsonl", ".pt", ".pkl"}
_UNREADABLE |= {".npy", ".orc", ".avro", ".snappy", ".lz4", ".deflate"}
_NOT_A_TABLE = {
    "_temporary": "the job that writes it has not finished",
    "_delta_log": "a Delta table keeps rows that were deleted; export it as plain Parquet",
}


class Frame:
    is_text = False

    def __init__(self, frame: Any, name: str) -> None:
        self.name = name
        try:
            # Arrow would drop a named pandas index that happens to count in even steps.
            named = getattr(getattr(frame, "index", None), "name", None)
            frame = frame.reset_index(drop=named in frame.columns) if named else frame
            self._table = pa.table(frame)
        except (pa.ArrowException, ValueError) as error:
            raise ValueError(f"{name}: {error.args[-1]}") from None
        self.columns: list[str] = self._table.column_names

    def read(self, keys: Sequence[int], others: Sequence[int]) -> pa.Table:
        columns = [_plain(self._table.column(i)) for i in (*keys, *others)]
        return pa.table(columns, [f"v{i}" for i in range(len(columns))])


class ParquetFile:
    is_text = False

    def __init__(self, path: Path, database: Any) -> None:
        self.name, self._database = str(path), database
        self._path = glob.escape(str(path.absolute()))
        self.columns: list[str] = self._select("*", "LIMIT 0").column_names

    def read(self, keys: Sequence[int], others: Sequence[int]) -> pa.Table:
        from pyarrow import parquet

        chosen = [*keys, *others]
        table = self._select(", ".join(f"#{c + 1} AS v{i}" for i, c in enumerate(chosen)))
        # DuckDB gives a duration as a bare count, whose unit only Arrow's schema has.
        stored = parquet.read_schema(self.name).types
        types = (
            stored[c] if pa.types.is_duration(stored[c]) else own.type
            for c, own in zip(chosen, table.schema, strict=True)
        )
        return table.cast(pa.schema(zip(table.column_names, types, strict=True)))

    def _select(self, cells: str, rest: str = "") -> pa.Table:
        sql = f"SELECT {cells} FROM read_parquet($path, hive_partitioning=false) {rest}"
        return query(self._database, self.name, sql, path=self._path)


def is_parquet(path: Path) -> bool:
    """Hive and Athena write it without a suffix."""
    suffix, _ = table_format(path)
    if suffix in _UNREADABLE:
        raise ValueError(f"{path}: save this table as CSV, TSV or Parquet (or .gz or .zst)")
    with path.open("rb") as file:
        return suffix in PARQUET or (not suffix and file.read(4) == b"PAR1")


def part_files(folder: Path) -> dict[Path, dict[str, str | None]]:
    """A folder's files in order, each with the values of its `name=value` subfolders."""
    found = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        for name in _NOT_A_TABLE.keys() & folders:
            raise ValueError(f"{folder} has a folder {name}: {_NOT_A_TABLE[name]}")
        folders[:] = [name for name in folders if "=" in name or not name.startswith(("_", "."))]
        levels = Path(parent).relative_to(folder).parts
        pairs = [level.split("=", 1) for level in levels if "=" in level]
        partition = {
            unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for name, value in pairs
        }
        for file in (Path(parent, name) for name in names if not name.startswith(("_", "."))):
            # Spark writes an empty text file for a partition without rows.
            if file.stat().st_size or table_format(file) != (".csv", None):
                found[file] = partition
    if not found:
        raise ValueError(f"{folder} holds no files of a table")
    return dict(sorted(found.items()))


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """One type for text, however the frame's library stores it."""
    if pa.types.is_dictionary(column.type):
        parts = (_plain(pa.chunked_array([p.dictionary])).take(p.indices) for p in column.chunks)
        chunks = [part.combine_chunks() for part in parts]
        column = pa.chunked_array(chunks, None if chunks else pa.string())
    if getattr(column.type, "extension_name", None) == "arrow.uuid":
        return pa.chunked_array([[each and str(each) for each in column.to_pylist()]], pa.string())
    if column.type in (pa.large_string(), pa.string_view()):
        return column.cast(pa.string())
    return column
