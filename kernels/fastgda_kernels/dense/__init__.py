"""Dense layers and row normalisation, where a CPU kernel beats torch's. Elsewhere, torch."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda_kernels._cpu import memory
from fastgda_kernels.backends import backend_for, select

EPSILON = 1e-12  # rows shorter than this are divided by it, as in torch's `normalize`
_SHORT_ROWS = 16
_LONGEST_DOT = 1 << 30
reusing_memory = memory.reusing_memory


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. torch's float32 product reaches under half the speed of some processors."""
    if _has_kernel(x) and weight.dim() == 2 and weight.shape[1] == x.shape[1]:
        return _Linear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def unit_rows(x: Tensor) -> Tensor:
    """`F.normalize` along rows, in one pass each way. A row of zeros gets no gradient."""
    if _has_kernel(x):
        return _UnitRows.apply(x)
    length = torch.linalg.vector_norm(x, dim=1, keepdim=True)
    return x * ((length > 0) / length.clamp(min=EPSILON))


def softmax(x: Tensor) -> Tensor:
    """Along rows. On a CPU, torch is six times slower along short rows than across them."""
    if x.is_cpu and x.shape[1] < _SHORT_ROWS:
        return x.T.contiguous().softmax(0).T.contiguous()
    return x.softmax(1)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """(n,) for class numbers, where −1 gives 0, or for (n, C) probabilities. As in `softmax`."""
    if logits.is_cpu and logits.shape[1] < _SHORT_ROWS:
        logs = logits.T.contiguous().log_softmax(0).T
    else:
        logs = logits.log_softmax(1)
    if target.is_floating_point():
        return -(logs * target).sum(1)
    return -logs.gather(1, target.clamp(min=0)[:, None])[:, 0].where(target >= 0, 0)


def nonzeros(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, columns and values of a matrix's entries that are not 0, row by row."""
    if _has_kernel(x) and not x.requires_grad and x.numel() < 2**31:
        return select(__name__, x).nonzeros(x.contiguous())
    row, column = x.nonzero().T
    return row, column, x[row, column]


def inner(a: Tensor, b: Tensor) -> Tensor:
    """Σ a·b over two tensors of one shape. CUDA's `dot` takes fewer than 2³¹ elements."""
    a, b = a.flatten(), b.flatten()
    if len(a) <= _LONGEST_DOT:
        return torch.dot(a, b)
    return torch.stack([*map(torch.dot, a.split(_LONGEST_DOT), b.split(_LONGEST_DOT))]).sum()


def class_sums(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The (classes, h) sums of x's rows by label, in a fixed order, without a gradient."""
    members = x.new_zeros(len(x), classes).scatter_(1, labels[:, None], 1.0)
    return linear(members.T, x.detach().T)


def empty(shape: Sequence[int], like: Tensor) -> Tensor:
    """`like.new_empty`. On a CPU a large one gets huge pages, which are quicker to first write."""
    if like.dtype in (torch.float32, torch.int32, torch.int64) and backend_for(like) == "cpu":
        return memory.empty(*shape, dtype=like.dtype)
    return like.new_empty(shape)


def _has_kernel(x: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and (x.dim(), x.dtype, x.layout) == (2, torch.float32, torch.strided)
        and x.numel() > 0
        and backend_for(x) == "cpu"
    )


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        ctx.by_rows = x.is_contiguous(), weight.is_contiguous()
        return select(__name__, x).matmul(x, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        matmul, needs, grad = select(__name__, grad).matmul, ctx.needs_input_grad, grad.contiguous()

        def product(a: Tensor, b: Tensor, by_rows: bool) -> Tensor:
            """a @ b, laid out like the input whose gradient it is."""
            return matmul(a, b) if by_rows else matmul(b.T, a.T).T

        return (
            product(grad, weight, ctx.by_rows[0]) if needs[0] else None,
            product(grad.T, x, ctx.by_rows[1]) if needs[1] else None,
            grad.sum(0) if needs[2] else None,
        )


class _UnitRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        unit, inverse_lengths = select(__name__, x).unit_rows(x, EPSILON)
        ctx.save_for_backward(unit, inverse_lengths)
        return unit

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return select(__name__, grad).unit_rows_gradient(grad, *ctx.saved_tensors)
