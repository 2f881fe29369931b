"""The one loop under every trainer: seeds, progress, stopping, checkpoints and callbacks."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from fastgda.scale import batches, ranks
from fastgda.training.checkpoint import Checkpoint
from fastgda.training.progress import progress
from fastgda.training.round import Round
from fastgda.training.signals import deferred_signals
from fastgda.training.state import State
from fastgda_kernels.dense import reusing_memory


class Trainer(Protocol):
    """It may also have `should_stop()`, which is asked before each round and reads only state."""

    def step(self, index: int) -> Mapping[str, Tensor | float]:
        """Run round `index` and return figures to record. Torch's random state is seeded for it."""

    def state(self) -> State:
        """Every tensor that carries over between rounds, live. Steps change them only in place."""


@dataclass
class Run:
    """One call of `adapt` or `pretrain`, which may train in several named stages.

    Examples:
        >>> class Counting:
        ...     def step(self, index): return {"square": index**2}
        ...     def state(self): return {}
        >>> run = fastgda.Run()
        >>> run.train("counting", Counting(), 3)
        >>> run.history[-1].figures
        {'square': 4.0}
    """

    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    progress: bool | None = None
    callback: Callable[[Round], None] | None = None
    history: list[Round] = field(default_factory=list)
    _checkpoint: Checkpoint | None = None
    _stages: int = 0
    _is_rehearsal: bool = False

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Seeded, with autograd on and autocast off; the caller's modes and state are restored."""
        devices = [] if self.device.type == "cpu" else [self.device]
        with (
            torch.random.fork_rng(devices, device_type=self.device.type if devices else "cuda"),
            torch.inference_mode(False),
            torch.enable_grad(),
            # Casts stay cached until the outermost autocast ends, so weights would go stale.
            torch.autocast(self.device.type, enabled=False, cache_enabled=False),
        ):
            self.reseed("start")
            yield

    def reseed(self, *purpose: object) -> None:
        """Make what follows depend on the seed and `purpose` alone, so that it can be replayed."""
        digest = hashlib.blake2b(repr((self.seed, *purpose)).encode(), digest_size=7).digest()
        torch.default_generator.manual_seed(int.from_bytes(digest))
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(int.from_bytes(digest))

    @contextmanager
    def resumable(
        self, checkpoint: Checkpoint | str | Path | None, **job: Iterable[object]
    ) -> Iterator[None]:
        """Within this, stages are saved and resumed. `job` is all else that decides the result."""
        if isinstance(checkpoint, str | Path):
            checkpoint = Checkpoint(checkpoint)
        if checkpoint is not None:
            checkpoint.open(**job, seed=[self.seed], device=[self.device.type])
        self._checkpoint = checkpoint
        yield
        if checkpoint is not None and not checkpoint.keep:
            checkpoint.remove()

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Within this, stages are named as rehearsals."""
        self._is_rehearsal = True
        try:
            yield
        finally:
            self._is_rehearsal = False

    def train(self, stage: str, trainer: Trainer, rounds: int) -> None:
        stage = f"{stage} rehearsal" if self._is_rehearsal else stage
        checkpoint, self._stages = self._checkpoint, self._stages + 1
        place = self._stages
        done = checkpoint.restore(place, trainer.state()) if checkpoint else []
        self.history += [Round(stage, i, rounds, figures) for i, figures in enumerate(done, 1)]
        saved, should_stop = len(done), getattr(trainer, "should_stop", lambda: False)
        with (
            reusing_memory(),
            deferred_signals(checkpoint is not None) as signals,
            progress(stage, rounds, self.progress if ranks.rank() == 0 else False) as show,
        ):
            while len(done) < rounds and not (ranks.all_any(bool(signals)) or should_stop()):
                self.reseed(stage, index := len(done))
                done.append({name: float(value) for name, value in trainer.step(index).items()})
                self.history.append(Round(stage, len(done), rounds, done[-1]))
                show(len(done), done[-1])
                if self.callback is not None:
                    with batches.undivided():
                        self.callback(self.history[-1])
                if checkpoint and checkpoint.is_due():
                    checkpoint.save(place, trainer.state(), done)
                    saved = len(done)
            if checkpoint and len(done) > saved:
                checkpoint.save(place, trainer.state(), done)
            if checkpoint:  # a signal to one rank stops all
                signals += [
                    number for others in ranks.all_gather_objects(signals) for number in others
                ]
        self.reseed(stage, "end")


def choose_device(device: torch.device | str | None, *tensors: object) -> torch.device:
    """The one named; else a GPU that already holds one of the tensors; else the CPU."""
    if device is None:
        elsewhere = (t.device for t in tensors if isinstance(t, Tensor) and not t.is_cpu)
        return next(elsewhere, torch.device("cpu"))
    try:
        device = torch.device(device)
    except RuntimeError:
        raise ValueError(f"device must be like 'cpu', 'cuda' or 'cuda:1', not {device!r}") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device={str(device)!r} was asked for, but torch finds no CUDA device")
    if device == torch.device("cuda") and ranks.local_world_size() > 1:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    return device
