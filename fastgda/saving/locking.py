"""One writer to a folder at a time."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOCK = ".fastgda-lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for the folder's other writers. The system frees the lock of one that was killed."""
    path = folder / LOCK
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(path):
            yield
        return

    import fcntl

    # The holder deletes the file, so a lock counts only while the name still leads to it.
    while True:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if _is_at(path, file.fileno()):
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def _is_at(path: Path, descriptor: int) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False
