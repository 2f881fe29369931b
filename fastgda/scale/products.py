"""Sparse products with a node matrix that may be stored away, or partly on other ranks.

Columns do not mix in A·X, so a few at a time are loaded, extended by the halo and multiplied.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.scale import batches, scratch
from fastgda.scale.halo import Halo
from fastgda_kernels.dense import empty
from fastgda_kernels.spmm import Pattern, aggregate, aggregate_gradients, aggregate_rows

_ROWS = 1 << 15  # at a time, of a matrix that is not stored away but has a halo
_LEAST_COLUMNS = 4


def product(
    pattern: Pattern, weights: Tensor, x: Tensor, halo: Halo | None, spare_x: bool = False
) -> Tensor:
    """`aggregate`, stored away if `x` is. With `spare_x`, the result may take the place of `x`."""
    if not batches.is_stored(x) and (halo is None or not _halvings(halo)):
        return aggregate(pattern, weights, extended(x, halo))
    weights = weights[:, None] if weights.dim() == 1 else weights
    overwrite = spare_x and not (x.requires_grad or weights.requires_grad)
    return _Panels.apply(weights, x, pattern, halo, overwrite)


def extended(x: Tensor, halo: Halo | None) -> Tensor:
    """`halo.extend(x)`, stored away if `x` is."""
    if halo is None or not batches.is_stored(x):
        return halo.extend(x) if halo else x
    rows = torch.arange(halo.rows + halo.size, device=halo.device)
    identity = Pattern.of(rows, rows, (len(rows), len(rows)))
    return product(identity, torch.ones_like(rows, dtype=x.dtype), x, halo)


def weighted_rows(nodes: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    """out[i] = Σₖ weights[i, k] · x[nodes[i, k]], for any nodes. It has no gradient."""
    if not batches.is_divided():
        return F.embedding_bag(nodes, x, per_sample_weights=weights, mode="sum")
    halo, columns = Halo.around(nodes.flatten(), len(x))
    rows = torch.arange(len(x), device=nodes.device).repeat_interleave(nodes.shape[1])
    pattern = Pattern.forward_only(rows, columns, (len(x), len(x) + (halo.size if halo else 0)))
    return product(pattern, weights.flatten(), x, halo)


class _Panels(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: Tensor, x: Tensor, pattern: Pattern, halo: Halo | None, overwrite: bool
    ) -> Tensor:
        ctx.pattern, ctx.halo, ctx.batching = pattern, halo, batches.current()
        ctx.save_for_backward(weights, x if ctx.needs_input_grad[0] else None)
        ctx.shape, shape = x.shape, (len(pattern.rows.pointer) - 1, x.shape[1])
        out = x.detach() if overwrite else batches.empty_like(x, shape)
        ctx.width = _panel_width(x, halo)
        for head, columns, panel in _panels(x, weights, halo, ctx.width):
            _multiply(out[:, columns], pattern, weights[:, head, None], panel)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (weights, x), pattern, halo = ctx.saved_tensors, ctx.pattern, ctx.halo
        with batches.batched(ctx.batching):
            to_x = batches.empty_like(grad, ctx.shape) if ctx.needs_input_grad[1] else None
            to_weights = None if x is None else torch.zeros_like(weights)
            inputs = _panels(x, weights, halo, ctx.width)
            for head, columns, panel in _panels(grad, weights, None, ctx.width):
                own = weights[:, head, None]
                if to_weights is None and halo is None and to_x is not None:
                    _multiply(to_x[:, columns], pattern.transposed(), own, panel)
                    continue
                if to_weights is None:
                    back = aggregate(pattern.transposed(), own, panel)
                else:
                    slope, back = aggregate_gradients(pattern, own, panel, next(inputs)[2])
                    to_weights[:, head] += slope[:, 0]
                if to_x is not None:
                    _put(to_x[:, columns], halo.fold(back) if halo else back)
                del back
        return to_weights, to_x, None, None, None


def _panel_width(x: Tensor, halo: Halo | None) -> int:
    """A panel with its halo is about as large as one without."""
    width = x.shape[1] if (batching := batches.current()) is None else batching.columns
    return max(_LEAST_COLUMNS, width >> _halvings(halo)) if halo else width


def _halvings(halo: Halo) -> int:
    return round(math.log2(halo.growth))


def _panels(
    x: Tensor, weights: Tensor, halo: Halo | None, width: int
) -> Iterator[tuple[int, slice, Tensor]]:
    """Some columns of one head at a time, on the device and extended. Each replaces the last."""
    width = min(width, span := x.shape[1] // weights.shape[1])
    rows = len(x) + (halo.size if halo else 0)
    room = empty((rows * width,), weights)
    for head in range(weights.shape[1]):
        for part in batches.slices(span, width):
            columns = slice(head * span + part.start, head * span + part.stop)
            panel = room[: rows * (part.stop - part.start)].view(rows, -1)
            _put(panel[: len(x)], x[:, columns])
            yield head, columns, halo.fill(panel) if halo else panel


def _multiply(out: Tensor, pattern: Pattern, weights: Tensor, panel: Tensor) -> None:
    batching, weights = batches.current(), weights.contiguous()
    for rows in batches.slices(len(out), batching.rows if batching else _ROWS):
        scratch.release(out[rows].copy_(aggregate_rows(pattern, weights, panel, rows)))


def _put(place: Tensor, values: Tensor) -> None:
    for to, part in batches.views(place, values.detach()):
        to.copy_(part)
    scratch.release(place)
