"""The pytest side of gpu_check.py: a log of outcomes that survives a crash, and the rehearsal."""

import json
import sys
from collections.abc import Generator
from pathlib import Path

import pytest

# The check must run where nothing can be installed, so a rehearsal cannot import these either.
_NOT_NEEDED = ("duckdb", "faiss", "pooch", "sklearn")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--events", type=Path, help="append each test's outcome to this file")
    parser.addoption("--rehearse", action="store_true", help="run a few cases of each test")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.rehearse:
        sys.modules.update(dict.fromkeys(_NOT_NEEDED))  # type: ignore[arg-type]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """The test suite runs every case of a test, so one will do. Every benchmark stays."""
    if config.option.rehearse:
        first: dict[str, pytest.Item] = {}
        for item in items:
            timed = "benchmark" in getattr(item, "fixturenames", ())
            first.setdefault(item.nodeid if timed else item.nodeid.partition("[")[0], item)
        items[:] = first.values()


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    """pytest-benchmark saves nothing at all if one timing was interrupted in its first round."""
    try:
        return (yield)
    finally:
        timings = session.config._benchmarksession.benchmarks  # type: ignore[attr-defined]
        timings[:] = filter(None, timings)


def pytest_runtest_protocol(item: pytest.Item) -> None:
    _log(item, "crashed")  # stands if nothing follows


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" or not report.passed:
        _log(item, report.outcome, report.longreprtext[-1500:])
    return report


def _log(item: pytest.Item, outcome: str, detail: str = "") -> None:
    with item.config.option.events.open("a") as events:
        print(json.dumps([item.nodeid, {"outcome": outcome, "detail": detail}]), file=events)
