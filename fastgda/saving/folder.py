"""A saved folder: a JSON manifest, the one file of tensors that it names, and a run's outputs.

Writers take turns. Readers take no lock: each file of tensors has a name of its own, so one that
finds its file gone reads the new manifest.
"""

import errno
import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple
from uuid import uuid4

from torch import Tensor

from fastgda.io.atomic import MANIFEST, TENSORS, atomic_write, check_folder, naming_failures
from fastgda.io.tensors import read_tensors, write_tensors
from fastgda.saving.locking import locked
from fastgda.saving.manifest import FORMAT_VERSION, read_manifest, sealed, unsealed
from fastgda.saving.switching import final_place, is_leftover, switching
from fastgda.version import VERSION

_SCRATCH = re.compile(rf"\.({TENSORS.pattern}|{MANIFEST})\.\w+")  # left by a kill

Kind = Literal["model", "run"]
Output = tuple[Path, Callable[[Path], None]]  # where it goes, and what writes it at any path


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
        except (LookupError, TypeError, AttributeError, OverflowError, RuntimeError) as error:
            raise ValueError(f"{self.path / MANIFEST} is damaged ({error!r:.200})") from None

    def require(self, holds: object, entry: str) -> None:
        """For what formats 1 and 2, which have no seal, can be checked against."""
        if not holds:
            raise ValueError(
                f"{self.path / MANIFEST} is damaged or was altered: {entry} does not fit the rest"
            )

    def outputs(self) -> dict[str, bool]:
        """Each file that was written with the run, and whether it is still that file."""
        files = {self.path / name: each for name, each in self.manifest.get("outputs", {}).items()}
        return {str(f): f.is_file() and _checksum(f) == each for f, each in files.items()}


def check_destination(path: str | Path, kind: Kind, overwrite: bool) -> None:
    """A new or empty folder will do, and with `overwrite` one that holds the same kind."""
    folder = Path(path).expanduser()
    if not folder.exists() or (folder.is_dir() and all(map(_is_spare, folder.iterdir()))):
        check_folder(folder.resolve(), path)
        return
    try:
        is_same_kind = read_manifest(folder).get("kind") == kind
    except (ValueError, OSError):
        is_same_kind = False
    if not is_same_kind:
        raise FileExistsError(f"{path} exists and is not a saved {kind}; choose another name")
    if not overwrite:
        raise FileExistsError(f"{path} already exists; choose another name, or set overwrite")
    check_folder(folder, path)


def write_saved(
    path: str | Path,
    kind: Kind,
    entries: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    outputs: Callable[[], Sequence[Output]] = tuple,
    *,
    overwrite: bool,
) -> None:
    """`outputs` in the folder appear with it. Those elsewhere are written first, and moved last."""
    folder = Path(path).expanduser().resolve()
    manifest = {"format_version": FORMAT_VERSION, "kind": kind, "fastgda": VERSION}

    def fill(staged: Path, elsewhere: ExitStack) -> None:
        checksums = {}
        for place, write in outputs():
            if (name := final_place(place)).is_relative_to(folder):
                file = staged / (name := name.relative_to(folder))
            else:
                file = elsewhere.enter_context(atomic_write(place, overwrite=overwrite))
            write(file)
            checksums[str(name)] = _checksum(file)
        _fill(staged, manifest | dict(entries) | {"outputs": checksums}, tensors)

    if not folder.is_dir():
        try:
            with ExitStack() as elsewhere, atomic_write(path) as staged:
                staged.mkdir()
                fill(staged, elsewhere)
            return
        except OSError as error:  # another writer may have made the folder in the meantime
            if not isinstance(error, FileExistsError) and error.errno != errno.ENOTEMPTY:
                raise
        check_destination(path, kind, overwrite)
    with naming_failures(path), locked(folder):
        check_destination(path, kind, overwrite)
        stale = [entry for entry in folder.iterdir() if _is_spare(entry) and not is_leftover(entry)]
        with ExitStack() as elsewhere, switching(folder) as staged:
            fill(staged, elsewhere)
        for entry in stale:
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


def read_saved(path: str | Path) -> Saved:
    folder, missing = Path(path).expanduser(), None
    while True:
        saved = Saved(folder, read_manifest(folder), {})
        with saved.decoding():
            about = saved.manifest["tensors"]
            if (file := folder / Path(about["file"]).name) == missing:
                raise ValueError(f"{file} is missing; copy the whole folder")
            try:
                tensors = _checked_tensors(file, about["bytes"], about["sha256"])
            except (FileNotFoundError, IsADirectoryError, RuntimeError):
                if file.is_file():
                    raise
                missing = file
                continue
        manifest = unsealed(saved.manifest, tensors.pop("manifest", None), folder / MANIFEST)
        return Saved(folder, manifest, tensors)


def _checked_tensors(file: Path, size: int, checksum: str) -> dict[str, Tensor]:
    if (found := file.stat().st_size) < size:
        raise ValueError(f"{file} is truncated: it has {found:,} of {size:,} bytes")
    if _checksum(file) != checksum:
        raise ValueError(f"{file} is damaged: its checksum is not the one in {MANIFEST}")
    return read_tensors(file)


def _fill(folder: Path, manifest: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    file = folder / f"tensors-{uuid4().hex}.safetensors"
    write_tensors(file, {**tensors, "manifest": sealed(manifest)})
    about = {"file": file.name, "bytes": file.stat().st_size, "sha256": _checksum(file)}
    (folder / MANIFEST).write_text(json.dumps(manifest | {"tensors": about}, indent=1))


def _is_spare(entry: Path) -> bool:
    """Whether it is of no use without the manifest."""
    is_ours = TENSORS.fullmatch(entry.name) or _SCRATCH.fullmatch(entry.name)
    return bool(is_ours) or is_leftover(entry)


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
