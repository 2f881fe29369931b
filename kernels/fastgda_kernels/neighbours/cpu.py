"""Neighbour lists on a CPU. The floor of a sum is one cache line of memory traffic per entry."""

import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from fastgda_kernels._cpu.launch import balanced_bounds, kernel, threads
from fastgda_kernels._cpu.memory import empty
from fastgda_kernels._cpu.vectors import FEW, load_few, splat, store_first
from fastgda_kernels.spmm.cpu import gather_few

_AHEAD = 96  # entries between asking for a row and using it
_SHORT = 48  # the longest list that is sorted by insertion


def lists(first: Tensor, second: Tensor, rows: int, index: torch.dtype) -> tuple[Tensor, Tensor]:
    first, second = first.contiguous(), second.to(first.dtype).contiguous()
    pointer = empty(rows + 1, dtype=torch.int64).zero_()
    _count(first, second, threads(), pointer[1:])
    pointer.cumsum_(0)
    repeated, ends = empty(int(pointer[-1]), dtype=index), pointer[:-1].clone()
    bounds = balanced_bounds(pointer)
    _fill(first, second, pointer, bounds, ends, repeated)
    kept = torch.cat([pointer[:1], (ends - pointer[:-1]).cumsum(0)])
    others = empty(int(kept[-1]), dtype=index)
    _pack(repeated, pointer, kept, others)
    return kept, others


def sums(
    pointer: Tensor,
    others: Tensor,
    x: Tensor,
    loop: float,
    scale: Tensor | None,
    base: Tensor | None,
    out: Tensor,
) -> None:
    scale = x.new_empty(0) if scale is None else scale
    base = x[:0] if base is None else base.contiguous()
    _sums(pointer, others, x, loop, scale, base, balanced_bounds(pointer), out)


@kernel
def _count(first: NDArray, second: NDArray, workers: int, counts: NDArray) -> None:
    """Each thread reads every edge and writes only its own rows, so none needs a lock."""
    for worker in prange(workers):
        low, high = len(counts) * worker // workers, len(counts) * (worker + 1) // workers
        for edge in range(len(first)):
            a, b = first[edge], second[edge]
            if a != b and low <= a < high:
                counts[a] += 1
            if a != b and low <= b < high:
                counts[b] += 1


@kernel
def _fill(
    first: NDArray, second: NDArray, pointer: NDArray, bounds: NDArray, ends: NDArray, out: NDArray
) -> None:
    """Row i's distinct neighbours end up in out[pointer[i] : ends[i]]."""
    for worker in prange(len(bounds) - 1):
        low, high = bounds[worker], bounds[worker + 1]
        for edge in range(len(first)):
            a, b = first[edge], second[edge]
            if a != b and low <= a < high:
                out[ends[a]] = b
                ends[a] += 1
            if a != b and low <= b < high:
                out[ends[b]] = a
                ends[b] += 1
        for row in range(low, high):
            part, size = out[pointer[row] : ends[row]], 0
            if len(part) > _SHORT:
                part.sort()
            for other in part:
                place = size
                while place and part[place - 1] > other:
                    place -= 1
                if not place or part[place - 1] != other:
                    for later in range(size, place, -1):
                        part[later] = part[later - 1]
                    part[place] = other
                    size += 1
            ends[row] = pointer[row] + size


@kernel
def _pack(repeated: NDArray, pointer: NDArray, kept: NDArray, others: NDArray) -> None:
    for row in prange(len(kept) - 1):
        for entry in range(kept[row + 1] - kept[row]):
            others[kept[row] + entry] = repeated[pointer[row] + entry]


@kernel
def _sums(
    pointer: NDArray,
    others: NDArray,
    x: NDArray,
    loop: float,
    scale: NDArray,
    base: NDArray,
    bounds: NDArray,
    out: NDArray,
) -> None:
    width, last = x.shape[1], len(others) - 1
    for worker in prange(len(bounds) - 1):
        for row in range(bounds[worker], bounds[worker + 1]):
            for column in range(0, width, FEW):
                count, own = min(width - column, FEW), row * width + column
                sums = load_few(x, own, count) * splat(loop)
                for entry in range(pointer[row], pointer[row + 1]):
                    sums = sums + gather_few(
                        x, others, entry, min(entry + _AHEAD, last), column, count
                    )
                if len(scale):
                    sums = sums * splat(scale[row])
                if len(base):
                    sums = sums + load_few(base, own, count)
                store_first(out, own, count, sums)
