# mypy: allow-untyped-defs
"""ReLU and dropout in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastgda_kernels._gpu import OPTIONS
from fastgda_kernels.dropout.plain import FIRST, SECOND, THIRD

_BLOCK = 1024


@triton.jit(do_not_specialize=["least", "seed"])
def _forward(
    x, count, least, scale, seed,
    FIRST: tl.constexpr, SECOND: tl.constexpr, THIRD: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    h = ((i & 0xFFFFFFFF) * FIRST + seed).to(tl.uint32)
    h = (h ^ (h >> 16)) * SECOND
    h = (h ^ (h >> 15)) * THIRD
    values = tl.load(x + i, i < count)
    is_dropped = ((h >> 8).to(tl.int32) < least) | (values <= 0)
    tl.store(x + i, tl.where(is_dropped, 0.0, values * scale), i < count)


@triton.jit
def _backward(grad, out, found, count, scale, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    slope = tl.where(tl.load(out + i, i < count) > 0, scale, 0.0)
    tl.store(found + i, slope * tl.load(grad + i, i < count), i < count)


def forward(x: Tensor, least: int, scale: float, seed: int) -> None:
    with torch.cuda.device_of(x):
        _forward[(triton.cdiv(len(x), _BLOCK),)](
            x, len(x), least, scale, seed, FIRST, SECOND, THIRD, _BLOCK, **OPTIONS
        )


def backward(grad: Tensor, out: Tensor, scale: float) -> Tensor:
    found, grid = torch.empty_like(grad), (triton.cdiv(len(grad), _BLOCK),)
    with torch.cuda.device_of(grad):
        _backward[grid](grad, out, found, len(grad), scale, _BLOCK, **OPTIONS)
    return found
