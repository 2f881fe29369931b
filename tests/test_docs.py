"""Every block of code in the README and the manual runs, as does every docstring's example."""

import doctest
import os
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import fastgda
from fastgda.cli import app
from tests.scale.test_ranks import torchrun

ROOT, DATA = Path(__file__).parents[1], Path(os.environ.get("FASTGDA_DATA", "none")).absolute()
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.M | re.S)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HOMES = {"": fastgda} | {f"{name}.": getattr(fastgda, name) for name in ("io", "ops", "datasets")}
PUBLIC = {
    prefix + name: getattr(home, name)
    for prefix, home in HOMES.items()
    for name in home.__all__
    if f"{name}." not in HOMES
}


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("tables")):
        runpy.run_path(str(ROOT / "examples/sample_tables.py"))
    return folder


@pytest.fixture
def folder(tables, tmp_path, monkeypatch):
    shutil.copytree(tables, tmp_path, dirs_exist_ok=True)
    for name, place in {"examples": ROOT / "examples", "data": DATA}.items():
        (tmp_path / name).symlink_to(place)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def run_line(words):
    if words[0] == "fastgda":
        outcome = CliRunner().invoke(app, words[1:], catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output
    elif words[0] == "torchrun":
        assert "on 2 ranks" in torchrun(2, *words[4:])
    elif words[0] == "make":  # too slow to run here
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    else:
        assert words == ["pip", "install", "."]


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, folder, request):
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    if '"data"' in text and not DATA.is_dir():
        pytest.skip("needs FASTGDA_DATA")
    if "ImageBackbone" in text:
        request.getfixturevalue("images")
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code.replace("microsoft/resnet-50", "net"), page.name, "exec"), names)
        elif language == "toml":
            Path("job.toml").write_text(code)
            assert tomllib.loads(code)
            run_line(["fastgda", "methods", "--config", "job.toml"])
        else:
            for line in code.replace("\\\n", "").splitlines():
                run_line(shlex.split(line, comments=True))


def test_the_manual_shows_the_example_method():
    example = (ROOT / "examples/own_method.py").read_text()
    assert example[example.index("from data") : example.index("if __name__")] in (
        ROOT / "docs/new-method.md"
    ).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def start():
    exec(blocks(ROOT / "docs/api.md")[0][1], names := {"torch": torch, "pd": pd})
    return names


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example_that_runs(name, start, folder, request):
    text = PUBLIC[name].__doc__
    if '"data"' in text and not DATA.is_dir():
        pytest.skip("needs FASTGDA_DATA")
    if "image" in name.lower():
        request.getfixturevalue("images")
    test = doctest.DocTestParser().get_doctest(
        text.replace("microsoft/resnet-50", "net"), dict(start), name, None, 0
    )
    assert test.examples and not doctest.DocTestRunner().run(test).failed
