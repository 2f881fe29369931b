"""Compiling Numba kernels, and calling them on tensors with torch's threads."""

import os
import threading
from bisect import bisect_left
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, wraps
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_njit: Any = numba.njit  # its annotations lack some of its options
# Sums may be reordered and fused; infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# Only the explicit loop is parallel: Numba's other rewrites cost compile time.
_ONLY_PRANGE = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)
_forked = False
_launching = threading.Lock()


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return _njit(no_cpython_wrapper=True, **_OPTIONS)(function)


@routine
def element(index: NDArray, place: int) -> int:
    """index[place], as unsigned numbers: Numba would test each for counting from the end."""
    return np.uint64(index[np.uint64(place)])  # type: ignore[return-value]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function with a `prange` loop. Tensor arguments reach it as arrays, uncopied."""

    @wraps(function)
    def launch(*args: Any) -> Any:
        if not _forked:
            numba.set_num_threads(threads())
        arrays = (a.detach().numpy() if isinstance(a, Tensor) else a for a in args)
        with nullcontext() if _forked else _turn():
            return _compiled(function, not _forked)(*arrays)

    return launch


@cache
def _compiled(function: Callable[..., Any], parallel: bool) -> Any:
    if not parallel:  # Numba's cache tells functions apart by name, not by options
        function = FunctionType(function.__code__, function.__globals__)
        function.__qualname__ += "_serial"
    compiled = _njit(parallel=parallel and dict(_ONLY_PRANGE), nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable folder, as in a read-only container
        compiled.enable_caching()
    return compiled


def threads() -> int:
    """How many threads a kernel runs on: torch's number, so that one setting governs both."""
    available = 1 if _forked else _start_threads()
    return min(torch.get_num_threads(), available)


def balanced_bounds(pointer: Tensor) -> NDArray:
    """Bounds that give each thread as many rows plus entries, however skewed the degrees."""
    starts, rows, workers = pointer.numpy(), range(len(pointer)), threads()
    work = int(starts[-1]) + rows[-1]
    goals = (work * worker // workers for worker in range(workers + 1))
    return np.array([bisect_left(rows, goal, key=lambda i: starts[i] + i) for goal in goals])


def _turn() -> AbstractContextManager[Any]:
    """Numba's fallback layer, the usual one on macOS, aborts if two threads launch at once."""
    return _launching if numba.threading_layer() == "workqueue" else nullcontext()


@cache
def _start_threads() -> int:
    # Numba shares torch's OpenMP runtime and resets its thread count on start.
    chosen = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(chosen)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)
    return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def _note_fork() -> None:
    """OpenMP's threads do not survive a fork, and Numba ends a child that asks for them."""
    global _forked
    _forked = True
