"""Matching the ids of one table to those of another."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from fastgda.io.database import BATCH_ROWS, connect

_ROUNDED = r"^\d(\.\d+)?[eE]\+\d+$"
_AS_NUMBER = r"^0*(\d+)(\.0+)?$"


def positions(node_ids: pa.Array, *columns: pa.ChunkedArray) -> np.ndarray:
    """Where each value of each column is in `node_ids`, or -1: shape (columns, rows)."""
    arrays = comparable(node_ids, *columns)
    chunks = [part for array in arrays[1:] for part in array.chunks]
    wanted = pa.chunked_array(chunks, arrays[0].type)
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
    arrays = [*map(_whole, ids)]
    if all(pa.types.is_integer(array.type) for array in arrays):
        with suppress(pa.ArrowInvalid):  # hashes of 64 bits
            return [array.cast(pa.int64()) for array in arrays]
    return [array.cast(pa.string()) for array in arrays]


def _whole(ids: Any) -> Any:
    """pandas turns integers into floats beside a gap. Arrow refuses those that have lost digits."""
    if not pa.types.is_floating(ids.type):
        return ids
    whole = pc.if_else(pc.is_nan(ids), None, ids).cast(pa.int64())
    whole.cast(ids.type)
    return whole


def first_respelt(unknown: Any, node_ids: Any) -> tuple[int, str] | None:
    """The first that is a node's id in another spelling, and a message."""
    unknown, known = unknown.cast(pa.string()), node_ids.cast(pa.string())
    if (place := pc.index(pc.match_substring_regex(unknown, _ROUNDED), True).as_py()) >= 0:
        return place, f"the id {unknown[place].as_py()!r} was saved as a number; save ids as text"
    if not len(unknown):
        return None
    twins = pc.index_in(_bare(unknown), bare := _bare(known), skip_nulls=True)
    place = pc.index(twins.is_valid(), True).as_py()
    if place < 0 or len(bare.unique()) < len(bare):  # where the nodes differ only so, it matters
        return None
    return place, (
        f"no node has the id {unknown[place].as_py()!r}, but one has "
        f"{known[twins[place].as_py()].as_py()!r}; write ids alike in both tables, "
        "with the same letter case and leading zeros, and no '.0'"
    )


def _bare(ids: Any) -> Any:
    ids = pc.utf8_lower(pc.utf8_trim_whitespace(ids))
    return pc.replace_substring_regex(ids, _AS_NUMBER, r"\1")
