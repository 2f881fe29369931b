"""Pairwise log-sums and their gradient on a CPU. Each query has a lane; keys stream past.

Exponents are in base 2 inside the kernels. With n queries, m keys and width h, the log-sums cost
2nmh operations and a gradient 4nmh; when the keys are the queries, nmh and 3nmh.
"""

import math

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from fastgda_kernels._cpu.launch import kernel, routine, threads
from fastgda_kernels._cpu.memory import empty
from fastgda_kernels._cpu.tiles import (
    BLOCK,
    from_panels,
    multiply,
    pack_pairs,
    pad_rows,
    scratch,
    to_panels,
)
from fastgda_kernels._cpu.vectors import (
    HAS_BFLOAT16,
    LANES,
    bfloat16_pairs,
    exp2,
    load,
    maximum,
    splat,
    store,
    total,
)

_LOG2_E = math.log2(math.e)
_GROUP = 4  # panels that share one read of a block of keys
_SPAN = 4 * BLOCK  # queries whose weights are mirrored together; half of it is whole panels
_MIRRORED_VALUES = 1 << 26
# Cosines span 2, so below this scale every term survives one shift that all rows share.
_SHARED_SHIFT_SCALE = 28.0


def logsumexp(queries: Tensor, keys: Tensor | None, skip: Tensor, scale: float) -> Tensor:
    mirror = keys is None and scale <= _SHARED_SHIFT_SCALE
    rows = _operand(queries)
    panels = to_panels(rows)
    padded = len(panels) * LANES
    shifts = torch.full((padded,), scale * _LOG2_E if mirror else -1e30, dtype=torch.float32)
    sums = shifts.new_zeros(threads() if mirror else 1, padded)
    columns = rows if keys is None else _operand(keys)
    skip = pad_rows(skip, value=-1)
    _sum(panels, columns, skip, scale * _LOG2_E, mirror, _group(panels), threads(), shifts, sums)
    return ((sums.sum(0).log2() + shifts) / _LOG2_E)[: len(queries)]


def pull(
    queries: Tensor,
    keys: Tensor,
    skip: Tensor,
    scale: float,
    by_query: Tensor | None,
    by_key: Tensor | None,
) -> Tensor:
    panels, width = to_panels(_operand(queries)), queries.shape[1]
    blocks = _operand(to_panels(keys.float(), BLOCK).to(keys.dtype))
    out = empty(len(panels), width, LANES)
    skip, terms = pad_rows(skip, value=-1), (*_base_two(by_query), *_base_two(by_key))
    mirror = by_query is not None and by_key is not None and _mirroring_pays(keys)
    across = _across(keys if mirror else keys[:0], panels.dtype)
    mirrored = empty(threads(), across.shape[1], len(keys) * mirror, LANES).zero_()
    group = _SPAN // LANES if mirror else _group(panels)
    operands = panels, _operand(keys), blocks, across
    _pull(*operands, skip, scale * _LOG2_E, *terms, group, out, mirrored)
    result = from_panels(out, len(queries))
    if mirror:
        for part in mirrored:
            for columns, chunk in zip(result.split(LANES, 1), part, strict=True):
                columns += chunk[:, : columns.shape[1]]
    return result


def _mirroring_pays(keys: Tensor) -> bool:
    """It needs whole vectors, work for every thread, and a copy of the result for each."""
    enough = keys.shape[1] > LANES and len(keys) >= 4 * _SPAN * threads()
    return enough and threads() * keys.numel() <= _MIRRORED_VALUES


def _across(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Each span of rows as panels of its columns. 16-bit rows pair with those half a span on."""
    chunks = -(-x.shape[1] // LANES)
    x = torch.nn.functional.pad(x.float(), (0, -x.shape[1] % LANES, 0, -len(x) % _SPAN))
    spans = x.view(len(x) // _SPAN, _SPAN, chunks, LANES).transpose(1, 2)
    if dtype == torch.float32:
        return spans.contiguous()
    low, high = spans.bfloat16().float().view(torch.int32).chunk(2, 2)
    return ((low >> 16) & 0xFFFF | high).contiguous().view(dtype)


def _operand(x: Tensor) -> Tensor:
    if x.dtype == torch.float32 or not HAS_BFLOAT16:
        return x.float().contiguous()
    return pack_pairs(x.bfloat16())


def _base_two(terms: Tensor | None) -> tuple[Tensor, Tensor]:
    if terms is None:
        nothing = torch.empty(0, dtype=torch.float32)
        return nothing, nothing
    return pad_rows(terms[0] * _LOG2_E), pad_rows(terms[1])


def _group(panels: Tensor) -> int:
    return max(1, min(_GROUP, len(panels) // (8 * threads())))


@routine
def _similarities(tile: NDArray, panel: NDArray, block: NDArray, start: int, skip: NDArray) -> None:
    """tile[j, lane] = block[j] · query[lane], or −inf for the key that the query skips."""
    multiply(tile, block, panel, False)
    for lane in range(LANES):
        if 0 <= skip[lane] - start < len(block):
            tile[skip[lane] - start, lane] = -np.inf


@kernel
def _sum(
    panels: NDArray,
    keys: NDArray,
    skip: NDArray,
    scale: float,
    mirror: bool,
    group: int,
    workers: int,
    shifts: NDArray,
    sums: NDArray,
) -> None:
    """Row i's sum is Σ_w sums[w, i] · 2^shifts[i].

    With `mirror`, a group of queries meets only the keys from its own first row on, and each term
    beyond the group also counts for the key's row. Otherwise the shifts follow a running maximum.
    """
    for worker in prange(workers):
        tile, factor = scratch(BLOCK), splat(scale)
        mine = sums[np.int64(worker) if mirror else 0]
        for first in range(worker * group, len(panels), workers * group):
            stop = min(first + group, len(panels))
            for start in range(first * LANES if mirror else 0, len(keys), BLOCK):
                block = keys[start : start + BLOCK]
                for p in range(first, stop):
                    at = p * LANES
                    _similarities(tile, panels[p], block, start, skip[at:])
                    before = shift = load(shifts, at)
                    if not mirror:
                        for j in range(len(block)):
                            shift = maximum(shift, load(tile, j * LANES) * factor)
                        store(shifts, at, shift)
                    added = splat(0.0)
                    for j in range(len(block)):
                        terms = exp2(load(tile, j * LANES) * factor - shift)
                        added = added + terms
                        if mirror and start + j >= stop * LANES:
                            mine[start + j] += total(terms)
                    store(mine, at, load(mine, at) * exp2(before - shift) + added)


@routine
def _pull_keys(weights: NDArray, count: int, across: NDArray, sums: NDArray, start: int) -> None:
    """Add weights[:count] @ the span's queries to the sums of the keys from `start` on."""
    depth = across.shape[1]
    if depth < _SPAN:
        for j in range(count):
            for at in range(j * _SPAN, j * _SPAN + depth, LANES):
                store(weights, at, bfloat16_pairs(load(weights, at), load(weights, at + depth)))
    rows = weights.view(across.dtype).reshape(BLOCK, _SPAN)[:count, :depth]
    for chunk in range(len(across)):
        multiply(sums[chunk, start:], rows, across[chunk], True)


@kernel
def _pull(
    panels: NDArray,
    keys: NDArray,
    blocks: NDArray,
    across: NDArray,
    skip: NDArray,
    scale: float,
    query_logs: NDArray,
    query_grads: NDArray,
    key_logs: NDArray,
    key_grads: NDArray,
    group: int,
    out: NDArray,
    mirrored: NDArray,
) -> None:
    """out[p] += blockᵀ @ weights for each block of keys; `blocks` holds the keys transposed.

    Given `across`, the weights are symmetric. A span of queries then meets only the keys from its
    own first row on, and the weights beyond the span also serve those keys, in `mirrored`.
    """
    paired, mirror, workers = blocks.shape[2] < BLOCK, len(across) > 0, len(mirrored)
    for worker in prange(workers):
        tile, wide, factor = scratch(BLOCK), scratch(BLOCK * _SPAN // LANES), splat(scale)
        operand = tile.view(panels.dtype)
        for first in range(worker * group, len(panels), workers * group):
            begin = first * LANES if mirror else 0
            for start in range(begin, len(keys), BLOCK):
                block, beyond = keys[start : start + BLOCK], mirror and start >= begin + _SPAN
                for p in range(first, min(first + group, len(panels))):
                    at = p * LANES
                    _similarities(tile, panels[p], block, start, skip[at:])
                    previous = splat(0.0)
                    for j in range(BLOCK):
                        logits, weights = load(tile, j * LANES) * factor, splat(0.0)
                        if j < len(block) and len(query_logs):
                            weights = load(query_grads, at) * exp2(logits - load(query_logs, at))
                        if j < len(block) and len(key_logs):
                            terms = exp2(logits - splat(key_logs[start + j]))
                            weights = weights + splat(key_grads[start + j]) * terms
                        if beyond:
                            store(wide, j * _SPAN + at - begin, weights)
                        if not paired:
                            store(tile, j * LANES, weights)
                        elif j % 2:
                            store(tile, j // 2 * LANES, bfloat16_pairs(previous, weights))
                        previous = weights
                    multiply(out[p], blocks[start // BLOCK], operand, start > begin)
                if beyond:
                    _pull_keys(wide, len(block), across[first // group], mirrored[worker], start)
