"""Exact top-k on a CPU: screen in int16, which is twice as fast, and confirm in float32.

A row x is stored as s·x̂, with x̂ whole and ‖x / s‖ = R. Rounding moves x̂ by at most √h / 2, so
q·b ≤ s_q s_b (q̂·b̂ + R√h + h/4). A pair whose bound is under the query's k-th score is skipped,
and nearly all are; the rest are scored in float32.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from fastgda_kernels._cpu.launch import kernel, routine, threads
from fastgda_kernels._cpu.memory import empty
from fastgda_kernels._cpu.tiles import BLOCK, multiply, scratch
from fastgda_kernels._cpu.vectors import (
    LANES,
    lanes_above,
    load,
    load_first,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    total,
)
from fastgda_kernels.topk.plain import no_results

LARGEST_K = 128  # results are kept sorted by insertion
TASK_QUERIES = LANES
_RADIUS = 32767.0
_OPENING, _LONGEST_OPENING = 192, 3072  # rows that set the first floors: per result, and in all
_GROUP = 16


def search(
    queries: Tensor, bank: Tensor, k: int, passes: Iterable[tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    scores, rows = no_results(queries, k)
    operands = *_screened(queries, "queries"), *_screened(bank, "bank")
    slack = 1.1 * _RADIUS * math.sqrt(bank.shape[1])  # a tenth more covers h/4 and float32 rounding
    for order, tasks in passes:
        _scan(*operands, slack, order, tasks, threads(), scores, rows)
    return scores, rows


def _screened(x: Tensor, name: str) -> tuple[Tensor, Tensor, Tensor]:
    """x in float32, x̂ as pairs of int16, and s."""
    x = x.float()
    whole = empty(len(x), x.shape[1] + x.shape[1] % 2, dtype=torch.int16)
    scales = x.new_empty(len(x))
    _quantise(x, whole, scales)
    if not math.isfinite(scales.max()):
        raise ValueError(f"{name} holds NaN or infinite values")
    return x, whole.view(torch.int32), scales


@kernel
def _quantise(x: NDArray, whole: NDArray, scales: NDArray) -> None:
    for i in prange(len(x)):
        squares = 0.0
        for j in range(x.shape[1]):
            squares += np.float64(x[i, j]) ** 2
        scales[i] = np.sqrt(squares) / _RADIUS
        inverse = _RADIUS / np.sqrt(squares) if squares > 0 else 0.0
        whole[i, -1] = 0
        for j in range(x.shape[1]):
            whole[i, j] = np.int32(np.rint(x[i, j] * inverse))


@routine
def _confirm(
    queries: NDArray, query: int, bank: NDArray, row: int, scores: NDArray, rows: NDArray
) -> float:
    """Score one pair, insert it if it belongs, and return the query's k-th score."""
    width, products = bank.shape[1], splat(0.0)
    for at in range(0, width, LANES):
        left = load_first(queries, query * width + at, width - at)
        products = products + left * load_first(bank, row * width + at, width - at)
    score, place = total(products), scores.shape[1] - 1
    if score > scores[query, place]:
        while place > 0 and scores[query, place - 1] < score:
            scores[query, place] = scores[query, place - 1]
            rows[query, place] = rows[query, place - 1]
            place -= 1
        scores[query, place], rows[query, place] = score, row
    return scores[query, -1]


@routine
def _raise_floors(
    tile: NDArray,
    bank_scales: NDArray,
    scales: NDArray,
    slack: float,
    leaders: NDArray,
    floors: NDArray,
) -> None:
    """Without floors, nearly each of the first rows would be confirmed and then pushed out.

    The k-th largest of the groups' best lower bounds is under the k-th score, and close to it. All
    lanes find theirs together, by passing each group's best down a sorted list without a branch.
    """
    for place in range(len(leaders)):
        store(leaders, place * LANES, splat(-np.inf))
    for start in range(0, len(bank_scales), _GROUP):
        best = splat(-np.inf)
        for row in range(start, min(start + _GROUP, len(bank_scales))):
            bounds = (load(tile, row * LANES) - splat(slack)) * splat(bank_scales[row])
            best = maximum(
                best, bounds * load(scales, 0) - splat(1e-37)
            )  # strictly under, at 0 too
        for place in range(len(leaders)):
            held = load(leaders, place * LANES)
            store(leaders, place * LANES, maximum(held, best))
            best = minimum(held, best)
    store(floors, 0, maximum(load(floors, 0), load(leaders, (len(leaders) - 1) * LANES)))


@kernel
def _scan(
    queries: NDArray,
    whole_queries: NDArray,
    query_scales: NDArray,
    bank: NDArray,
    whole_bank: NDArray,
    bank_scales: NDArray,
    slack: float,
    order: NDArray,
    tasks: NDArray,
    workers: int,
    scores: NDArray,
    rows: NDArray,
) -> None:
    depth, k = whole_bank.shape[1], scores.shape[1]
    for worker in prange(workers):
        tile, leaders = scratch(min(k * _OPENING, _LONGEST_OPENING, len(bank) + BLOCK)), scratch(k)
        panel = scratch(depth).view(np.int32)
        scales, floors = scratch(1)[0], scratch(1)[0]
        for task in range(worker, len(tasks), workers):
            first, last, begin, end = tasks[task, 0], tasks[task, 1], tasks[task, 2], tasks[task, 3]
            for lane in range(LANES):
                query = order[min(first + lane, last - 1)]
                scales[lane] = query_scales[query]
                floors[lane] = scores[query, -1] if first + lane < last else np.inf
                for j in range(depth):
                    panel[j, lane] = whole_queries[query, j]
            start = begin
            while start < end:
                stop = min(start + (len(tile) if start == begin else BLOCK), end)
                multiply(tile, whole_bank[start:stop], panel, False)
                if start == begin:
                    _raise_floors(tile, bank_scales[start:stop], scales, slack, leaders, floors)
                for row in range(start, stop):
                    products = load(tile, (row - start) * LANES) + splat(slack)
                    bounds = products * splat(bank_scales[row]) * load(scales, 0)
                    hopeful = lanes_above(bounds, load(floors, 0))
                    while hopeful:
                        lane = lowest_bit(hopeful)
                        kth = _confirm(queries, order[first + lane], bank, row, scores, rows)
                        floors[lane] = max(floors[lane], kth)
                        hopeful &= hopeful - 1
                start = stop
