"""ReLU and dropout on a CPU. The floor is a read and a write of each value."""

import numpy as np
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from fastgda_kernels._cpu.launch import kernel
from fastgda_kernels._cpu.memory import empty
from fastgda_kernels.dropout.plain import FIRST, SECOND, THIRD


def forward(x: Tensor, least: int, scale: float, seed: int) -> None:
    _forward(x, np.uint32(least), np.float32(scale), np.uint32(seed))


def backward(grad: Tensor, out: Tensor, scale: float) -> Tensor:
    _backward(grad, out, np.float32(scale), found := empty(len(grad)))
    return found


@kernel
def _forward(x: NDArray, least: int, scale: float, seed: int) -> None:
    word = np.uint32  # Numba widens every result, and narrow ones fill more lanes
    for i in prange(len(x)):
        h = word(word(i) * word(FIRST) + seed)
        h = word(word(h ^ word(h >> word(16))) * word(SECOND))
        h = word(word(h ^ word(h >> word(15))) * word(THIRD))
        is_dropped = (word(h >> word(8)) < least) | (x[i] <= 0)
        x[i] = np.float32(0) if is_dropped else x[i] * scale


@kernel
def _backward(grad: NDArray, out: NDArray, scale: float, found: NDArray) -> None:
    for i in prange(len(grad)):
        found[i] = grad[i] * (scale if out[i] > 0 else np.float32(0))
