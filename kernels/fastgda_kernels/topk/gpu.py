# mypy: allow-untyped-defs
"""Top-k search in Triton. A program owns a tile of queries and keeps their k best in registers.

The k best are unordered until torch sorts them at the end. Where the bank is split among programs,
each keeps k of its own, and the same sort merges them.
"""

from collections.abc import Iterable

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastgda_kernels._gpu import (
    key_splits,
    load_block,
    pad_columns,
    share_of,
    streamed_products,
    tile_settings,
)
from fastgda_kernels.topk.plain import ranked

LARGEST_K = 32
TASK_QUERIES = 128
_SMALL_K = 8
_WAVES = 2  # few, because each part of a split bank has to fill its k places anew


@triton.jit
def _first(chosen):
    """A mask of the first true entry in each row, and its column."""
    columns = tl.arange(0, chosen.shape[1])[None, :]
    column = tl.min(tl.where(chosen, columns, chosen.shape[1]), 1)
    return columns == column[:, None], column


@triton.jit(do_not_specialize=["k"])
def _search(
    queries, bank, order, tasks, scores, rows, width, k,
    RESIDENT: tl.constexpr, PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    task = tasks + 4 * tl.program_id(0).to(tl.int64)
    place = tl.load(task) + tl.arange(0, BLOCK_M)
    is_query = place < tl.load(task + 1)
    i = tl.load(order + place, is_query, 0)
    query_rows = queries + i * width
    if RESIDENT:
        query_tile = load_block(query_rows, is_query, 0, BLOCK_D)

    # Spare places hold +inf, so they are never the worst; spare queries hold nothing else.
    slots = tl.arange(0, BLOCK_K)[None, :]
    results = (i[:, None] * tl.num_programs(1) + tl.program_id(1)) * k + slots
    is_result = is_query[:, None] & (slots < k)
    best = tl.load(scores + results, is_result, float("inf"))
    best_rows = tl.load(rows + results, is_result, -1)
    worst = tl.min(best, 1)

    start, stop = share_of(tl.load(task + 2).to(tl.int32), tl.load(task + 3).to(tl.int32), BLOCK_N)
    for at in range(start, stop, BLOCK_N):
        j = at + tl.arange(0, BLOCK_N)
        key_rows, is_key = bank + j.to(tl.int64) * width, j < stop
        if RESIDENT:
            s = tl.dot(query_tile, tl.trans(load_block(key_rows, is_key, 0, BLOCK_D)))
        else:
            s = streamed_products(query_rows, is_query, key_rows, is_key, width, BLOCK_D, PRECISION)
        s = tl.where(is_key[None, :], s, float("-inf"))

        # In each round, a query's top score replaces its worst if it is better. Few tiles need two.
        rounds = tl.max(tl.sum((s > worst[:, None]).to(tl.int32), 1))
        if rounds > 0:  # without this branch, Triton would not pipeline the loop around it
            for _ in range(tl.minimum(rounds, k)):
                top = tl.max(s, 1)
                taken, column = _first(s == top[:, None])
                # Of equally bad results the highest row goes, so ties keep the lowest.
                losers = tl.where(best == worst[:, None], best_rows, -2)
                replaced = _first(losers == tl.max(losers, 1)[:, None])[0] & (top > worst)[:, None]
                best = tl.where(replaced, top[:, None], best)
                best_rows = tl.where(replaced, at + column[:, None], best_rows)
                worst = tl.min(best, 1)
                s = tl.where(taken, float("-inf"), s)
    tl.store(scores + results, best, is_result)
    tl.store(rows + results, best_rows, is_result)


def search(
    queries: Tensor, bank: Tensor, k: int, passes: Iterable[tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    settings = tile_settings(queries, crowded=k > _SMALL_K)
    settings |= {"BLOCK_M": TASK_QUERIES, "BLOCK_K": _SMALL_K if k <= _SMALL_K else LARGEST_K}
    queries, bank = (pad_columns(x, settings["BLOCK_D"]) for x in (queries, bank))
    n, width = queries.shape
    splits = key_splits(len(bank), triton.cdiv(n, TASK_QUERIES), _WAVES)
    scores = queries.new_full((n, splits * k), -torch.inf, dtype=torch.float32)
    rows = torch.full_like(scores, -1, dtype=torch.int32)
    with torch.cuda.device_of(queries):
        for order, tasks in passes:
            _search[len(tasks), splits](
                queries, bank, order, tasks, scores, rows, width, k, **settings
            )
    return ranked(scores, rows.long(), k)
