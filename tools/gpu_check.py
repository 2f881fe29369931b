"""Check every kernel and a whole `adapt` on a GPU, run the benchmarks there, and write JSON.

Each file of tests or benchmarks gets a pytest process of its own, so a failure, a crash or a hang
loses only that file. The report is gpu-check.json in $OUT, or else in build/.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TESTS = ("tests/kernels/test_*.py", "tests/methods/test_*oracle*.py", "tests/test_gpu.py")
WHOLE = ("tests/device/on_device.py",)  # every method and command; the tests rehearse it
BENCHMARKS = ("benchmarks/test_*.py",)
TEST_SECONDS, ALL_SECONDS = 240, 440
_GRACE_SECONDS = 10  # for an interrupted pytest to save what it has
_NO_TESTS = 5  # pytest's exit status


def run_pytest(files: list[str], options: list[str], deadline: float) -> dict[str, Any]:
    """What became of each test in `files`, and the timings. One that never ended has crashed."""
    started = time.monotonic()
    path = os.pathsep.join(filter(None, [".", "kernels", os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as folder:
        events, timings = Path(folder, "events"), Path(folder, "timings")
        events.touch()
        limit = f"{max(deadline - started, 0.1):.1f}"
        finished = subprocess.run(
            [
                *("timeout", "--signal=INT", f"--kill-after={_GRACE_SECONDS}", limit),
                *(sys.executable, "-m", "pytest", "-q", "--tb=short", *files, *options),
                *("--continue-on-collection-errors", "-p", "tools.gpu_check_plugin"),
                *(f"--events={events}", f"--benchmark-json={timings}", "--benchmark-quiet"),
            ],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        tests = dict(json.loads(line) for line in events.read_text().splitlines())
        benchmarks = _read_benchmarks(timings)
    ok = finished.returncode in (0, _NO_TESTS)
    counts = Counter(test["outcome"] for test in tests.values())
    print("ok    " if ok else "FAILED", *files, dict(counts), flush=True)
    return {
        "files": files,
        "ok": ok,
        "exit_status": finished.returncode,
        "seconds": round(time.monotonic() - started, 1),
        "tests": tests,
        "benchmarks": benchmarks,
        "output": "" if ok else finished.stdout[-6000:],
    }


def _read_benchmarks(path: Path) -> list[dict[str, Any]]:
    try:
        benchmarks = json.loads(path.read_text())["benchmarks"]
    except (FileNotFoundError, json.JSONDecodeError):  # none ran, or pytest died first
        return []
    return [
        {key: each[key] for key in ("group", "name", "extra_info")}
        | {key: each["stats"][key] for key in ("min", "median", "iqr", "rounds")}
        for each in benchmarks
    ]


def _files(patterns: tuple[str, ...]) -> list[str]:
    """Those that take a device; the others test or time the CPU alone."""
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return [str(path.relative_to(ROOT)) for path in paths if b"device" in path.read_bytes()]


def run_all(rehearse: bool, sizes: str) -> list[dict[str, Any]]:
    """Tests run side by side, then benchmarks in turn. A rehearsal has one process of each."""
    started = time.monotonic()
    tests, benchmarks = ([[file] for file in _files(each)] for each in (TESTS, BENCHMARKS))
    test_options = ["-k", "gpu or cuda or plain"]
    benchmark_options = ["--device", "cuda", "--sizes", sizes]
    if rehearse:
        tests, benchmarks = [_files(TESTS)], [_files(BENCHMARKS)]
        test_options = ["-k", "gpu or cuda", "--rehearse"]
        benchmark_options = ["--device", "cpu", "--sizes", "tiny", "--rehearse"]

    with ThreadPoolExecutor(len(tests) + 1) as pool:
        jobs = [pool.submit(run_pytest, f, test_options, started + TEST_SECONDS) for f in tests]
        if not rehearse:
            jobs += [
                pool.submit(run_pytest, [f], [], started + TEST_SECONDS) for f in _files(WHOLE)
            ]
            pool.shutdown()
        timed = []
        for done, files in enumerate(benchmarks):
            # A file may take twice its share of the time left, so one that hangs starves no other.
            now, share = time.monotonic(), min(1, 2 / (len(benchmarks) - done))
            deadline = now + share * (started + ALL_SECONDS - now)
            timed.append(run_pytest(files, benchmark_options, deadline))
    return [job.result() for job in jobs] + timed


def _card() -> str:
    import torch

    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA GPU; to rehearse without one, pass --cpu")
    return torch.cuda.get_device_name()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="rehearse at tiny sizes with no GPU")
    parser.add_argument("--sizes", choices=["quick", "full"], default="full", help="on a GPU")
    arguments = parser.parse_args()
    os.environ["TRITON_INTERPRET"] = str(int(arguments.cpu))
    if arguments.cpu:
        os.environ |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    path = Path(os.environ.get("OUT") or ROOT / "build", "gpu-check.json")
    path.parent.mkdir(parents=True, exist_ok=True)

    card = "none: a rehearsal on the CPU" if arguments.cpu else _card()
    versions = {name: version(name) for name in ("torch", "triton")}
    runs = run_all(arguments.cpu, arguments.sizes)
    outcomes = Counter(test["outcome"] for run in runs for test in run["tests"].values())
    ok = all(run["ok"] for run in runs) and outcomes["passed"] > 0
    report = {"ok": ok, "card": card, "versions": versions, "outcomes": outcomes, "runs": runs}
    path.write_text(json.dumps(report, indent=1))
    print(*(run["output"] for run in runs), sep="", end="")
    print(f"{'ok' if ok else 'FAILED'}: {dict(outcomes)}\nCard: {card}\nWrote {path}")
    sys.exit(not ok)


if __name__ == "__main__":
    main()
