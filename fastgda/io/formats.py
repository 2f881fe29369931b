"""What a file's name says about its format."""

from pathlib import Path

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
PARQUET = {".parquet", ".pq"}


def is_table_name(path: Path) -> bool:
    return table_format(path)[0] in (".csv", ".tsv", *PARQUET)


def table_format(path: Path) -> tuple[str, str | None]:
    """The lower-case suffix and the compression: "a.CSV.gz" gives (".csv", "gzip")."""
    compression = COMPRESSIONS.get(path.suffix.lower())
    return (path.with_suffix("") if compression else path).suffix.lower(), compression


def is_graph_folder(path: Path) -> bool:
    has_arrays = (path / "x.npy").exists() or (path / "edge_index.npy").exists()
    return has_arrays and not any(path.glob("**/*_docs.txt"))


def is_bundle(path: Path) -> bool:
    if path.is_dir():
        return is_graph_folder(path) or any(path.glob("**/*_docs.txt"))
    return path.suffix.lower() in (".npz", ".mat") or path.name.endswith("_docs.txt")
