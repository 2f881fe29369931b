"""The cells of one column as numbers, dates, lists or categories. Gaps become NaN or null."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgda.io.dates import DATE, parse_dates
from fastgda.io.numbers import NUMBER_LIKE, parse_numbers

Kind = Literal["number", "boolean", "date", "list", "category", "empty", "other"]

# How exporters write a missing value.
BLANKS = ["", "\\N", "#N/A", "NULL", "null", "NaN", "nan", "<NA>", "NaT"]
# These are gaps too among numbers and dates, but may be categories: NA is Namibia.
GAPS = pa.array([*BLANKS, "NA", "N/A", "n/a", "na", "None", "none", "Null", "unknown", "-", "?"])
_NO_DATES = pa.array(["0000-00-00", "0000-00-00 00:00:00", "infinity", "-infinity"])
_TRUTHS = pa.array(["false", "true", "f", "t", "no", "yes", "n", "y", "0", "1", "0.0", "1.0"])
_LIST = r"^[\[{]\s*[+-]?\.?\d[\d\s,.eE+-]*[\]}]$"
_PATTERNS: dict[Kind, str] = {
    "number": NUMBER_LIKE,
    "boolean": "(?i)^(true|false)$",
    "date": DATE,
    "list": _LIST,
}
_SAMPLE = 1000  # cells, evenly spaced, whose majority decides the kind of a column of text
_SECONDS_IN = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
DAY = 86_400


class Cells:
    """`kind` is what most cells look like. `place(row)` starts an error about one of them."""

    def __init__(self, array: pa.ChunkedArray, place: Callable[[int], str]) -> None:
        self.array, self.place = array, place
        self.is_text = array.type == pa.string()
        self._plain = self._plain_numbers()
        self._filled: pa.ChunkedArray | None = None
        self.kind = self._kind()

    def __len__(self) -> int:
        return len(self.array)

    @property
    def filled(self) -> pa.ChunkedArray:
        """The text without surrounding spaces, and null in each gap."""
        if self._filled is None:
            self._filled = _without(pc.utf8_trim_whitespace(self.array.cast(pa.string())), GAPS)
        return self._filled

    @property
    def is_plain_text(self) -> bool:
        """Whether it is text of numbers in which no comma can be."""
        return self.is_text and self._plain is not None

    def example(self) -> str:
        text = self.filled.drop_null()[0].as_py() if self.is_text else self.array.drop_null()[0]
        return repr(str(text)[:40])

    def numbers(self, decimal: str) -> np.ndarray:
        if self._plain is not None and (decimal == "." or not self.is_text):
            values = self._plain
        else:
            values = parse_numbers(self.filled, decimal, self.place)
        if np.isinf(values).any():
            row = int(np.isinf(values).argmax())
            raise ValueError(f"{self.place(row)}: {str(self.array[row])!r} is not a finite number")
        return values

    def booleans(self) -> np.ndarray:
        words = pc.index_in(pc.utf8_lower(self.filled), _TRUTHS)
        self._refuse(pc.and_(words.is_null(), self.filled.is_valid()), "true or false")
        return words.cast(pa.float32()).to_numpy() % 2

    def dates(self, date_format: str | None) -> tuple[np.ndarray, str | None]:
        """Days since 1970 in UTC, and the format of any text that was not in ISO's."""
        if not self.is_text:
            is_stamp = pa.types.is_timestamp(self.array.type)
            stamps = self.array if is_stamp else self.array.cast(pa.timestamp("ms"))
            return _seconds(stamps) / DAY, None
        text = _without(self.filled, _NO_DATES)
        seconds, date_format = parse_dates(text, date_format, self.place)
        return seconds / DAY, date_format

    def lists(self) -> np.ndarray | None:
        """(n, length), or None if the lists differ in length."""
        lists = self.array
        if self.is_text:
            is_list = pc.match_substring_regex(self.filled, _LIST)
            self._refuse(pc.invert(is_list), "a list of numbers")
            words = pc.utf8_trim(pc.replace_substring(self.filled, ",", " "), "[]{} \n\r\t")
            lists = pc.ascii_split_whitespace(words)
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        if len(np.unique(lengths[lengths > 0])) != 1:
            return None
        try:
            flat = pc.list_flatten(lists).cast(pa.float32(), safe=False).to_numpy()
        except pa.ArrowInvalid as error:
            raise ValueError(f"{self.place(int(lengths.argmax()))} or below: {error}") from None
        values = np.full((len(lists), lengths.max()), np.nan, np.float32)
        values[lengths > 0] = flat.reshape(-1, lengths.max())
        if (is_infinite := np.isinf(values).any(1)).any():
            raise ValueError(f"{self.place(int(is_infinite.argmax()))}: a number is infinite")
        return values

    def categories(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct values, and each row's place among them, or -1 for a gap."""
        spellings, rows = _distinct(self.array.cast(pa.string()).combine_chunks())
        tidy = pc.utf8_trim_whitespace(spellings)
        if pc.any(pc.ends_with(tidy, ".0")).as_py():  # as pandas writes codes beside a gap
            tidy = pc.replace_substring_regex(tidy, r"^(-?\d+)\.0$", r"\1")
        if (tidy := _without(tidy, pa.array(BLANKS))).equals(spellings):
            return spellings, rows
        values, places = _distinct(tidy)
        return values, np.append(places, -1)[rows]

    def _plain_numbers(self) -> np.ndarray | None:
        array, types = self.array, pa.types
        if types.is_duration(array.type):
            return _seconds(array).astype(np.float32)
        if types.is_decimal(array.type):
            array = array.cast(pa.float64())
        if self.is_text or types.is_integer(array.type) or types.is_floating(array.type):
            with suppress(pa.ArrowInvalid):
                array[:20].cast(pa.float32(), safe=False)  # a cast that fails is slow
                return array.cast(pa.float32(), safe=False).to_numpy()
        return None

    def _kind(self) -> Kind:
        own, types = self.array.type, pa.types
        if self._plain is not None:
            return "empty" if np.isnan(self._plain).all() else "number"
        if self.array.null_count == len(self.array):
            return "empty"
        if self.is_text:
            return self._kind_of_text()
        if types.is_list(own) or types.is_large_list(own) or types.is_fixed_size_list(own):
            is_numeric = types.is_integer(own.value_type) or types.is_floating(own.value_type)
            return "list" if is_numeric else "other"
        is_date = types.is_timestamp(own) or types.is_date(own)
        return "date" if is_date else "boolean" if types.is_boolean(own) else "other"

    def _kind_of_text(self) -> Kind:
        sample = _spaced(self.array)
        sample = _without(pc.utf8_trim_whitespace(sample), GAPS).drop_null()
        if 10 * len(sample) < min(_SAMPLE, len(self)):
            sample = _spaced(self.filled.drop_null())
        if not len(sample):
            return "empty"
        for kind, pattern in _PATTERNS.items():
            if 2 * pc.sum(pc.match_substring_regex(sample, pattern)).as_py() >= len(sample):
                return kind
        words = set(pc.utf8_lower(sample).unique().to_pylist())
        return "boolean" if words in ({"t", "f"}, {"y", "n"}, {"yes", "no"}) else "category"

    def _refuse(self, is_bad: pa.ChunkedArray, expected: str) -> None:
        if (row := pc.index(is_bad, True).as_py()) >= 0:
            raise ValueError(f"{self.place(row)}: {str(self.array[row])[:40]!r} is not {expected}")


def _without(text: pa.ChunkedArray, gaps: pa.Array) -> pa.ChunkedArray:
    is_gap = pc.is_in(text, gaps)
    return pc.if_else(is_gap, None, text) if pc.any(is_gap).as_py() else text


def _spaced(array: pa.ChunkedArray) -> pa.ChunkedArray:
    return array.take(np.linspace(0, len(array) - 1, min(_SAMPLE, len(array)), dtype=np.int64))


def _distinct(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    encoded = text.dictionary_encode()
    return encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()


def _seconds(times: pa.ChunkedArray) -> np.ndarray:
    counts = times.cast(pa.int64()).cast(pa.float64(), safe=False)
    return counts.to_numpy() / _SECONDS_IN[times.type.unit]
