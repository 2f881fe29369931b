"""The matrix product under every dense CPU kernel: a block of rows times one panel.

A panel is a (depth, LANES) array: LANES rows of a matrix, transposed, so that each has a lane.
What a kernel keeps per row (a running sum, a threshold) is then one vector.
"""

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from fastgda_kernels._cpu.launch import kernel, routine
from fastgda_kernels._cpu.memory import empty
from fastgda_kernels._cpu.vectors import (
    LANES,
    broadcast,
    empty_sums,
    load,
    multiply_add,
    store,
    to_floats,
)

BLOCK = 96  # rows per tile: a multiple of the six in registers, and a (BLOCK, LANES) tile fits L1


@routine
def multiply(out: NDArray, a: NDArray, panel: NDArray, add: bool) -> None:
    """out[:m] = a @ panel[:depth], plus out[:m] if `add`. `a` is (m, depth), of any strides.

    `out` is (≥ m, LANES) float32. The operands are float32 or packed pairs: see `multiply_add`.
    """
    rows, depth = a.shape
    row_step, step = a.strides[0] // 4, a.strides[1] // 4
    for row in range(0, rows, 6):
        # Past the end, the last row is computed again and not stored.
        last = rows - 1 - row
        at = row * row_step
        o1, o2, o3 = min(1, last) * row_step, min(2, last) * row_step, min(3, last) * row_step
        o4, o5 = min(4, last) * row_step, min(5, last) * row_step
        s0 = s1 = s2 = s3 = s4 = s5 = empty_sums(a)
        for k in range(depth):
            b = load(panel, k * LANES)
            s0 = multiply_add(s0, broadcast(a, at), b)
            s1 = multiply_add(s1, broadcast(a, at + o1), b)
            s2 = multiply_add(s2, broadcast(a, at + o2), b)
            s3 = multiply_add(s3, broadcast(a, at + o3), b)
            s4 = multiply_add(s4, broadcast(a, at + o4), b)
            s5 = multiply_add(s5, broadcast(a, at + o5), b)
            at += step
        sums = (s0, s1, s2, s3, s4, s5)
        for i in range(6):
            if i <= last:
                to = (row + i) * LANES
                store(out, to, to_floats(sums[i]) + load(out, to) if add else to_floats(sums[i]))


@routine
def scratch(rows: int) -> NDArray:
    """A zeroed (rows, LANES) float32 array that starts on a cache line."""
    room = np.zeros(rows * LANES + 16, np.float32)
    skip = (-np.int64(room.ctypes.data) % 64) // 4
    return room[skip : skip + rows * LANES].reshape(rows, LANES)


def pad_rows(x: Tensor, multiple: int = LANES, value: float = 0) -> Tensor:
    """`x`, contiguous, with rows of `value` added up to a multiple."""
    missing = -len(x) % multiple
    return torch.cat([x, x.new_full((missing, *x.shape[1:]), value)]) if missing else x.contiguous()


def to_panels(x: Tensor, lanes: int = LANES) -> Tensor:
    """(n, depth) → (⌈n / lanes⌉, depth, lanes), padded with zeros. Elements have 32 bits."""
    panels = empty(-(-len(x) // lanes), x.shape[1], lanes, dtype=x.dtype)
    _transpose(x.contiguous().view(torch.int32), panels.view(torch.int32), True)
    return panels


def from_panels(panels: Tensor, rows: int) -> Tensor:
    x = empty(rows, panels.shape[1], dtype=panels.dtype)
    _transpose(x.view(torch.int32), panels.contiguous().view(torch.int32), False)
    return x


@kernel
def _transpose(x: NDArray, panels: NDArray, fill_panels: bool) -> None:
    """Several times faster than torch's strided copy."""
    _, depth, lanes = panels.shape
    for p in prange(len(panels)):
        rows, panel = x[p * lanes : p * lanes + lanes], panels[p]
        for j in range(depth):
            if fill_panels:
                for lane in range(lanes):
                    panel[j, lane] = rows[lane, j] if lane < len(rows) else 0
            else:
                for lane in range(len(rows)):
                    rows[lane, j] = panel[j, lane]


def pack_pairs(x: Tensor) -> Tensor:
    """bfloat16 (…, depth) → uint32 (…, ⌈depth / 2⌉), as `multiply` takes it."""
    even = torch.nn.functional.pad(x, (0, 1)) if x.shape[-1] % 2 else x.contiguous()
    return even.view(torch.uint32)
