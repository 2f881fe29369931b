"""A saved folder: a JSON manifest, and the one file of tensors that it names.

Each file of tensors has a name of its own, so a new one is written beside the old one, and
replacing the manifest switches between them in one step.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple
from uuid import uuid4

from torch import Tensor

import fastgda
from fastgda.io.atomic import atomic_write
from fastgda.io.tensors import read_tensors, write_tensors

FORMAT_VERSION = 2
MANIFEST = "fastgda.json"
_TENSORS = re.compile(r"tensors-[0-9a-f]{32}\.safetensors")
_SCRATCH = re.compile(rf"\.({_TENSORS.pattern}|{MANIFEST})\.\w+")  # left by a kill

Kind = Literal["model", "run"]


class Saved(NamedTuple):
    path: Path
    manifest: dict[str, Any]
    tensors: dict[str, Tensor]

    def group(self, prefix: str) -> dict[str, Tensor]:
        """The tensors called PREFIX.NAME, by NAME."""
        parts = ((*name.partition("."), tensor) for name, tensor in self.tensors.items())
        return {name: tensor for first, _, name, tensor in parts if first == prefix}

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Within this, a missing or misshapen entry is reported as damage."""
        try:
            yield
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{self.path / MANIFEST} is damaged ({error!r})") from None


def check_destination(path: str | Path, kind: Kind, overwrite: bool) -> None:
    """A new or empty folder will do, and with `overwrite` one that holds the same kind."""
    folder = Path(path).expanduser()
    if not folder.exists() or (folder.is_dir() and all(map(_is_ours, folder.iterdir()))):
        return
    try:
        is_same_kind = _read_manifest(folder).get("kind") == kind
    except (ValueError, OSError):
        is_same_kind = False
    if not is_same_kind:
        raise FileExistsError(f"{path} exists and is not a saved {kind}; choose another name")
    if not overwrite:
        raise FileExistsError(f"{path} already exists; choose another name, or set overwrite")


def write_saved(
    path: str | Path,
    kind: Kind,
    entries: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    *,
    overwrite: bool,
) -> None:
    check_destination(path, kind, overwrite)
    folder = Path(path).expanduser()
    manifest = {"format_version": FORMAT_VERSION, "kind": kind, "fastgda": fastgda.__version__}
    if folder.exists():
        _fill(folder, manifest | dict(entries), tensors)
    else:
        with atomic_write(path) as staged:
            _fill(staged, manifest | dict(entries), tensors)


def read_saved(path: str | Path) -> Saved:
    saved = Saved(folder := Path(path).expanduser(), _read_manifest(folder), {})
    with saved.decoding():
        about = saved.manifest["tensors"]
        file = folder / Path(about["file"]).name
        if not file.is_file():
            raise ValueError(f"{file} is missing; copy the whole folder")
        if (size := file.stat().st_size) < about["bytes"]:
            raise ValueError(f"{file} is truncated: it has {size:,} of {about['bytes']:,} bytes")
        if _checksum(file) != about["sha256"]:
            raise ValueError(f"{file} is damaged: its checksum is not the one in {MANIFEST}")
    return saved._replace(tensors=read_tensors(file))


def _fill(folder: Path, manifest: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    file = folder / f"tensors-{uuid4().hex}.safetensors"
    with atomic_write(file) as staged:
        write_tensors(staged, tensors)
        about = {"file": file.name, "bytes": staged.stat().st_size, "sha256": _checksum(staged)}
    with atomic_write(folder / MANIFEST, overwrite=True) as staged:
        staged.write_text(json.dumps(manifest | {"tensors": about}, indent=1))
    for stale in filter(_is_ours, set(folder.iterdir()) - {file}):
        shutil.rmtree(stale) if stale.is_dir() else stale.unlink()


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise FileNotFoundError(f"{folder}: no such folder")
    if not (file := folder / MANIFEST).is_file():
        raise ValueError(f"{folder} is not a saved model or run: it has no {MANIFEST}")
    try:
        manifest = json.loads(file.read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file} is truncated or damaged ({error})") from None
    if is_newer:
        raise ValueError(
            f"{file} has format version {manifest['format_version']}, which is newer than the "
            f"{FORMAT_VERSION} that fastgda {fastgda.__version__} reads; upgrade fastgda"
        )
    return manifest


def _is_ours(entry: Path) -> bool:
    return bool(_TENSORS.fullmatch(entry.name) or _SCRATCH.fullmatch(entry.name))


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
