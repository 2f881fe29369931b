"""Saves to one folder that overlap, are killed or meet a full disk, with loads during them.

    python stress.py FOLDER SAVES

Writers are forks of this process, which spares each the imports.
"""

import itertools
import os
import random
import resource
import signal
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

import fastgda
from fastgda.saving.scores import read_run

WRITERS = 4
STEPS = ["fsync", "replace", "link", "symlink", "mkdir", "unlink", "rmdir"]


def nights(count):
    result = fastgda.load(Path(__file__).with_name("format_2") / "run")
    return [
        replace(
            result,
            probabilities=torch.rand_like(result.probabilities),
            report=replace(result.report, seed=night),
        )
        for night in range(count)
    ]


def save(result, folder):
    outputs = {"scores": folder / "scores.csv", "report": folder / "pages" / "report.html"}
    result.save(folder, **outputs, overwrite=True)


def forked(work):
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        except OSError as error:
            os._exit(error.errno or 1)
        finally:
            os._exit(1)
    return child


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def night_in(folder, runs):
    """Which it holds, with both outputs."""
    result = fastgda.load(folder)
    assert torch.equal(result.probabilities, runs[result.report.seed].probabilities)
    assert [*read_run(folder).outputs().values()] == [True, True]
    return result.report.seed


def overlap(folder, runs, saves):
    def write(result):
        for _ in range(saves // WRITERS):
            save(result, folder)

    children, loads = {forked(lambda result=result: write(result)) for result in runs}, 0
    while children:
        if folder.exists():
            result = fastgda.load(folder)
            assert torch.equal(result.probabilities, runs[result.report.seed].probabilities)
            assert (folder / "scores.csv").read_text().count("\n") == result.report.nodes + 1
            loads += 1
        child, status = os.waitpid(-1, os.WNOHANG)
        assert status == 0
        children.discard(child)
    night_in(folder, runs)
    assert len([*folder.iterdir()]) == 4
    print(f"{saves} saves and {loads} loads overlapped")


def fail_at(step, failure):
    """Before the step'th call that changes the disk."""
    calls = itertools.count()

    def call(real, *args, **options):
        if next(calls) == step:
            failure()
        return real(*args, **options)

    for name in STEPS:
        setattr(os, name, partial(call, getattr(os, name)))


def kill():
    signal.raise_signal(signal.SIGKILL)


def fill_disk():
    raise OSError(28, os.strerror(28))


def interrupt(folder, runs, faults):
    """Each fault hits a save of another night than the folder's. Returns how many they stopped."""
    stopped = 0
    for fault in faults:
        old = night_in(folder, runs)
        new = (old + 1) % len(runs)
        code = exit_code(forked(lambda fault=fault, new=new: (fault(), save(runs[new], folder))))
        assert code != 1 and night_in(folder, runs) in ((old, new) if code else (new,))
        stopped += code != 0
    return stopped


def kill_after(seconds):
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)


if __name__ == "__main__":
    torch.set_num_threads(1)  # a fork inherits no threads
    folder, saves, runs, draw = (
        Path(sys.argv[1]),
        int(sys.argv[2]),
        nights(WRITERS),
        random.Random(0),
    )
    save(runs[0], folder.with_name("warm"))
    overlap(folder, runs, saves)
    started = time.perf_counter()
    save(runs[0], folder)
    seconds, count = time.perf_counter() - started, saves // 4
    faults = {
        "kills at a step": lambda: fail_at(draw.randrange(130), kill),
        "full disks at a step": lambda: fail_at(draw.randrange(130), fill_disk),
        "kills at a time": lambda: kill_after(draw.uniform(1e-4, 2 * seconds)),
        "limits on size": lambda: resource.setrlimit(
            resource.RLIMIT_FSIZE, [draw.randrange(40_000)] * 2
        ),
    }
    for name, fault in faults.items():
        seeded = [lambda i=i, fault=fault: (draw.seed(i), fault()) for i in range(count)]
        print(f"{interrupt(folder, runs, seeded)} of {count} {name} stopped a save")
    save(runs[0], folder)
    assert not any(path.is_symlink() or path.name[0] == "." for path in folder.rglob("*"))
