"""Runs a command to its end, then again and again under SIGKILL, and compares the outputs.

    python kill_and_resume.py COMMAND [COMMAND ...]

Jobs are forks of this process, which spares each the imports. Of the kills, 20 come after a
random time, and more at the flushes to disk while the outputs are saved.
"""

import itertools
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import torch

from fastgda.cli import app
from fastgda.saving.folder import read_saved

KILLS, LAST_FLUSHES = 20, 15


def run(command):
    return app([*command.split(), "--out=out", "--checkpoint-every=0"], standalone_mode=False) or 0


def was_killed(command, *, after=None, at_flush=None):
    if not (child := os.fork()):
        flushes = itertools.count(1)
        os.fsync = lambda _: next(flushes) == at_flush and signal.raise_signal(signal.SIGKILL)
        try:
            os._exit(run(command))
        finally:
            os._exit(1)
    if after is not None:
        time.sleep(after)
        os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), f"{command} gave {code}"
    return code != 0


def is_done():
    return Path("out").exists() and not any(Path("out.checkpoint").glob("fastgda-*"))


def take_outputs():
    saved = read_saved("out")
    scores = [path.read_bytes() for path in saved.path.glob("scores.csv")]
    pages = [path.read_text().endswith("</html>") for path in saved.path.glob("report.html")]
    tensors = {name: tensor.numpy().tobytes() for name, tensor in saved.tensors.items()}
    shutil.rmtree("out")
    return tensors, scores, pages, saved.manifest.get("report", {}).get("history")


def check(command, draws):
    flushes, fsync = [], os.fsync
    os.fsync = flushes.append
    assert run(command) == 0
    _, os.fsync = take_outputs(), fsync
    # A fork runs the serial builds of the kernels, which round differently, and may compile them.
    was_killed(command)
    expected, started = take_outputs(), time.perf_counter()
    was_killed(command)
    seconds, kills = time.perf_counter() - started, 0
    assert take_outputs() == expected

    while kills < KILLS:
        while not is_done():
            after = draws.uniform(0, seconds) if kills < KILLS else None
            kills += was_killed(command, after=after)
        assert take_outputs() == expected
    for flush in range(len(flushes), len(flushes) - LAST_FLUSHES, -2):
        assert was_killed(command, at_flush=flush - draws.randrange(2))
        assert not was_killed(command) and take_outputs() == expected
    print(f"resumed after {kills} random kills: {command}", file=sys.stderr)


if __name__ == "__main__":
    torch.set_num_threads(1)  # a fork inherits no threads
    for command in sys.argv[1:]:
        check(command, random.Random(0))
