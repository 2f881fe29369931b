"""Sparse aggregation on a CPU. The floor is one gathered row of memory traffic per entry."""

from typing import Any

import numpy as np
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from fastgda_kernels._cpu.launch import balanced_bounds, element, kernel, routine
from fastgda_kernels._cpu.memory import empty
from fastgda_kernels._cpu.vectors import (
    FEW,
    LANES,
    load,
    load_few,
    load_first,
    prefetch,
    prefetch_line,
    splat,
    store,
    store_first,
    total,
)

_AHEAD = 12  # entries between asking for a row and using it
_FAR_AHEAD = 64  # the same for a weight or a short row
_SHORT = 32  # columns
_CACHED = 1 << 22  # numbers of x, up to which memory is not what a gather waits for


def aggregate(
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None,
    pointer: Tensor,
    entries: Tensor,
    others: Tensor,
) -> Tensor:
    out = empty(len(pointer) - 1, x.shape[1])
    bias = x.new_zeros(x.shape[1]) if bias is None else bias.contiguous()
    _aggregate(weights, x, bias, pointer, entries, others, balanced_bounds(pointer), out)
    return out


def gradients(
    weights: Tensor, grad: Tensor, x: Tensor, pointer: Tensor, entries: Tensor, others: Tensor
) -> tuple[Tensor, Tensor]:
    to_weights, to_x = empty(*weights.shape), empty(*x.shape)
    _gradients(
        weights, grad, x, pointer, entries, others, balanced_bounds(pointer), to_weights, to_x
    )
    return to_weights, to_x


@routine
def _gather(x: NDArray, others: NDArray, a: int, at: int, count: int) -> Any:
    """`count` columns from `at` of the row others[a], having asked for a later entry's."""
    width, ahead = x.shape[1], min(a + _AHEAD, len(others) - 1)
    prefetch(x, np.int64(element(others, ahead)) * width + at, count)
    return load_first(x, np.int64(element(others, a)) * width + at, count)


@routine
def gather_few(x: NDArray, others: NDArray, a: int, ahead: int, at: int, count: int) -> Any:
    """The same for at most FEW columns. Even a masked lane waits for its cache line."""
    width = x.shape[1]
    prefetch_line(x, np.int64(element(others, ahead)) * width + at)
    prefetch_line(x, np.int64(element(others, ahead)) * width + at + FEW - 1)
    return load_few(x, np.int64(element(others, a)) * width + at, count)


@routine
def _four_vectors(
    weights: NDArray,
    x: NDArray,
    bias: NDArray,
    entries: NDArray,
    others: NDArray,
    places: tuple[int, int],
    head: int,
    at: int,
    is_far: bool,
    out: NDArray,
    row: int,
) -> None:
    """One row's sums from column `at`. An entry's index and weight are read once for all four."""
    width, last = x.shape[1], len(others) - 1
    s0, s1 = load(bias, at), load(bias, at + LANES)
    s2, s3 = load(bias, at + 2 * LANES), load(bias, at + 3 * LANES)
    for a in range(places[0], places[1]):
        if is_far:
            ahead = np.int64(element(entries, min(a + _FAR_AHEAD, last)))
            prefetch_line(weights, ahead * weights.shape[1])
        coming = np.int64(element(others, min(a + _AHEAD, last))) * width + at
        for vector in range(4):
            prefetch(x, coming + vector * LANES, LANES)
        weight = splat(weights[element(entries, a), head])
        start = np.int64(element(others, a)) * width + at
        s0, s1 = s0 + weight * load(x, start), s1 + weight * load(x, start + LANES)
        s2, s3 = s2 + weight * load(x, start + 2 * LANES), s3 + weight * load(x, start + 3 * LANES)
    for vector, sums in enumerate((s0, s1, s2, s3)):
        store(out, row * width + at + vector * LANES, sums)


@kernel
def _aggregate(
    weights: NDArray,
    x: NDArray,
    bias: NDArray,
    pointer: NDArray,
    entries: NDArray,
    others: NDArray,
    bounds: NDArray,
    out: NDArray,
) -> None:
    width, heads = x.shape[1], weights.shape[1]
    span, last = width // heads, len(others) - 1
    is_far = x.size > _CACHED
    is_short = span <= (_SHORT if is_far else FEW)
    for worker in prange(len(bounds) - 1):
        for row in range(bounds[worker], bounds[worker + 1]):
            for head in range(heads if is_short else 0):
                for at in range(head * span, head * span + span, FEW):
                    count = min(head * span + span - at, FEW)
                    sums = load_few(bias, at, count)
                    for a in range(pointer[row], pointer[row + 1]):
                        ahead = min(a + _FAR_AHEAD, last)
                        prefetch_line(weights, np.int64(element(entries, ahead)) * heads)
                        weight = splat(weights[element(entries, a), head])
                        sums = sums + weight * gather_few(x, others, a, ahead, at, count)
                    store_first(out, row * width + at, count, sums)
            for head in range(0 if is_short else heads):
                rest = head * span + span - span % (4 * LANES)
                for at in range(head * span, rest, 4 * LANES):
                    places = pointer[row], pointer[row + 1]
                    _four_vectors(
                        weights, x, bias, entries, others, places, head, at, is_far, out, row
                    )
                for at in range(rest, head * span + span, LANES):
                    count = head * span + span - at
                    sums = load_first(bias, at, count)
                    for a in range(pointer[row], pointer[row + 1]):
                        if is_far:
                            ahead = min(a + _FAR_AHEAD, last)
                            prefetch_line(weights, np.int64(element(entries, ahead)) * heads)
                        weight = splat(weights[element(entries, a), head])
                        sums = sums + weight * _gather(x, others, a, at, count)
                    store_first(out, row * width + at, count, sums)


@kernel
def _gradients(
    weights: NDArray,
    grad: NDArray,
    x: NDArray,
    pointer: NDArray,
    entries: NDArray,
    others: NDArray,
    bounds: NDArray,
    to_weights: NDArray,
    to_x: NDArray,
) -> None:
    width, heads = x.shape[1], weights.shape[1]
    span, in_order = width // heads, np.zeros_like(weights)
    for worker in prange(len(bounds) - 1):
        for row in range(bounds[worker], bounds[worker + 1]):
            for head in range(heads):
                for at in range(head * span, head * span + span, LANES):
                    count = head * span + span - at
                    own, sums = load_first(x, row * width + at, count), splat(0.0)
                    for a in range(pointer[row], pointer[row + 1]):
                        other = _gather(grad, others, a, at, count)
                        sums = sums + splat(weights[element(entries, a), head]) * other
                        in_order[np.uint64(a), head] += total(own * other)
                    store_first(to_x, row * width + at, count, sums)
    # One thread scatters: several would fight over each cache line, and take longer.
    for head in range(heads):
        for a in range(len(entries)):
            to_weights[element(entries, a), head] = in_order[a, head]
