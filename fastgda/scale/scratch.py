"""Tensors in temporary files. The files have no name, so even a killed job leaves none behind."""

import math
import mmap
import os
import tempfile
from collections.abc import Sequence
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

_mappings: WeakValueDictionary[int, mmap.mmap] = WeakValueDictionary()  # by address


def zeros(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return torch.zeros(*shape, dtype=dtype)
    try:
        with tempfile.TemporaryFile(dir=_folder()) as file:
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):  # or a full disk would be a crash at a later write
                os.posix_fallocate(file.fileno(), 0, size)
            mapping = mmap.mmap(file.fileno(), size)
    except OSError as error:
        raise OSError(
            error.errno,
            f"{_folder()} cannot take {size / 2**30:.1f} GiB more of scratch files "
            f"({error.strerror}); point TMPDIR to a disk with room",
        ) from None
    array = np.frombuffer(mapping, torch.empty(0, dtype=dtype).numpy().dtype)
    _mappings[array.ctypes.data] = mapping
    return torch.from_numpy(array.reshape(tuple(shape)))


def holds(x: Tensor) -> bool:
    return x.is_cpu and x.layout == torch.strided and x.untyped_storage().data_ptr() in _mappings


def release(x: Tensor) -> None:
    """Give the pages under a part of a scratch tensor back to the system. Its values stay."""
    if not holds(x) or not x.numel() or not hasattr(mmap, "MADV_DONTNEED"):
        return
    start = int(x.storage_offset()) * x.itemsize
    span = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    slack = start % mmap.PAGESIZE
    mapping = _mappings[x.untyped_storage().data_ptr()]
    mapping.madvise(mmap.MADV_DONTNEED, start - slack, slack + span * x.itemsize)


def _folder() -> str:
    """/tmp is often in memory; /var/tmp is the customary place for large files."""
    usual = "/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
    return os.environ.get("TMPDIR") or usual
