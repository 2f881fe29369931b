"""Products of tall matrices with small ones, and row normalisation, on a CPU."""

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from fastgda_kernels._cpu.launch import kernel, threads
from fastgda_kernels._cpu.memory import empty
from fastgda_kernels._cpu.tiles import BLOCK, from_panels, multiply, pad_rows, scratch, to_panels
from fastgda_kernels._cpu.vectors import (
    LANES,
    lanes_unequal,
    load,
    load_first,
    lowest_bit,
    set_bits,
    splat,
    store,
    store_first,
)


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b + bias, where `a` is tall, or is a tall matrix transposed. It is read in place."""
    if a.is_contiguous() or not a.T.is_contiguous():
        out = empty(len(a), b.shape[1])
        bias = a.new_zeros(b.shape[1]) if bias is None else bias
        _product(a.contiguous(), to_panels(b.T), pad_rows(bias), threads(), out)
        return out
    # The wider matrix goes into panels: read across its long rows, it would miss every cache.
    swap = len(a) > 4 * max(b.shape[1], LANES)
    narrow, wide = (b, a.T) if swap else (a.T, b)
    parts = empty(threads(), -(-wide.shape[1] // LANES), narrow.shape[1], LANES).zero_()
    _outer_sum(narrow.contiguous(), wide.contiguous(), parts)
    sums = parts.sum(0)
    out = from_panels(sums, len(a)) if swap else sums.transpose(0, 1).flatten(1)[:, : b.shape[1]]
    return out.clone(memory_format=torch.contiguous_format) if bias is None else out + bias


def unit_rows(x: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    unit, inverse_lengths = empty(*x.shape), empty(len(x))
    _unit_rows(x.contiguous(), epsilon, unit, inverse_lengths)
    return unit, inverse_lengths


def unit_rows_gradient(grad: Tensor, unit: Tensor, inverse_lengths: Tensor) -> Tensor:
    out = empty(*unit.shape)
    _unit_rows_gradient(grad.contiguous(), unit, inverse_lengths, out)
    return out


def nonzeros(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    masks = empty(len(x), -(-x.shape[1] // LANES), dtype=torch.int64)
    ends = torch.zeros(len(x) + 1, dtype=torch.int64)
    _mark_nonzeros(x, masks, ends[1:])
    count = int(ends.cumsum_(0)[-1])
    found = empty(count, dtype=torch.int32), empty(count, dtype=torch.int32), empty(count)
    _list_nonzeros(x, masks, ends, *found)
    return found


@kernel
def _mark_nonzeros(x: NDArray, masks: NDArray, counts: NDArray) -> None:
    width = x.shape[1]
    for row in prange(len(x)):
        count = 0
        for part in range(masks.shape[1]):
            values = load_first(x, row * width + part * LANES, width - part * LANES)
            masks[row, part] = mask = lanes_unequal(values, splat(0))
            count += set_bits(mask)
        counts[row] = count


@kernel
def _list_nonzeros(
    x: NDArray, masks: NDArray, starts: NDArray, rows: NDArray, columns: NDArray, values: NDArray
) -> None:
    for row in prange(len(x)):
        place = starts[row]
        for part in range(masks.shape[1]):
            mask = masks[row, part]
            while mask:
                column = part * LANES + lowest_bit(mask)
                rows[place], columns[place], values[place] = row, column, x[row, column]
                place, mask = place + 1, mask & (mask - 1)


@kernel
def _product(x: NDArray, panels: NDArray, bias: NDArray, workers: int, out: NDArray) -> None:
    rows, width = out.shape
    share = (rows + workers - 1) // workers
    for worker in prange(workers):
        tile, stop = scratch(BLOCK), min(worker * share + share, rows)
        for start in range(worker * share, stop, BLOCK):
            block = x[start : min(start + BLOCK, stop)]
            for p in range(len(panels)):
                at = p * LANES
                multiply(tile, block, panels[p], False)
                for i in range(len(block)):
                    row = load(tile, i * LANES) + load(bias, at)
                    store_first(out, (start + i) * width + at, width - at, row)


@kernel
def _outer_sum(a: NDArray, b: NDArray, parts: NDArray) -> None:
    rows, width = b.shape
    share = (rows + len(parts) - 1) // len(parts)
    for worker in prange(len(parts)):
        panel, stop = scratch(BLOCK), min(worker * share + share, rows)
        for start in range(worker * share, stop, BLOCK):
            block = a[start : min(start + BLOCK, stop)]
            for p in range(parts.shape[1]):
                at = p * LANES
                for i in range(len(block)):
                    store(panel, i * LANES, load_first(b, (start + i) * width + at, width - at))
                multiply(parts[worker, p], block.T, panel, True)


@kernel
def _unit_rows(x: NDArray, epsilon: float, unit: NDArray, inverse_lengths: NDArray) -> None:
    for i in prange(len(x)):
        squares = np.float32(0)
        for j in range(x.shape[1]):
            squares += x[i, j] * x[i, j]
        inverse = np.float32(0 if squares == 0 else 1 / max(np.sqrt(squares), epsilon))
        inverse_lengths[i] = inverse
        for j in range(x.shape[1]):
            unit[i, j] = x[i, j] * inverse


@kernel
def _unit_rows_gradient(grad: NDArray, unit: NDArray, inverse: NDArray, out: NDArray) -> None:
    """(g − (g·u) u) / ‖x‖."""
    for i in prange(len(grad)):
        along = np.float32(0)
        for j in range(grad.shape[1]):
            along += grad[i, j] * unit[i, j]
        for j in range(grad.shape[1]):
            out[i, j] = (grad[i, j] - along * unit[i, j]) * inverse[i]
