"""Messages on a CPU. The floor is one gathered row per edge, and F + 2 operations on each value."""

import numpy as np
import torch.nn.functional as F
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from fastgda_kernels._cpu.launch import balanced_bounds, element, kernel
from fastgda_kernels._cpu.memory import empty
from fastgda_kernels._cpu.tiles import scratch
from fastgda_kernels._cpu.vectors import (
    LANES,
    broadcast,
    load,
    load_first,
    prefetch,
    splat,
    store,
    store_first,
    total,
    where_positive,
)
from fastgda_kernels.messages.walk import Walk, Wanted

_AHEAD = 6  # entries between asking for a row and using it


def run(walk: Walk, wanted: Wanted) -> tuple[Tensor, ...]:
    rows, width, heads = len(walk.pointer) - 1, walk.other.shape[1], walk.heads
    span, bounds = width // heads, balanced_bounds(walk.pointer)
    sums, slopes = (empty(rows * want, width) for want in (wanted.sums, wanted.slopes))
    dots = empty(len(walk.entries) * wanted.dots, heads)
    # Each head is padded to whole vectors, and a vector's rows of the matrix lie together.
    padded = F.pad(walk.matrix.unflatten(1, (heads, span)), (0, -span % LANES))
    matrix = padded.unflatten(2, (-(-span // LANES), LANES)).permute(1, 2, 0, 3).contiguous()
    parts = matrix.new_zeros(len(bounds) - 1, *matrix.shape)
    settings = np.float32(walk.slope), walk.probes_are_own, wanted.matrix, *walk.steps()
    _walk(*walk[:7], matrix, walk.weights, *settings, bounds, sums, dots, slopes, parts)
    return sums, dots, slopes, parts.sum(0).permute(2, 0, 1, 3).flatten(2)[..., :span].flatten(1)


@kernel
def _walk(
    pointer: NDArray,
    entries: NDArray,
    others: NDArray,
    own: NDArray,
    other: NDArray,
    probes: NDArray,
    features: NDArray,
    matrix: NDArray,
    weights: NDArray,
    slope: float,
    probes_are_own: bool,
    wants_matrix: bool,
    own_step: int,
    other_step: int,
    probe_step: int,
    bounds: NDArray,
    sums: NDArray,
    dots: NDArray,
    slopes: NDArray,
    parts: NDArray,
) -> None:
    (heads, vectors, depth, _), width = matrix.shape, other.shape[1]
    span, last = width // heads, len(others) - 1
    wants_sums, wants_dots, wants_slopes = len(sums) > 0, len(dots) > 0, len(slopes) > 0
    is_weighted = wants_sums or wants_slopes or wants_matrix
    for worker in prange(len(bounds) - 1):
        row_sums = scratch(heads * vectors)
        row_slopes = scratch(heads * vectors)
        part = parts[worker]
        for row in range(bounds[worker], bounds[worker + 1]):
            for a in range(pointer[row], pointer[row + 1]):
                edge, node = np.int64(element(entries, a)), np.int64(element(others, a))
                coming = np.int64(element(others, min(a + _AHEAD, last)))
                probe = (row if probes_are_own else node) * probe_step
                for head in range(heads):
                    weight = broadcast(weights, edge * heads + head) if is_weighted else splat(0)
                    products = splat(0)
                    for vector in range(vectors):
                        at, count = head * span + vector * LANES, span - vector * LANES
                        place = (head * vectors + vector) * LANES
                        prefetch(other, coming * other_step + at, count)
                        if not probes_are_own:
                            prefetch(probes, coming * probe_step + at, count)
                        z = load_first(own, row * own_step + at, count)
                        z = z + load_first(other, node * other_step + at, count)
                        for f in range(depth):
                            line = load(matrix, place * depth + f * LANES)
                            z = z + broadcast(features, edge * depth + f) * line
                        gate = where_positive(z, splat(1), splat(slope))
                        pull = gate * load_first(probes, probe + at, count)
                        products = products + pull * z
                        if wants_sums:
                            store(row_sums, place, load(row_sums, place) + weight * gate * z)
                        if wants_slopes:
                            store(row_slopes, place, load(row_slopes, place) + weight * pull)
                        for f in range(depth if wants_matrix else 0):
                            to = place * depth + f * LANES
                            value = broadcast(features, edge * depth + f)
                            store(part, to, load(part, to) + value * (weight * pull))
                    if wants_dots:
                        dots[np.uint64(edge), head] = total(products)
            for head in range(heads if is_weighted else 0):
                for vector in range(vectors):
                    at, count = row * width + head * span + vector * LANES, span - vector * LANES
                    place = (head * vectors + vector) * LANES
                    if wants_sums:
                        store_first(sums, at, count, load(row_sums, place))
                        store(row_sums, place, splat(0))
                    if wants_slopes:
                        store_first(slopes, at, count, load(row_slopes, place))
                        store(row_slopes, place, splat(0))
