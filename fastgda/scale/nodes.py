"""Sums and samples over all the nodes of all ranks. Every rank gets the same answer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fastgda.scale import batches, ranks, scratch
from fastgda_kernels.dense import inner

_PIECE = 1 << 19  # numbers that a CPU takes at a time: temporaries then stay in its cache


def summed(function: Callable[..., Tensor], *matrices: Tensor, cached: bool = True) -> Tensor:
    """`function(*matrices)`, where that is a sum over rows. Parts are added in float64.

    A function that makes no large temporaries need not be `cached`, and takes whole batches.
    """
    pieces = batches.slices(len(matrices[0]), _piece_rows(matrices, cached))
    sums: Any = None
    for parts in batches.loaded(matrices, pieces):
        with batches.undivided():
            part = function(*parts)
        sums = part if sums is None else _wide(sums) + part
    return (ranks.all_sum(_wide(sums)) if ranks.world_size() > 1 else sums).to(part.dtype)


def mean(x: Tensor, of: Callable[[Tensor], Tensor] = lambda rows: rows) -> Tensor:
    """The mean row of `of(x)`."""
    return summed(lambda part: of(part).sum(0), x) / ranks.all_count(x)


def squares(x: Tensor) -> Tensor:
    """The sum of all squares."""
    return summed(lambda part: inner(part, part), x, cached=False)


def mapped(function: Callable[..., Tensor], *matrices: Tensor, numbered: bool = False) -> Tensor:
    """`by_rows` for a narrow result without a gradient, in pieces even on a whole graph."""
    size = _piece_rows(matrices, True)
    if len(matrices[0]) <= size or matrices[0].is_cuda:
        return batches.by_rows(function, *matrices, narrow=True, numbered=numbered)
    call = function if numbered else lambda _, *parts: function(*parts)
    return batches.collect(call, matrices, size, narrow=True)  # type: ignore[return-value]


def own_sample(length: int, most: int, device: torch.device) -> Tensor | slice:
    """Which of this rank's `length` rows are in a fixed sample of at most `most` from all ranks.

    One is drawn from each of `most` equal stretches, so no order of the nodes can bias it.
    """
    starts = ranks.all_starts(length)
    if starts[-1] <= most:
        return slice(None)
    ends = torch.arange(most + 1) * starts[-1] // most
    draws = torch.randint(starts[-1], (most,), generator=torch.Generator().manual_seed(0))
    rows = ends[:-1] + draws % ends.diff() - starts[ranks.rank()]
    return rows[(rows >= 0) & (rows < length)].to(device)


def sample(x: Tensor, most: int, among: Tensor | None = None) -> Tensor:
    """The same nodes' rows for any matrix of a graph, whole on every rank. `among` is a mask."""
    if among is None:
        return selected(x, own_sample(len(x), most, x.device))
    rows = among.nonzero()[:, 0]
    return selected(x, rows[own_sample(len(rows), most, rows.device)])


def selected(x: Tensor, rows: Tensor | slice) -> Tensor:
    """The given rows of each rank's `x`, all joined, on the device and without a gradient."""
    if x.is_sparse:
        x = x if isinstance(rows, slice) else x.index_select(0, rows)
        if ranks.world_size() > 1:
            x = torch.cat(ranks.all_gather_objects(x.cpu())).to(x.device)
        return x.coalesce()
    own = batches.resident(x[rows]) if isinstance(rows, slice) else _read(x, rows)
    return ranks.all_gather(own)


def take(x: Tensor, nodes: Tensor) -> Tensor:
    """The rows of any nodes, which every rank names alike. Differentiable."""
    if not batches.is_divided():
        return x[nodes.to(x.device)]
    return _Take.apply(x, nodes.flatten()).unflatten(0, nodes.shape)


def uniform(length: int, like: Tensor) -> Tensor:
    """This rank's part of one random vector for all ranks."""
    starts = ranks.all_starts(length)
    every = torch.rand(starts[-1], dtype=like.dtype, device=like.device)
    return every.narrow(0, starts[ranks.rank()], length)


class _Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, nodes: Tensor) -> Tensor:
        rows = nodes - ranks.all_starts(len(x))[ranks.rank()]
        places = ((rows >= 0) & (rows < len(x))).nonzero()[:, 0]
        found = _read(x, rows[places])
        ctx.rows, ctx.places, ctx.x = rows[places], places.to(found.device), x.detach()
        ctx.group, ctx.batching = ranks.group(), batches.current()
        every = found.new_zeros(len(nodes), *x.shape[1:]).index_copy_(0, ctx.places, found)
        return ranks.all_sum(every)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        with ranks.joined(ctx.group), batches.batched(ctx.batching):
            to_x, own = batches.zeros_like(ctx.x), ranks.all_sum(grad)[ctx.places]
        to_x.index_put_((ctx.rows.to(to_x.device),), own.to(to_x.device), accumulate=True)
        scratch.release(to_x)
        return to_x, None


def _read(x: Tensor, rows: Tensor) -> Tensor:
    """x[rows] on the device. Scattered rows would map all of a file, so it goes in stretches."""
    x, rows = x.detach(), rows.to(x.device)
    if not scratch.holds(x):
        return batches.resident(x[rows])
    found, start = x.new_empty(len(rows), *x.shape[1:]), 0
    for (part,) in batches.views(x):
        inside = (rows >= start) & (rows < start + len(part))
        found[inside], start = part[rows[inside] - start], start + len(part)
    return batches.resident(found)


def _piece_rows(matrices: Sequence[Tensor], cached: bool) -> int:
    batching = batches.current()
    most = max(1, len(matrices[0])) if batching is None else batching.rows
    if not cached or (matrices[0].device if batching is None else batching.device).type != "cpu":
        return most
    return min(most, max(1024, _PIECE // max(1, *(x.shape[1:].numel() for x in matrices))))


def _wide(x: Tensor) -> Tensor:
    return x.double() if x.is_floating_point() and not x.is_mps else x
