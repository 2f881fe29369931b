"""Work on node matrices a batch of rows at a time, with the wide ones stored away.

Without a `Batching` in force, each function here acts on its whole input at once.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastgda.scale import ranks, scratch
from fastgda_kernels.dense import empty

_PAGE = 1024  # numbers
_SENT_ROWS = 1 << 15


class Batching(NamedTuple):
    rows: int  # in a batch
    columns: int  # of a wide matrix that are on the device at once, for a sparse product
    device: torch.device
    on_disk: bool  # where wide matrices are stored; otherwise in the host's memory


_batching: ContextVar[Batching | None] = ContextVar("batching", default=None)


def current() -> Batching | None:
    return _batching.get()


@contextmanager
def batched(batching: Batching | None) -> Iterator[None]:
    token = _batching.set(batching)
    try:
        yield
    finally:
        _batching.reset(token)


@contextmanager
def undivided() -> Iterator[None]:
    """For work on something that is whole here: a batch, a sample, or a tiny graph."""
    with batched(None), ranks.joined(None):
        yield


def is_divided() -> bool:
    return current() is not None or ranks.world_size() > 1


def stored_zeros(shape: Sequence[int], like: Tensor) -> Tensor:
    """A wide matrix of the type of `like`."""
    if (batching := current()) is None:
        return like.new_zeros(shape)
    on_disk = batching.on_disk
    return scratch.zeros(shape, like.dtype) if on_disk else torch.zeros(*shape, dtype=like.dtype)


def is_stored(x: Tensor) -> bool:
    return (batching := current()) is not None and (x.device != batching.device or scratch.holds(x))


def empty_like(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Stored away if `x` is."""
    return stored_zeros(shape, x) if is_stored(x) else empty(shape, x)


def zeros_like(x: Tensor) -> Tensor:
    return stored_zeros(x.shape, x) if is_stored(x) else empty(x.shape, x).zero_()


def resident(x: Tensor) -> Tensor:
    """On the device."""
    return x if (batching := current()) is None else x.to(batching.device, copy=scratch.holds(x))


def slices(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, max(length, 1), size)]


def views(*matrices: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Each batch of the matrices where it lies, so that it can be changed in place."""
    if (batching := current()) is None:
        yield matrices
        return
    for rows in slices(len(matrices[0]), batching.rows):
        yield (parts := tuple(x[rows] for x in matrices))
        for part in parts:
            scratch.release(part)


def stacked(*matrices: Tensor) -> Tensor:
    """A wide copy of the rows of each in turn."""
    lengths = [len(x) for x in matrices]
    whole = stored_zeros((sum(lengths), *matrices[0].shape[1:]), matrices[0])
    for place, x in zip(whole.split(lengths), matrices, strict=True):
        for to, part in views(place, x.detach()):
            to.copy_(part)
    return whole


def gathered(x: Tensor) -> Tensor:
    """All ranks' rows of a wide matrix, in a scratch file, since no rank has room for them."""
    starts = ranks.all_starts(len(x))
    whole = scratch.zeros((starts[-1], *x.shape[1:]), x.dtype)
    for part in slices(max(stop - start for start, stop in pairwise(starts)), _SENT_ROWS):
        found = ranks.all_gather(x[part].cpu())
        places = [whole[start:stop][part] for start, stop in pairwise(starts)]
        for place, rows in zip(places, found.split([len(p) for p in places]), strict=True):
            scratch.release(place.copy_(rows))
        scratch.release(x[part])
    return whole


def loaded(matrices: Sequence[Tensor], batches: Sequence[slice]) -> Iterator[list[Tensor]]:
    """Each batch of the matrices on the device. A thread fetches the next one meanwhile."""
    if (batching := current()) is None:
        yield from ([x[rows] for x in matrices] for rows in batches)
        return

    def fetch(rows: slice) -> list[Tensor]:
        return [_fetched(x.detach()[rows], batching.device) for x in matrices]

    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(fetch, batches[0])
        for number, rows in enumerate(batches, 1):
            parts = coming.result()
            if number < len(batches):
                coming = reader.submit(fetch, batches[number])
            yield [part.to(batching.device, non_blocking=True) for part in parts]
            for x in matrices:
                scratch.release(x.detach()[rows])


def by_rows(
    function: Callable[..., Any],
    *matrices: Tensor,
    shared: Sequence[Tensor | None] = (),
    narrow: bool = False,
    numbered: bool = False,
) -> Any:
    """`function(*matrices)`, where each row of a result depends only on that row of the matrices.

    Gradients are exact: the backward pass runs each batch again, and adds up what they give.

    Args:
        function: Gives a tensor or a tuple of them, and must not draw random numbers.
        shared: Every other tensor that it reads and that may need a gradient.
        narrow: Whether the results go on the device instead of being stored away.
        numbered: Whether it first takes the batch's rows, as a slice.
    """
    call = function if numbered else lambda _, *parts: function(*parts)
    if current() is None:
        return call(slice(0, len(matrices[0])), *matrices)
    others = [tensor for tensor in shared if tensor is not None]
    return _ByRows.apply(call, narrow, len(matrices), *matrices, *others)


def collect(
    call: Callable[..., Any], matrices: Sequence[Tensor], size: int, narrow: bool
) -> Tensor | tuple[Tensor, ...]:
    """The results of `call(rows, *parts)` on batches of `size`, joined. They have no gradient."""
    length, results = len(matrices[0]), list[Tensor]()
    batches = slices(length, size)
    for rows, parts in zip(batches, loaded(matrices, batches), strict=True):
        with undivided(), torch.no_grad():
            found = call(rows, *parts)
        for number, part in enumerate(_as_tuple(found)):
            if number == len(results):
                results.append((empty if narrow else stored_zeros)((length, *part.shape[1:]), part))
            scratch.release(results[number][rows].copy_(part))
    return results[0] if isinstance(found, Tensor) else tuple(results)


class _ByRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, narrow: bool, count: int, *tensors: Tensor) -> Any:
        ctx.call, ctx.shared, ctx.batching = call, tensors[count:], current()
        ctx.save_for_backward(*tensors[:count])
        ctx.set_materialize_grads(False)
        return collect(call, tensors[:count], ctx.batching.rows, narrow)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        matrices, needs = ctx.saved_tensors, ctx.needs_input_grad[3:]
        given = {number: grad for number, grad in enumerate(grads) if grad is not None}
        wanted = [number for number, need in enumerate(needs) if need]
        batches = slices(len(matrices[0]), ctx.batching.rows)
        sums: list[Any] = [None] * len(needs)
        with batched(ctx.batching):
            fetched = loaded([*matrices, *given.values()], batches)
            for rows, parts in zip(batches, fetched, strict=True):
                own, seeds = parts[: len(matrices)], parts[len(matrices) :]
                inputs = [*map(Tensor.requires_grad_, own, needs), *ctx.shared]
                with undivided(), torch.enable_grad():
                    results = _as_tuple(ctx.call(rows, *own))
                    pairs = zip((results[number] for number in given), seeds, strict=True)
                    if not (live := [pair for pair in pairs if pair[0].requires_grad]):
                        break
                    outputs, slopes = zip(*live, strict=True)
                    variables = [inputs[number] for number in wanted]
                    found = torch.autograd.grad(outputs, variables, slopes, allow_unused=True)
                for number, part in zip(wanted, found, strict=True):
                    if part is not None and number >= len(matrices):
                        sums[number] = part if sums[number] is None else sums[number] + part
                    elif part is not None:
                        if sums[number] is None:
                            sums[number] = zeros_like(matrices[number])
                        scratch.release(sums[number][rows].copy_(part))
        return None, None, None, *sums


def _fetched(part: Tensor, device: torch.device) -> Tensor:
    if part.is_cpu and device.type == "cuda":
        return part.pin_memory()
    if part.is_cpu and part.is_contiguous():
        part.numpy().ravel()[::_PAGE].copy()  # reading a number brings its page in from the disk
    return part


def _as_tuple(results: Any) -> tuple[Tensor, ...]:
    return (results,) if isinstance(results, Tensor) else tuple(results)
