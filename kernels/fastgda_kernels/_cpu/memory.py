"""Large CPU tensors. The first write to fresh memory costs more than most kernels do."""

import math
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_HUGE = 4 << 20  # bytes
_ALIGNMENT = 64
_NUMPY_TYPES = {
    torch.float32: np.float32,
    torch.int16: np.int16,
    torch.int32: np.int32,
    torch.int64: np.int64,
    torch.uint32: np.uint32,
}
_spare: ContextVar[deque[NDArray] | None] = ContextVar("spare", default=None)


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """`torch.empty`. NumPy asks for huge pages, so a large result is first written 5x faster."""
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE:
        return torch.empty(shape, dtype=dtype, device="cpu")
    spare = _spare.get()
    room = _room(size + _ALIGNMENT, deque() if spare is None else spare)
    skip = -room.ctypes.data % _ALIGNMENT
    array = room[skip : skip + size].view(_NUMPY_TYPES[dtype]).reshape(shape)
    if spare is not None:  # the tensor's storage holds `array` until its last view is gone
        weakref.finalize(array, _give_back, weakref.ref(spare), room)
    return torch.from_numpy(array)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Within this, `empty` hands out the memory of its dead tensors again."""
    token = _spare.set(deque())
    try:
        yield
    finally:
        _spare.reset(token)


def _room(size: int, spare: deque[NDArray]) -> NDArray:
    """New memory comes only after as much spare memory has gone, so the peak does not rise."""
    for place in reversed(range(len(spare))):
        if size <= len(room := spare[place]) <= 1.05 * size:
            del spare[place]
            return room
    room, freed = np.empty(size, np.uint8), 0  # it takes no memory until it is written
    while spare and freed < size:
        freed += len(spare.popleft())
    return room


def _give_back(spare: weakref.ref[deque[NDArray]], room: NDArray) -> None:
    if (rooms := spare()) is not None:
        rooms.append(room)
