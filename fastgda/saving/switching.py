"""Replacing several files of a folder at one instant, while its other files stay.

No system call renames two files at once, so for a moment the files are symbolic links that pass
through one more link, and replacing that one switches them all:

    scores.csv -> .fastgda-switch/current/scores.csv        current -> old, and then new

Then they become plain files again. After a kill the links still lead to one set of files, and the
next writer makes them plain.
"""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fastgda.io.atomic import MANIFEST, TENSORS, flush
from fastgda.saving.locking import LOCK

_SCRATCH = ".fastgda-switch"
_NO_LINKS = {errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.EXDEV}


@contextmanager
def switching(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files then replace their namesakes. Hold `locked(folder)`."""
    _settle(folder)
    (new := folder / _SCRATCH / "new").mkdir(parents=True)
    try:
        yield new
        flush(*new.rglob("*"), new)
        for file in [file for file in new.iterdir() if TENSORS.fullmatch(file.name)]:
            file.replace(folder / file.name)  # its name is new, and only the manifest leads to it
        names = _names(new)
        if len(names) == 1 or os.name != "posix" or not _switched_by_links(folder, names):
            _replace_in_turn(folder, names)
        flush(folder / _SCRATCH, folder)
    finally:
        _settle(folder)


def final_place(path: Path) -> Path:
    """Where a file at `path` will be. The user's links are followed, and those of a switch not."""
    path = path.expanduser()
    place = path.resolve()
    return path.parent.resolve() / path.name if _SCRATCH in place.parts else place


def is_leftover(entry: Path) -> bool:
    """Whether a writer that was killed left it, or one at work has it."""
    return entry.name in (_SCRATCH, LOCK) or (_is_switched(entry) and not entry.exists())


def _switched_by_links(folder: Path, names: list[Path]) -> bool:
    scratch = folder / _SCRATCH
    try:
        (scratch / "current").symlink_to("old")
        os.link(scratch / "new" / MANIFEST, scratch / "trial")
        (scratch / "old").mkdir()
        for name in (name for name in names if (folder / name).exists()):
            (scratch / "old" / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(folder / name, scratch / "old" / name)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        return False
    flush(*(scratch / "old").rglob("*"), scratch / "old", scratch)
    for name in names:
        target = os.path.relpath(scratch / "current" / name, (folder / name).parent)
        _link(folder / name, target, scratch)
    flush(folder)
    _link(scratch / "current", "new", scratch)
    return True


def _replace_in_turn(folder: Path, names: list[Path]) -> None:
    """Without links, the old outputs go first: a kill can leave a run without them, but no mix."""
    outputs = [name for name in names if name != Path(MANIFEST)]
    for name in outputs:
        (folder / name).unlink(missing_ok=True)
    for name in Path(MANIFEST), *outputs:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / _SCRATCH / "new" / name).replace(folder / name)


def _settle(folder: Path) -> None:
    """Make each link the file that it leads to, and clear the scratch folder."""
    if not (scratch := folder / _SCRATCH).exists():
        return
    for link in filter(_is_switched, (folder / name for name in _names(scratch / "new"))):
        if link.exists():
            (spare := scratch / "spare").unlink(missing_ok=True)
            os.link(link.resolve(), spare)
            spare.replace(link)
        else:
            link.unlink()
    flush(folder)
    shutil.rmtree(scratch)


def _link(path: Path, target: str, scratch: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    (spare := scratch / "spare").symlink_to(target)
    spare.replace(path)


def _is_switched(path: Path) -> bool:
    with suppress(OSError):  # no link, or no longer one
        return _SCRATCH in path.readlink().parts
    return False


def _names(folder: Path) -> list[Path]:
    return sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
