"""A file of delimited text. DuckDB reads the cells, all as text."""

import codecs
import csv
import glob
import itertools
import re
import shutil
import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow as pa

from fastgda.io.database import query
from fastgda.io.formats import table_format

_DIALECT = """header=false, quote='"', escape='"', comment='', compression='none'"""
_COMMENT = re.compile(r"[#%]+(\s|$)")  # as in SNAP's and KONECT's edge lists
_TOP_LINES = 200
_NAME_THE_ENCODING = (
    'set encoding to cp1252 for Excel\'s "CSV" in western Europe and the Americas, '
    'or to utf-16 for its "Unicode text"'
)
_FAULTS = {
    "MISSING COLUMNS": "has fewer cells than the header",
    "TOO MANY COLUMNS": "has more cells than the header",
    "UNQUOTED VALUE": 'has a stray or unclosed quote; within quotes, write "" and not \\"',
    "INVALID ENCODING": f"is not UTF-8; {_NAME_THE_ENCODING}",
}


class _Row(NamedTuple):
    lines_above: int
    cells: list[str]


class TextFile:
    """`columns` is the table's first row, which may or may not be a header."""

    is_text = True

    def __init__(
        self, path: Path, database: Any, files: ExitStack, encoding: str | None, role: str
    ) -> None:
        """A table of edges may start with comments, and a "list" may have one column."""
        self.name, self._database = str(path), database
        self._path = _as_plain_utf8(path, encoding, files)
        lines = self._top_lines()
        self.comment_lines = len([*itertools.takewhile(_COMMENT.match, lines)]) * (role == "edge")
        self.separator = _separator(lines[self.comment_lines :])
        is_one_column = role == "list" and self.separator == " "
        self.separator = "," if is_one_column else self.separator
        rows = self._rows(lines)
        self.title_rows = 0 if is_one_column and rows else self._title_rows(rows, role == "label")
        self._skip, self.columns = rows[self.title_rows]
        self.top = [row.cells for row in rows[self.title_rows :]]

    def read(self, keys: Sequence[int], others: Sequence[int]) -> pa.Table:
        """Every row, the first too. Only `keys` lose the spaces around them."""
        cells = [f"c{i}" for i in range(len(self.columns))]
        # Testing first is faster than trimming every cell.
        chosen = [f"if(c{i} LIKE ' %' OR c{i} LIKE '% ', trim(c{i}), c{i})" for i in keys]
        chosen += [cells[i] for i in others]
        table = self._query(
            f"SELECT {', '.join(f'{cell} AS v{i}' for i, cell in enumerate(chosen))}"
            f" FROM read_csv($path, {_DIALECT}, auto_detect=false, hive_partitioning=false,"
            f" delim=chr({ord(self.separator)}), skip={self._skip},"
            f" columns={dict.fromkeys(cells, 'VARCHAR')}, store_rejects=true)"
            f" WHERE coalesce({', '.join(cells)}) IS NOT NULL"
        )
        bad = self._database.execute(
            r"SELECT line, error_type FROM reject_errors WHERE regexp_matches(csv_line, '[^\s,;]')"
            " ORDER BY line LIMIT 1"
        ).fetchone()
        if bad:
            raise ValueError(f"{self.name}: line {bad[0]} {_FAULTS.get(bad[1], 'is malformed')}")
        first = [(cell[0].as_py() or "").strip() for cell in table.columns] if len(table) else None
        if first != [self.columns[i] for i in (*keys, *others)]:
            raise ValueError(f"{self.name}: line {self._skip + 1} has a stray or unclosed quote")
        return table

    def _top_lines(self) -> list[str]:
        try:
            with self._path.open(encoding="utf-8-sig", newline="") as file:
                lines = [*itertools.islice(file, _TOP_LINES)]
        except UnicodeDecodeError:
            lines = ["\0"]
        if "\0" in "".join(lines[:1]):
            raise ValueError(f"{self.name}: the text is not UTF-8; {_NAME_THE_ENCODING}")
        return lines

    def _rows(self, lines: list[str]) -> list[_Row]:
        """Those that are not blank."""
        reader = csv.reader(
            lines[self.comment_lines :],
            delimiter=self.separator,
            skipinitialspace=self.separator != " ",
        )
        rows, above = [], 0
        try:
            for cells in reader:
                if any(cells := [cell.strip() for cell in cells]):
                    rows.append(_Row(self.comment_lines + above, cells))
                above = reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"{self.name}: it has a stray quote or is not a table ({error})"
            ) from None
        return rows

    def _title_rows(self, rows: list[_Row], is_of_labels: bool) -> int:
        """How many come before the first that is as wide and as full as most."""
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        if not widths:
            remedy = "; if it lists the nodes of one class, set listed_class" * is_of_labels
            raise ValueError(f"{self.name}: found no table of two or more columns{remedy}")
        width = widths.most_common(1)[0][0]
        # The first cell does not count, as pandas leaves it empty above its index.
        filled = [sum(map(bool, row.cells[1:])) for row in rows]
        usual = min(2, statistics.median_high(filled))
        for number, row in enumerate(rows):
            is_nearly = filled[number] >= 2 and abs(len(row.cells) - width) == 1 and width > 4
            if (len(row.cells) == width and filled[number] >= usual) or is_nearly:
                return number
        return 0

    def _query(self, sql: str) -> pa.Table:
        return query(self._database, self.name, sql, path=glob.escape(str(self._path.absolute())))


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into equally many cells, or else a space.

    DuckDB's sniffer takes another as soon as a title or one bad line is among those that it sees.
    """

    def even_rows(separator: str) -> int:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            widths.update(len(row) for row in csv.reader(lines, delimiter=separator) if row[1:])
        return max(widths.values(), default=0)

    best = max("\t;|,", key=even_rows)  # a tie is not a comma, which may be a decimal mark
    return best if 2 * even_rows(best) >= even_rows(" ") and even_rows(best) else " "


def _as_plain_utf8(path: Path, encoding: str | None, files: ExitStack) -> Path:
    """A scratch copy, where one is needed. Unlike DuckDB, Arrow notices a stream that is cut."""
    try:
        encoding = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
    except LookupError:
        raise ValueError(f"there is no encoding called {encoding!r}") from None
    compression = table_format(path)[1]
    if compression is None and encoding == "utf-8":
        return path
    copy = Path(files.enter_context(TemporaryDirectory(prefix="fastgda-")), "table")
    with pa.input_stream(path, compression) as stream, copy.open("wb") as file:
        try:
            text = pa.transcoding_input_stream(stream, encoding, "utf-8")
            shutil.copyfileobj(text, file, 1 << 22)
        except UnicodeError:
            raise ValueError(
                f"{path}: the text is not {encoding}; set encoding to what it is"
            ) from None
        except OSError as error:
            if error.errno is not None:
                raise
            raise ValueError(f"{path} is cut short or damaged ({error})") from None
    return copy
