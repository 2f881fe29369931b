"""Numbers in text, with decimal points or decimal commas."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_FRACTION = r"[+-]?\d*{}\d+([eE][+-]?\d+)?"
_THOUSANDS = r"[+-]?[1-9]\d{{0,2}}{}\d{{3}}"  # 1,250, but not 12,5 or 0,125 or 1250,125
_GROUPED = r"\d{1,3}((,\d{3})+(\.\d+)?|(\.\d{3})+(,\d+)?|(['’ \x{a0}\x{202f}]\d{3})+([.,]\d+)?)"
_SIGNS = r"[\s\x{a0}$€£¥%()+−-]*"
# What people take for a number. Some of it is refused, but none is taken for a category.
NUMBER_LIKE = (
    rf"^{_SIGNS}({_GROUPED}|(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?|(?i:inf|infinity)){_SIGNS}$"
)

Place = Callable[[int], str]


def decimal_mark(columns: Sequence[tuple[pa.ChunkedArray, Place]], default: str | None) -> str:
    """The mark that some cell uses in a way that can only be decimal, wherever in the table it is.

    Without one it is `default`; and without that, a cell like 1.250 is refused.
    """
    for mark in ".,":
        for text, _ in columns:
            if _first(text, _FRACTION.format(f"[{mark}]"), _THOUSANDS.format(f"[{mark}]")) >= 0:
                return mark
    for text, place in () if default else columns:
        if (row := _first(text, _THOUSANDS.format("[.,]"))) >= 0:
            raise ValueError(f"{place(row)}: {_explain(text[row].as_py())}")
    return default or "."


def parse_numbers(text: pa.ChunkedArray, decimal: str, place: Place) -> np.ndarray:
    digits = text
    if decimal == ",":  # a point then marks thousands, so it must not parse
        digits = pc.replace_substring(pc.replace_substring(text, ".", "x"), ",", ".")
    try:
        return digits.cast(pa.float32()).to_numpy()
    except pa.ArrowInvalid:
        row = _first(digits, "(?s).*", _PLAIN)
        raise ValueError(f"{place(row)}: {_explain(text[row].as_py())}") from None


def _first(text: pa.ChunkedArray, pattern: str, unless: str | None = None) -> int:
    """The first row that matches, or -1."""
    start = 0
    for part in text.chunks:
        found = pc.match_substring_regex(part, f"^({pattern})$")
        if unless is not None:
            found = pc.and_not(found, pc.match_substring_regex(part, f"^({unless})$"))
        if (row := pc.index(found, True).as_py()) >= 0:
            return start + row
        start += len(part)
    return -1


def _explain(cell: str) -> str:
    """Why `cell` was refused as a number."""
    if re.fullmatch(_THOUSANDS.format("[.,]"), cell):
        return f"{cell!r} is ambiguous; remove thousands separators, or set decimal to {cell[-4]!r}"
    if match := re.fullmatch(_FRACTION.format("([.,])"), cell):
        return f"{cell!r} is no number here, as the table's decimal mark is not {match[1]!r}"
    if pc.match_substring_regex(cell, NUMBER_LIKE).as_py():
        return f"{cell!r} is not a plain number; remove thousands separators and units"
    return f"{cell[:40]!r} is not a number; if the column holds codes, set category_columns"
