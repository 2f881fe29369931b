"""ReLU and dropout in one pass each way. The mask is a hash of a seed and each value's place."""

from typing import Any

import torch
from torch import Tensor

from fastgda_kernels.backends import select


def relu_dropout_(x: Tensor, rate: float, seed: int) -> Tensor:
    """In place if `x` is contiguous. A seed below 2³¹ gives the same mask on every device."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32)).contiguous()
    return _ReluDropout.apply(wide, rate, seed).to(x.dtype)


class _ReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, seed: int) -> Tensor:
        ctx.scale = 1 / (1 - rate)
        select(__name__, x).forward(x.view(-1), int(rate * 2**24), ctx.scale, seed)
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (out,) = ctx.saved_tensors
        found = select(__name__, out).backward(grad.contiguous().view(-1), out.view(-1), ctx.scale)
        return found.view_as(out), None, None
