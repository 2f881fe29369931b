"""Named tensors in safetensors files, which hold no code."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    """Tensors may be views, share memory or be on any device. Use inside `atomic_write`."""
    separate, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        separate[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    path.touch()
    usual_mode = path.stat().st_mode  # safetensors makes files that only their owner can read
    try:
        save_file(separate, path, metadata)
    except SafetensorError as error:
        if code := re.search(r"os error (\d+)|Os \{ code: (\d+)", str(error)):
            number = int(code[1] or code[2])
            raise OSError(number, os.strerror(number)) from None
        raise
    path.chmod(usual_mode)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Copies on the CPU, which outlive the file."""
    with _opened(path) as file, torch.inference_mode(False):
        return {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118


def read_into(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Fill live tensors, without a copy of the file in memory."""
    with _opened(path) as file, torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(file.get_tensor(name))


def read_metadata(path: Path) -> dict[str, str]:
    with _opened(path) as file:
        return file.metadata() or {}


def _opened(path: Path) -> safe_open:
    try:
        return safe_open(path, "pt")
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated or is not a safetensors file ({error})") from None
