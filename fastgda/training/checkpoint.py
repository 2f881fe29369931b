"""Checkpoints: a folder with one file for each stage of training, replaced in one step.

A resumed job runs its method again from the top. Each stage takes up its saved state, and so
repeats none of the rounds that were done. Ranks each have their own files, and resume from the
latest round that all of them saved. A file's name holds the digest of its job, so the files of
other jobs are passed over.
"""

import hashlib
import json
import logging
import re
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fastgda.graph.fields import Fields
from fastgda.graph.graph import Graph
from fastgda.io.atomic import atomic_write, check_folder
from fastgda.io.tensors import read_into, read_metadata, write_tensors
from fastgda.scale import ranks
from fastgda.training.state import State
from fastgda.version import VERSION

_log = logging.getLogger("fastgda")

_PREFIX, _SUFFIX = "fastgda-stage-", ".safetensors"

Figures = dict[str, float]


@dataclass
class Checkpoint:
    """Where and how often a job saves its progress.

    Attributes:
        folder: A job that is done deletes the progress of any job in it, and no other file.
        every: Seconds between saves. The end of a stage, SIGTERM and Ctrl-C also save.
        keep: Whether to keep the files once the job is done, until `remove` is called.

    Examples:
        >>> progress = fastgda.Checkpoint("progress", every=30)
        >>> result = fastgda.adapt(model, target, checkpoint=progress)
    """

    folder: str | Path
    every: float = 60.0
    keep: bool = False
    _job: str = field(default="", init=False, repr=False)  # with the rank, in its files' names
    _saved_at: float = field(default=0.0, init=False, repr=False)

    def open(self, **parts: Iterable[object]) -> None:
        """Begin the job that `parts` define."""
        own = digest(value for name, values in parts.items() for value in (name, *values))
        self._job = f"{digest([VERSION, *ranks.all_gather_objects(own)])[:32]}-rank-{ranks.rank()}"
        self._saved_at = time.monotonic()
        with ranks.failing_together():
            if self._path.exists() and not self._path.is_dir():
                raise FileExistsError(f"{self.folder} is a file; a checkpoint needs a folder")
            check_folder(self._path.resolve(), self.folder)

    def restore(self, stage: int | str, state: State) -> list[Figures]:
        """Fill `state` if this stage was saved, and return the figures of its rounds so far."""
        saved = {}
        for file in self._files(stage):
            with suppress(ValueError, KeyError, FileNotFoundError):  # damaged or gone: done again
                done = json.loads(read_metadata(file)["figures"])
                saved[len(done)] = file, done
        if not (common := set.intersection(*ranks.all_gather_objects(set(saved)))):
            return []
        file, done = saved[max(common)]
        read_into(file, state)
        _log.info("Resuming from %s, after round %d", file, len(done))
        return done

    def save(self, stage: int | str, state: Mapping[str, Tensor], done: list[Figures]) -> None:
        file = self._path / self._name(stage, len(done))
        # An overlapping job that is done clears the folder.
        with suppress(FileNotFoundError), atomic_write(file, overwrite=True) as staged:
            write_tensors(staged, state, {"figures": json.dumps(done)})
        ranks.barrier()  # until every rank has this round, the last one must stay
        for older in {*self._files(stage)} - {file}:
            older.unlink(missing_ok=True)
        self._saved_at = time.monotonic()

    def has(self, stage: int | str) -> bool:
        """Whether this job saved the stage or, before `open`, any job did."""
        return bool(self._files(stage))

    def is_due(self) -> bool:
        return ranks.all_any(time.monotonic() - self._saved_at >= self.every)

    def remove(self) -> None:
        """Delete the checkpoint's files, and its folder if nothing else is in it."""
        ranks.barrier()
        for scratch in self._path.glob(f".{_PREFIX}*"):  # left by a kill
            shutil.rmtree(scratch, ignore_errors=True)
        for file in sorted(self._path.glob(f"{_PREFIX}*{_SUFFIX}")):
            file.unlink(missing_ok=True)
        with suppress(OSError):
            self._path.rmdir()

    def _files(self, stage: int | str) -> list[Path]:
        """This rank's."""
        return [*self._path.glob(self._name(stage, "*"))]

    def _name(self, stage: int | str, rounds: int | str) -> str:
        return f"{_PREFIX}{stage}-{self._job or '*'}-round-{rounds}{_SUFFIX}"

    @property
    def _path(self) -> Path:
        return Path(self.folder).expanduser()


def digest(values: Iterable[object]) -> str:
    hashed = hashlib.sha256()

    def add(value: Any) -> None:
        parts: list[Any] = []
        if isinstance(value, Graph):
            parts = [value.x, value.edge_index, value.edge_weight, value.paths, value.fields]
        elif isinstance(value, Fields):
            parts = [part for e in value.entries() if isinstance(e.value, Tensor) for part in e]
        elif isinstance(value, nn.Module):
            layers = re.sub(r" at 0x\w+", "", repr(value))  # addresses change between processes
            parts = [layers, getattr(value, "config", None), *value.state_dict().values()]
        elif isinstance(value, Tensor) and value.layout != torch.strided:
            entries = value.to_sparse_coo().coalesce()
            parts = [value.shape, *entries.indices(), entries.values()]
        elif isinstance(value, Tensor):
            hashed.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
            parts = [value.shape, value.dtype]
        else:
            hashed.update(repr(value).encode() + b"\0")
        for part in parts:
            add(part)

    for value in values:
        add(value)
    return hashed.hexdigest()
