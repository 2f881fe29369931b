import json
import sys
import time

import pytest

from tools import gpu_check

FILES = {
    "test_crash.py": "import os\ndef test_before(): pass\ndef test_dies(): os._exit(139)\n",
    "test_fail.py": "def test_wrong(): assert 1 == 2\ndef test_after(): pass\n",
    "test_import.py": "import no_such_package\n",
    "bench_sum.py": "def test_sum(benchmark): benchmark.pedantic(sum, [[1, 2]], rounds=3)\n",
}
OPTIONS = "def pytest_addoption(parser): parser.addoption('--device'), parser.addoption('--sizes')"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project. Its name is no keyword, and it loads only the plugin that it needs."""
    monkeypatch.setenv("PYTHONPATH", str(gpu_check.ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_benchmark.plugin")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # which turns benchmarks off
    monkeypatch.setattr(gpu_check, "ROOT", tmp_path)
    (tmp_path / "pytest.ini").touch()
    return tmp_path


def test_it_carries_on_past_a_crash_a_failure_and_a_bad_import(project, monkeypatch):
    (project / "gpu").mkdir()
    (project / "conftest.py").write_text(OPTIONS)
    for name, text in FILES.items():
        (project / "gpu" / name).write_text(f"# takes a device\n{text}")
    monkeypatch.setattr(gpu_check, "TESTS", ("gpu/test_*.py",))
    monkeypatch.setattr(gpu_check, "BENCHMARKS", ("gpu/bench_*.py",))
    monkeypatch.setattr(gpu_check, "_card", lambda: "a card")
    monkeypatch.setattr(sys, "argv", ["gpu_check.py"])
    monkeypatch.setenv("OUT", str(project / "out"))
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # so that it is put back afterwards
    with pytest.raises(SystemExit) as stop:
        gpu_check.main()

    report = json.loads((project / "out" / "gpu-check.json").read_text())
    crash, failure, bad_import, timing = report["runs"]
    assert stop.value.code and not report["ok"] and report["card"] == "a card"
    assert [run["ok"] for run in report["runs"]] == [False, False, False, True]
    assert [test["outcome"] for test in crash["tests"].values()] == ["passed", "crashed"]
    assert [test["outcome"] for test in failure["tests"].values()] == ["failed", "passed"]
    assert "no_such_package" in bad_import["output"]
    assert [(each["name"], each["rounds"]) for each in timing["benchmarks"]] == [("test_sum", 3)]


def test_a_hang_is_stopped(project):
    (project / "test_hang.py").write_text("import time\ndef test_hangs(): time.sleep(600)\n")
    run = gpu_check.run_pytest(["test_hang.py"], [], time.monotonic() + 2)
    assert not run["ok"] and run["seconds"] < 60


def test_an_interrupted_timing_loses_no_other(project):
    stopped = (
        "def stop(): raise KeyboardInterrupt\ndef test_cut(benchmark): benchmark.pedantic(stop)"
    )
    (project / "test_times.py").write_text(FILES["bench_sum.py"] + stopped)
    run = gpu_check.run_pytest(["test_times.py"], [], time.monotonic() + 60)
    assert not run["ok"] and [each["name"] for each in run["benchmarks"]] == ["test_sum"]
