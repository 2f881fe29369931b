"""Writes that happen completely or not at all."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

MANIFEST = "fastgda.json"
TENSORS = re.compile(r"tensors-[0-9a-f]{32}\.safetensors")


def check_writable(path: str | Path, *, overwrite: bool = False) -> None:
    """Raise what `atomic_write` would raise about `path`; call it before a long job."""
    path = Path(path).expanduser()
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise FileExistsError(f"{path} is neither a file nor a folder; choose another name")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists; choose another name, or set overwrite")
    target = path.resolve()
    names = path.name, target.name
    if any(name.lower() == MANIFEST or TENSORS.fullmatch(name) for name in names):
        raise ValueError(f"{path} is the name of a saved model's own file; choose another name")
    check_folder(target.parent, path)


def check_output_file(path: str | Path, *, overwrite: bool) -> None:
    if Path(path).expanduser().is_dir():
        raise FileExistsError(f"{path} is a folder; name a file")
    check_writable(path, overwrite=overwrite)


def check_page(path: str | Path, *, overwrite: bool) -> None:
    """A page replaces only a page."""
    check_output_file(path := Path(path).expanduser(), overwrite=overwrite)
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        with path.open("rb") as file:
            if (start := file.read(100)) and b"<!doctype html" not in start:
                raise FileExistsError(f"{path} exists and is not an HTML page; choose another name")


def check_folder(folder: Path, output: str | Path) -> None:
    """That `folder` takes new files, or can be made."""
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    if not existing.is_dir():
        raise ValueError(f"{output} cannot be written, as {existing} is a file")
    with naming_failures(output), TemporaryFile(dir=existing):
        pass


@contextmanager
def atomic_write(path: str | Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch path at which to make a file or a folder, then move that to `path`.

    If the block fails, for example on a full disk, `path` stays as it was. A file is replaced in
    one step, so it survives a kill at any moment. Replacing a folder takes two renames, and a kill
    between them leaves the old folder beside `path`, as `.NAME.*.old`.
    """
    check_writable(path, overwrite=overwrite)
    target = Path(path).expanduser().resolve()
    with naming_failures(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f".{target.name[:100]}.", dir=target.parent) as scratch:
            staged = Path(scratch, target.name)
            yield staged
            flush(*staged.rglob("*"), staged)
            check_writable(path, overwrite=overwrite)  # it may have appeared in the meantime
            if overwrite and staged.is_dir() and target.is_dir():
                _replace_folder(staged, target, Path(f"{scratch}.old"))
            else:
                staged.replace(target)  # refuses a file for a folder, and a folder that has files
    flush(target.parent)


@contextmanager
def naming_failures(path: str | Path) -> Iterator[None]:
    """Within this, an error of the system names the user's path, and not a scratch file."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f"{os.strerror(error.errno)}: {path} was not written") from None


def flush(*paths: Path) -> None:
    """Wait until these files and folders are on the disk."""
    for path in paths if os.name == "posix" else ():  # Windows cannot sync a read-only handle
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _replace_folder(staged: Path, target: Path, old: Path) -> None:
    target.rename(old)
    try:
        staged.rename(target)
    except BaseException:
        old.rename(target)
        raise
    old.rename(staged)  # deleted with the scratch folder
