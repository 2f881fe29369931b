"""What a table's file name says about its format."""

from pathlib import Path

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
PARQUET = {".parquet", ".pq"}


def is_table_name(path: Path) -> bool:
    return table_format(path)[0] in (".csv", ".tsv", *PARQUET)


def table_format(path: Path) -> tuple[str, str | None]:
    """The lower-case suffix and the compression: "a.CSV.gz" gives (".csv", "gzip")."""
    compression = COMPRESSIONS.get(path.suffix.lower())
    return (path.with_suffix("") if compression else path).suffix.lower(), compression
