# mypy: allow-untyped-defs
"""Per-edge kernels in Triton.

The projection looks for its shift γ among the float32 numbers, whose bits rise with their values.
Each pass weighs 16 evenly spaced bit patterns and keeps one of the 15 gaps, so 8 passes end on two
neighbouring floats (15⁸ > 2³¹), whatever the data, and the host never looks at a result.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastgda_kernels._gpu import OPTIONS
from fastgda_kernels.spmm.gpu import fold

_BLOCK = 4096
_PASSES = 8
_SEARCH = OPTIONS | {"POINTS": 16, "PROGRAMS": 256, "BLOCK": _BLOCK, "num_warps": 8}


def reduce(values: Tensor, pointer: Tensor, members: Tensor, largest: bool) -> Tensor:
    return fold(values, pointer, members, largest=largest)[0]


@triton.jit(do_not_specialize=["size", "complemented"])
def _gather(values, owner, out, size, heads, complemented, BLOCK: tl.constexpr):
    """out[e] = values[owner[e]], or one minus it for the first `complemented` groups."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    group = tl.load(owner + at // heads, at < size, 0).to(tl.int64)
    value = tl.load(values + group * heads + at % heads, at < size)
    tl.store(out + at, tl.where(group < complemented, 1 - value, value), at < size)


def broadcast(values: Tensor, owner: Tensor, complemented: int = 0) -> Tensor:
    out = values.new_empty(len(owner), values.shape[1])
    with torch.cuda.device_of(values):
        _gather[(triton.cdiv(out.numel(), 512),)](
            values, owner, out, out.numel(), values.shape[1], complemented, 512, **OPTIONS
        )
    return out


def perturb(flips: Tensor, owner: Tensor, existing: int) -> Tensor:
    return broadcast(flips[:, None], owner, existing)[:, 0]


@triton.jit
def _shifted(x, bits):
    """clamp(x − γ, 0, 1), where γ has these bits, or is the largest float. A NaN stays one."""
    shift = tl.minimum(bits, 0x7F7FFFFF).to(tl.int32).to(tl.float32, bitcast=True)
    return tl.clamp(x - shift, 0.0, 1.0, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _gap(masses, budget, POINTS: tl.constexpr, PROGRAMS: tl.constexpr):
    """The gap of a finished pass where the mass falls to the budget, and the mass at its ends."""
    points = tl.arange(0, POINTS)
    mass = tl.sum(tl.load(masses + tl.arange(0, PROGRAMS)[:, None] * POINTS + points[None, :]), 0)
    gap = tl.max(tl.where((mass > budget) & (points < POINTS - 1), points, 0))
    above = tl.sum(tl.where(points == gap, mass, 0.0))
    below = tl.sum(tl.where(points == gap + 1, mass, 0.0))
    return gap.to(tl.int64), above, below


@triton.jit(do_not_specialize=["size", "done", "step"])
def _weigh(
    x, masses, lows, size, budget, done, step,
    POINTS: tl.constexpr, PROGRAMS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Pass done + 1: this program's part of Σ clamp(x − γ, 0, 1), for γ = low + point · step."""
    program, points = tl.program_id(0), tl.arange(0, POINTS)
    gap, _, _ = _gap(masses + done * PROGRAMS * POINTS, budget, POINTS, PROGRAMS)
    low = tl.load(lows + done) + gap * step * (POINTS - 1)
    tl.store(lows + done + 1, low, program == 0)

    bits = low + points.to(tl.int64) * step
    mass = tl.zeros((POINTS,), tl.float64)
    for start in range(program.to(tl.int64) * BLOCK, size, PROGRAMS * BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + at, at < size, 0.0)
        mass += tl.sum(_shifted(values[None, :], bits[:, None]), 1).to(tl.float64)
    tl.store(masses + ((done + 1) * PROGRAMS + program) * POINTS + points, mass)


@triton.jit(do_not_specialize=["size"])
def _project(
    x, masses, low, out, size, budget,
    POINTS: tl.constexpr, PROGRAMS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """γ lies between two neighbouring floats, where the mass is linear: blend their results."""
    gap, above, below = _gap(masses, budget, POINTS, PROGRAMS)
    bits = tl.load(low) + gap
    share = tl.clamp(((budget - below) / tl.maximum(above - below, 1e-30)).to(tl.float32), 0.0, 1.0)
    for start in range(tl.program_id(0).to(tl.int64) * BLOCK, size, PROGRAMS * BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + at, at < size, 0.0)
        more, less = _shifted(values, bits), _shifted(values, bits + 1)
        tl.store(out + at, tl.where(above > budget, less + share * (more - less), more), at < size)


def project_budget(x: Tensor, budget: float) -> Tensor:
    size, points, programs = len(x), _SEARCH["POINTS"], _SEARCH["PROGRAMS"]
    # Pass 0 is made up: its masses are zero, so the search starts from γ = 0.
    masses = x.new_zeros(_PASSES + 1, programs, points, dtype=torch.float64)
    lows, out = x.new_zeros(_PASSES + 1, dtype=torch.int64), torch.empty_like(x)
    grid = (min(triton.cdiv(size, _BLOCK), programs),)
    with torch.cuda.device_of(x):
        for done in range(_PASSES):
            step = (points - 1) ** (_PASSES - 1 - done)
            _weigh[grid](x, masses, lows, size, budget, done, step, **_SEARCH)
        _project[grid](x, masses[-1], lows[-1], out, size, budget, **_SEARCH)
    return out
