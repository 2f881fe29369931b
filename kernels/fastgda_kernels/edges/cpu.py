"""Per-edge kernels on a CPU."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from fastgda_kernels._cpu.launch import balanced_bounds, kernel, threads
from fastgda_kernels._cpu.memory import empty

_CHUNK = 8192


def group(owner: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """A stable counting sort, which needs no memory beyond its result."""
    pointer, members = empty(size + 1, dtype=torch.int64), empty(len(owner), dtype=owner.dtype)
    _count(owner, threads(), pointer.zero_()[1:])
    pointer.cumsum_(0)
    _place(owner, balanced_bounds(pointer), pointer[:-1].to(owner.dtype, copy=True), members)
    return pointer, members


def reduce(values: Tensor, pointer: Tensor, members: Tensor, largest: bool) -> Tensor:
    out = empty(len(pointer) - 1, values.shape[1])
    _reduce(values, pointer, members, largest, out)
    return out


def broadcast(values: Tensor, owner: Tensor) -> Tensor:
    out = empty(len(owner), values.shape[1])
    _gather(values, owner, 0, out)
    return out


def perturb(flips: Tensor, owner: Tensor, existing: int) -> Tensor:
    out = empty(len(owner))
    _gather(flips[:, None], owner, existing, out[:, None])
    return out


def project_budget(
    x: Tensor, budget: float, total: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Newton's method on the piecewise linear sum, kept in a bracket by bisection."""
    out = empty(len(x))

    def summed(*parts: float) -> list[float]:
        return (
            [*parts] if total is None else total(torch.tensor(parts, dtype=torch.float64)).tolist()
        )

    shift = low = 0.0
    mass, slope, high = summed(*_clamp(x, shift, out), max(x.max().item(), 0) if len(x) else 0)
    if not math.isfinite(high):
        raise ValueError("x holds NaN or infinite values")
    if mass <= budget:
        return out
    # Aim just under the budget, so that rounding each entry to float32 cannot carry the sum over.
    goal, tolerance = budget * (1 - 2e-7), budget * 1e-7
    while abs(mass - goal) > tolerance:
        low, high = (shift, high) if mass > goal else (low, shift)
        shift += (mass - goal) / slope if slope else math.inf
        if not low < shift < high:
            shift = (low + high) / 2
            if not low < shift < high:  # no float64 lies between them
                _clamp(x, high, out)
                break
        mass, slope = summed(*_clamp(x, shift, out))
    return out


@kernel
def _count(owner: NDArray, workers: int, counts: NDArray) -> None:
    """Each thread reads every edge and writes only its own groups, so none needs a lock."""
    for worker in prange(workers):
        low, high = len(counts) * worker // workers, len(counts) * (worker + 1) // workers
        for group in owner:
            if low <= group < high:
                counts[group] += 1


@kernel
def _place(owner: NDArray, bounds: NDArray, ends: NDArray, members: NDArray) -> None:
    for worker in prange(len(bounds) - 1):
        low, high = bounds[worker], bounds[worker + 1]
        for edge, group in enumerate(owner):
            if low <= group < high:
                members[ends[group]] = edge
                ends[group] += 1


@kernel
def _clamp(x: NDArray, shift: float, out: NDArray) -> tuple[float, float]:
    """out = clamp(x − shift, 0, 1). Returns its sum and how many entries are not clamped."""
    chunks = (len(x) + _CHUNK - 1) // _CHUNK
    masses, slopes = np.empty(chunks), np.empty(chunks)
    for c in prange(chunks):
        part, into = x[c * _CHUNK : (c + 1) * _CHUNK], out[c * _CHUNK : (c + 1) * _CHUNK]
        mass = slope = 0.0
        for i in range(len(part)):
            value = part[i] - shift
            clamped = 0.0 if value < 0 else 1.0 if value > 1 else value
            into[i] = clamped
            mass += clamped
            slope += 1.0 if clamped == value else 0.0
        masses[c], slopes[c] = mass, slope
    return masses.sum(), slopes.sum()


@kernel
def _reduce(
    values: NDArray, pointer: NDArray, members: NDArray, largest: bool, out: NDArray
) -> None:
    for group in prange(len(out)):
        for head in range(out.shape[1]):
            result = -np.inf if largest else 0.0
            for at in range(pointer[group], pointer[group + 1]):
                value = values[members[at], head]
                result = max(result, value) if largest else result + value
            out[group, head] = result


@kernel
def _gather(values: NDArray, owner: NDArray, complemented: int, out: NDArray) -> None:
    """out[e] = values[owner[e]], or one minus it for the first `complemented` groups."""
    for edge in prange(len(owner)):
        for head in range(out.shape[1]):
            value = values[owner[edge], head]
            out[edge, head] = 1 - value if owner[edge] < complemented else value
