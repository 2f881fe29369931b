"""Which implementation of a kernel runs.

Each kernel has three modules with the same functions: `cpu` (Numba), `gpu` (Triton) and `plain`
(chunked torch, for float64, for other devices, and for a GPU where Triton cannot compile).
"""

import importlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor

Backend = Literal["cpu", "gpu", "plain"]

_log = logging.getLogger("fastgda")
_forced: Backend | None = None


def select(package: str, tensor: Tensor) -> Any:
    """The module of the kernel `package` that serves `tensor`."""
    return _module(package, backend_for(tensor))


def backend_for(tensor: Tensor) -> Backend:
    if tensor.dtype == torch.float64:
        return "plain"
    if _forced:
        return _forced
    if tensor.is_cpu:
        return "cpu"
    return "gpu" if tensor.is_cuda and triton_works(tensor.device) else "plain"


def with_float64(device: torch.device) -> torch.device:
    """That device, or the host in place of one that has no float64, as Apple's GPUs do not."""
    return torch.device("cpu") if torch.empty(0, device=device).is_mps else device


@contextmanager
def force(backend: Backend) -> Iterator[None]:
    """Use one back end in the whole process. With TRITON_INTERPRET=1, "gpu" takes CPU tensors."""
    global _forced
    previous, _forced = _forced, backend
    try:
        yield
    finally:
        _forced = previous


@cache
def triton_works(device: torch.device) -> bool:
    """Compile and run one small kernel; Triton needs a C compiler and a recent card."""
    try:
        _module("fastgda_kernels.edges", "gpu").project_budget(torch.ones(2, device=device), 1.0)
    except Exception as error:
        _log.warning("Triton cannot compile for %s, so slower torch code runs: %s", device, error)
        return False
    return True


@cache
def _module(package: str, backend: Backend) -> Any:
    return importlib.import_module(f"{package}.{backend}")
