# mypy: allow-untyped-defs
"""Messages in Triton, without atomics. A program owns some rows and some of a head's columns."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastgda_kernels._gpu import OPTIONS
from fastgda_kernels.messages.walk import Walk, Wanted

_ROWS, _COLUMNS = 32, 32
# The most features, and the entries that are then in flight at once. From 16 entries, Triton would
# make the sum over features a matrix product, which is too thin for the tensor cores.
_TILES = ((4, 8), (32, 2))
_OPTIONS = OPTIONS | {"maxnreg": 168}


@triton.jit(do_not_specialize=["rows", "span", "depth", "own_step", "other_step", "probe_step"])
def _walk(
    pointer, entries, others, own, other, probes, features, matrix, weights,
    sums, dots, slopes, parts, rows, span, depth, slope, own_step, other_step, probe_step,
    PROBES_ARE_OWN: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr,
    BLOCK_F: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    """Tiles are (entries, features, columns)."""
    first, head, block = tl.program_id(0).to(tl.int64) * ROWS, tl.program_id(1), tl.program_id(2)
    heads, inside = tl.num_programs(1), block * BLOCK_D + tl.arange(0, BLOCK_D)[None, None, :]
    columns, is_column, width = head * span + inside, inside < span, heads * span
    steps, f = tl.arange(0, STEP)[:, None, None], tl.arange(0, BLOCK_F)[None, :, None]
    if features is not None:
        lines = tl.load(matrix + f * width + columns, (f < depth) & is_column, 0.0)
    to_lines = tl.zeros((1, BLOCK_F, BLOCK_D), tl.float32)
    for row in range(first, tl.minimum(first + ROWS, rows)):
        start, stop = tl.load(pointer + row), tl.load(pointer + row + 1)
        own_row = tl.load(own + row * own_step + columns, is_column, 0.0)
        row_sums = tl.zeros((STEP, 1, BLOCK_D), tl.float32)
        row_slopes = tl.zeros((STEP, 1, BLOCK_D), tl.float32)
        for at in range(start, stop, STEP):
            is_entry = at + steps < stop
            edge = tl.load(entries + at + steps, is_entry, 0).to(tl.int64)
            node = tl.load(others + at + steps, is_entry, 0).to(tl.int64)
            z = own_row + tl.load(other + node * other_step + columns, is_entry & is_column, 0.0)
            if features is not None:
                values = tl.load(features + edge * depth + f, is_entry & (f < depth), 0.0)
                z += tl.sum(values * lines, 1, keep_dims=True)
            gate = tl.where(z > 0, 1.0, slope)
            probe = (row + 0 * node if PROBES_ARE_OWN else node) * probe_step + columns
            pull = gate * tl.load(probes + probe, is_entry & is_column, 0.0)
            if dots is not None:
                place = (edge * heads + head) * tl.num_programs(2) + block
                tl.store(dots + place, tl.sum(pull * z, 2, keep_dims=True), is_entry)
            if weights is not None:
                weight = tl.load(weights + edge * heads + head, is_entry, 0.0)
                row_sums += weight * gate * z
                row_slopes += weight * pull
                if parts is not None:
                    to_lines += tl.sum(values * (weight * pull), 0, keep_dims=True)
        if sums is not None:
            tl.store(sums + row * width + columns, tl.sum(row_sums, 0, keep_dims=True), is_column)
        if slopes is not None:
            found = tl.sum(row_slopes, 0, keep_dims=True)
            tl.store(slopes + row * width + columns, found, is_column)
    if parts is not None:
        place = (first // ROWS * depth + f) * width + columns
        tl.store(parts + place, to_lines, (f < depth) & is_column)


def run(walk: Walk, wanted: Wanted) -> tuple[Tensor, ...]:
    rows, like, heads = len(walk.pointer) - 1, walk.other, walk.heads
    depth, width = walk.matrix.shape
    grid = triton.cdiv(rows, _ROWS), heads, triton.cdiv(width // heads, _COLUMNS)
    sums, slopes = (like.new_empty(rows * want, width) for want in (wanted.sums, wanted.slopes))
    dots = like.new_empty(len(walk.entries) * wanted.dots, heads, grid[2])
    parts = like.new_empty(grid[0] * wanted.matrix, depth, width)
    most, step = next(tile for tile in _TILES if depth <= tile[0])
    optional = (x if x.numel() else None for x in (*walk[6:9], sums, dots, slopes, parts))
    with torch.cuda.device_of(like):
        _walk[grid](
            *walk[:6], *optional, rows, width // heads, depth, walk.slope, *walk.steps(),
            walk.probes_are_own, _ROWS, step, most, _COLUMNS, **_OPTIONS,
        )  # fmt: skip
    return sums, dots.sum(2), slopes, parts.sum(0)
