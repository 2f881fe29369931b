"""One table with named columns, whatever it is read from."""

import bisect
import itertools
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa

from fastgda.io.database import connect
from fastgda.io.names import Names, listed
from fastgda.io.parts import Frame, ParquetFile, is_parquet, part_files
from fastgda.io.text import TextFile

_PANDAS_INDEX = re.compile(r"__index_level_0__|Unnamed: \d+")
_NEO4J = re.compile(
    r"(.*):(ID|START_ID|END_ID|TYPE|IGNORE|(?i:int|long|float|double|boolean|byte|short|char"
    r"|string|point|date|(local)?(date)?time|duration))(\[\])?(\(.*\))?(\{.*\})?"
)


def is_frame(source: Any) -> bool:
    return hasattr(source, "__arrow_c_stream__")


class Table(ExitStack):
    """`read` fetches columns in the order of the rows. Leaving the block frees scratch files."""

    def __init__(self, source: Any, role: str, encoding: str | None = None) -> None:
        super().__init__()
        self.name = f"the {role} table" if is_frame(source) else str(source)
        self.has_header = True
        self._ends: list[int] = []  # of each part's rows
        with ExitStack() as files:
            self._open(source, files, encoding, role)
            self.push(files.pop_all())
        first = self._parts[0]
        self.text = first if isinstance(first, TextFile) else None
        self.separator = self.text.separator if self.text else None
        self._rename(first.columns)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)
        if isinstance(error, pa.ArrowException) and not isinstance(error, MemoryError | OSError):
            raise ValueError(
                f"{self.name}: ids and labels are text or integers ({error})"
            ) from None

    def drop_header(self) -> None:
        """The first row is data, and the columns are called column0, column1, ..."""
        for part in self._parts:
            if isinstance(part, TextFile) and part.title_rows:
                raise ValueError(f"{part.name}: the first row has other cells than those below it")
        self.has_header = False
        self._rename([f"column{i}" for i in range(len(self._parts[0].columns))])

    def expect(self, names: Sequence[str]) -> None:
        """To name column0 or the like, where the first row does not, says that it is no header."""
        is_numbered = names and all(re.fullmatch(r"column\d+", name) for name in names)
        if is_numbered and self.text and not any(map(self.has, names)):
            self.drop_header()

    def has(self, name: str) -> bool:
        return bool(self._names.find(_plain_name(name)))

    def column(self, name: str) -> int:
        """The position of the column called `name`, which must be there once."""
        matches = self._names.find(_plain_name(name))
        if len(matches) != 1:
            problem = "more than one column is" if matches else "no column is"
            raise ValueError(f"{self.name}: {problem} called {name!r} among {listed(self.columns)}")
        return matches[0]

    def usual_column(self, names: Sequence[str]) -> int | None:
        """The column with the first of `names` that is there, if any."""
        return next((self.column(name) for name in names if self.has(name)), None)

    def place(self, row: int, column: int) -> str:
        part = min(bisect.bisect_right(self._ends, row), len(self._parts) - 1)
        row -= self._ends[part - 1] if part else 0
        name = self.name if len(self._parts) == 1 else self._parts[part].name
        return f"{name}, data row {row + 1}, column {self.columns[column]!r}"

    def read(self, keys: Sequence[int], others: Sequence[int] = ()) -> list[pa.ChunkedArray]:
        """The columns `keys` and then `others`, in the types of the file."""
        pieces = [self._read_part(i, keys, others) for i in range(len(self._parts))]
        self._ends = list(itertools.accumulate(map(len, pieces)))
        try:
            return pa.concat_tables(pieces, promote_options="permissive").columns
        except pa.ArrowException as error:
            raise ValueError(
                f"{self.name}: a column has two types in its files ({error})"
            ) from None

    def _read_part(self, number: int, keys: Sequence[int], others: Sequence[int]) -> pa.Table:
        part, first = self._parts[number], self._parts[0]
        own, wanted = len(first.columns), [*keys, *others]
        where = self._places_in(part)
        stored = [[where[c] for c in each if c < own] for each in (keys, others)]
        cells = part.read(*stored) if any(stored) else part.read([], [0])
        cells = cells.slice(1) if part.is_text and self.has_header else cells
        values, columns = [*self._partitions[number].values()], iter(cells.columns)
        constants = [pa.scalar(value, pa.string()) for value in values]
        found = [
            next(columns) if c < own else pa.repeat(constants[c - own], len(cells)) for c in wanted
        ]
        return pa.table(found, [f"v{i}" for i in range(len(wanted))])

    def _places_in(self, part: Any) -> Sequence[int]:
        """Where the first part's columns are in another."""
        first = self._parts[0]
        if len(part.columns) == len(first.columns) and part.is_text == first.is_text:
            if part.columns == first.columns or not self.has_header:
                return range(len(first.columns))
            if sorted(part.columns) == sorted({*first.columns}):
                return [part.columns.index(name) for name in first.columns]
        raise ValueError(
            f"{self.name}: its files are not parts of one table: {first.name} starts with "
            f"{listed(first.columns, 4)}, and {part.name} with {listed(part.columns, 4)}"
        )

    def _open(self, source: Any, files: ExitStack, encoding: str | None, role: str) -> None:
        self._parts: list[Frame | ParquetFile | TextFile]
        self._partitions: list[dict[str, str | None]] = [{}]
        if is_frame(source):
            self._parts = [Frame(source, self.name)]
            return
        path = Path(source).expanduser()
        if not path.is_file() and not path.is_dir():
            raise FileNotFoundError(f"{source}: no such file")
        found = part_files(path) if path.is_dir() else {path: {}}
        if len({tuple(partition) for partition in found.values()}) > 1:
            raise ValueError(
                f"{source}: its subfolders are not all partitioned by the same columns"
            )
        database = files.enter_context(connect())
        self._partitions = [*found.values()]
        self._parts = [
            ParquetFile(file, database)
            if is_parquet(file)
            else TextFile(file, database, files, encoding, role)
            for file in found
        ]

    def _rename(self, names: Sequence[str]) -> None:
        partitions = self._partitions[0]
        # Some writers keep a partition's column in the files too.
        self.columns = [*map(_plain_name, names), *("" if n in names else n for n in partitions)]
        self.stated_ids = [i for i, name in enumerate(names) if _neo4j_type(name) == "ID"]
        self._names = Names(self.columns)


def _plain_name(name: str) -> str:
    """Without Neo4j's type. A pandas index that has no name gets none, as in its CSV."""
    name = name.strip()
    if match := _NEO4J.fullmatch(name):
        is_end = match[2] in ("START_ID", "END_ID")
        return "" if match[2] == "IGNORE" else match[2] if is_end or not match[1] else match[1]
    return "" if _PANDAS_INDEX.fullmatch(name) else name


def _neo4j_type(name: str) -> str | None:
    return match[2] if (match := _NEO4J.fullmatch(name.strip())) else None
