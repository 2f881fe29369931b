"""DuckDB, which reads files and joins ids. No text of the user's is ever part of a query."""

from typing import Any

import pyarrow as pa
import torch

BATCH_ROWS = 65_536  # small enough to stay in cache, and to share out among threads


def connect() -> Any:
    import duckdb

    config: Any = {"threads": torch.get_num_threads(), "autoinstall_known_extensions": False}
    database = duckdb.connect(config=config)
    database.execute("SET enable_progress_bar = false")
    return database


def query(database: Any, name: str, sql: str, **parameters: Any) -> pa.Table:
    """The rows of `sql`. A failure is a `ValueError` about the file called `name`."""
    import duckdb

    try:
        return database.sql(sql, params=parameters).to_arrow_table(BATCH_ROWS)
    except duckdb.OutOfMemoryException:
        raise MemoryError(f"{name} does not fit in memory") from None
    except duckdb.Error as error:
        message = str(error)
        if "sniffing" in message or "state machine" in message:
            message = "it mixes kinds of line end, has a stray quote or is not a table"
        raise ValueError(f"{name}: {message.splitlines()[0]}") from None
