"""Dates and times in text. A time without a zone counts as UTC."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa

from fastgda.io.database import connect

_ISO = r"\d{4}[-/]\d\d?[-/]\d\d?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_DAYS = [
    _ISO,
    r"\d\d?[/-]\d\d?[/-]\d\d(\d\d)?",
    r"\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d|\d{4}\.\d\d\.\d\d",
    rf"\d\d?[ -]{_MONTH}[ -]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}}",
]
DATE = rf"^({'|'.join(_DAYS)})([ T,]+\d\d?:\d\d.*)?$"

# A year of two digits could stand anywhere, so it needs `date_format`.
_DAY_FORMATS = [f"%{a}{mark}%{b}{mark}%Y" for mark in "/.-" for a, b in ("dm", "md")]
_DAY_FORMATS += ["%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


def parse_dates(
    text: pa.ChunkedArray, date_format: str | None, place: Callable[[int], str]
) -> tuple[np.ndarray, str | None]:
    """Seconds since 1970, and the format that was used beside ISO's: given, or the only one."""
    import duckdb

    with suppress(pa.ArrowInvalid):
        text[:20].cast(pa.timestamp("us"))  # a cast that fails is slow
        stamps = text.cast(pa.timestamp("us")).cast(pa.int64())
        return stamps.cast(pa.float64(), safe=False).to_numpy() / 1e6, None

    with connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        database.register("cells", pa.table({"cell": text}))

        def seconds(day: str | None, rows: str = "cells") -> np.ndarray:
            # Neo4j names the zone in brackets, and Snowflake puts a space before the offset.
            iso = r"regexp_replace(cell, '\[.*\]$| ([+-]\d\d:?\d\d)$', '\1')"
            is_iso = f"regexp_matches(cell, '^{_ISO}')"
            other = "NULL" if day is None else "try_strptime(cell, $formats)"
            # %Y would take 24 for the year 24.
            is_whole = "regexp_matches(cell, '\\d{4}')" if "%Y" in (day or "") else "true"
            sql = (
                f"SELECT coalesce(if({is_whole}, epoch({other}::TIMESTAMPTZ), NULL),"
                f" if({is_iso}, epoch(TRY_CAST({iso} AS TIMESTAMPTZ)), NULL)) FROM {rows}"
            )
            times = [""] if any(part in (day or "") for part in ("%H", "%I")) else _TIME_FORMATS
            formats = {} if day is None else {"formats": [day + time for time in times]}
            try:
                return database.sql(sql, params=formats).to_arrow_table()[0].to_numpy()
            except duckdb.Error as error:
                raise ValueError(f"date_format {day!r}: {str(error).splitlines()[0]}") from None

        is_filled = text.is_valid().to_numpy()
        readings = {date_format: seconds(date_format)}
        if date_format is None and (unread := np.isnan(readings[None]) & is_filled).any():
            database.register("one", pa.table({"cell": text[int(unread.argmax()) :][:1]}))
            fitting = [day for day in _DAY_FORMATS if not np.isnan(seconds(day, "one")[0])]
            readings = {day: seconds(day) for day in fitting} or readings

    faults = {day: np.isnan(values) & is_filled for day, values in readings.items()}
    best, *others = sorted(readings, key=lambda day: faults[day].sum())
    if faults[best].any():
        row = int(faults[best].argmax())
        remedy = (
            f"in the form {best}" if best else "that can be told; set date_format, as in %d/%m/%y"
        )
        raise ValueError(f"{place(row)}: {text[row].as_py()[:40]!r} is not a date {remedy}")
    for other in (day for day in others if not faults[day].any()):
        if "%m" in str(best):  # "May" fits %b and %B alike
            row = int(is_filled.argmax())
            raise ValueError(
                f"{place(row)}: {text[row].as_py()!r} is ambiguous; "
                f"set date_format to {best} or {other}"
            )
    return readings[best], best
