"""Matching the ids of one table to those of another."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from fastgda.io.database import BATCH_ROWS, connect

_AS_NUMBER = r"^0*(\d+)(\.0+)?$"


def positions(node_ids: pa.Array, *columns: pa.ChunkedArray) -> np.ndarray:
    """Where each value of each column is in `node_ids`, or -1: shape (columns, rows)."""
    arrays = comparable(node_ids, *columns)
    wanted = pa.chunked_array(
        [part for array in arrays[1:] for part in array.chunks], arrays[0].type
    )
    found = torch.full([len(wanted)], -1).numpy()
    with connect() as database:
        for name, ids in (("nodes", arrays[0]), ("wanted", wanted)):
            rows = torch.arange(len(ids), dtype=torch.int32 if len(ids) < 2**31 else None).numpy()
            database.register(name, pa.table({"id": ids, "row": rows}))
        # Arrow inputs carry no sizes for the planner: the hash table must be built on the nodes.
        database.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        pairs = database.sql("SELECT wanted.row, nodes.row FROM wanted JOIN nodes USING (id)")
        batches = pairs.to_arrow_table(BATCH_ROWS).to_batches()  # in no fixed order

    def place(batch: pa.RecordBatch) -> None:
        found[batch[0].to_numpy()] = batch[1].to_numpy()

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(place, batches))
    return found.reshape(len(columns), -1)


def comparable(*ids: Any) -> list[Any]:
    """Arrays of ids in one type, so that 7 matches 7.0 and "7", but not "007"."""
    if len({array.type for array in ids}) == 1:
        return list(ids)
    if all(pa.types.is_integer(array.type) or pa.types.is_floating(array.type) for array in ids):
        with suppress(pa.ArrowInvalid):  # fractions, or hashes of 64 bits
            return [array.cast(pa.int64()) for array in ids]
    return [array.cast(pa.string()) for array in ids]


def first_respelt(unknown: Any, node_ids: Any) -> tuple[int, str] | None:
    """The first that is a node's id as Excel or pandas rewrites numbers, and a message."""
    unknown = unknown.cast(pa.string())
    if not pc.any(pc.match_substring_regex(unknown, _AS_NUMBER)).as_py():
        return None
    texts = unknown, node_ids.cast(pa.string())
    twins = pc.index_in(
        *(pc.replace_substring_regex(ids, _AS_NUMBER, r"\1") for ids in texts), skip_nulls=True
    )
    if (place := pc.index(twins.is_valid(), True).as_py()) < 0:
        return None
    return place, (
        f"no node has the id {unknown[place].as_py()!r}, but one has "
        f"{node_ids[twins[place].as_py()].as_py()!r}; write ids alike in both tables, "
        "with the same leading zeros and no '.0'"
    )
