"""`fastgda.json`, and the sealed copy of it that shows any alteration."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastgda.io.atomic import MANIFEST
from fastgda.version import VERSION

FORMAT_VERSION = 3


def read_manifest(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise FileNotFoundError(f"{folder}: no such folder")
    file = folder / MANIFEST
    for _ in range(3):  # a writer may take a link away just as it is followed
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return _parsed(file.read_bytes(), file)
    raise ValueError(f"{folder} is not a saved model or run: it has no {MANIFEST}")


def sealed(manifest: dict[str, Any]) -> Tensor:
    """The copy that is kept among the tensors, where their checksum covers it."""
    return torch.frombuffer(bytearray(json.dumps(manifest).encode()), dtype=torch.uint8)


def unsealed(manifest: dict[str, Any], seal: Tensor | None, file: Path) -> dict[str, Any]:
    """The manifest as it was written. Formats 1 and 2 have no seal."""
    if seal is None and manifest["format_version"] < 3:
        return manifest
    written = {"format_version": None} if seal is None else json.loads(seal.numpy().tobytes())
    if (entry := _difference(written, manifest)) is not None:
        raise ValueError(f"{file} is damaged or was altered: {entry[1:]} is not what was saved")
    return written


def _parsed(text: bytes, file: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(text)
        is_newer = manifest["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"{file} is truncated or damaged ({error})") from None
    if is_newer:
        raise ValueError(
            f"{file} has format version {manifest['format_version']}, which is newer than the "
            f"{FORMAT_VERSION} that fastgda {VERSION} reads; upgrade fastgda"
        )
    return manifest


def _difference(written: Any, found: Any) -> str | None:
    """The path of the first entry that differs, as in ".model.config". Added ones do not count."""
    if written == found or (written != written and found != found):  # NaN
        return None
    if isinstance(written, dict) and isinstance(found, dict):
        pairs = [(key, value, found.get(key, ...)) for key, value in written.items()]
    elif isinstance(written, list) and isinstance(found, list) and len(written) == len(found):
        pairs = list(zip(range(len(found)), written, found, strict=True))
    else:
        return ""
    inner = ((key, _difference(*pair)) for key, *pair in pairs)
    return next((f".{key}{rest}" for key, rest in inner if rest is not None), None)
