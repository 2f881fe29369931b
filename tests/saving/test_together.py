"""A run and its outputs appear together, whatever happens to their writers."""

import errno
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastgda
from fastgda.saving.scores import read_run
from tests.jobs import adapt_briefly, trained_job


@pytest.fixture(scope="module")
def nights():
    return [adapt_briefly(*trained_job(), method) for method in ("graphcta", "auto")]


def save(result, run):
    result.save(run, scores=run / "scores.csv", report=run / "report.html", overwrite=True)


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has used torch")
def test_overlapping_saves_kills_and_full_disks(tmp_path):
    outcome = subprocess.run(
        [sys.executable, Path(__file__).with_name("stress.py"), tmp_path / "run", "80"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert outcome.returncode == 0, outcome.stderr
    assert len(re.findall(r"^[1-9]\d* of 20 ", outcome.stdout, re.M)) == 4, outcome.stdout


@pytest.mark.parametrize("has_links", [True, False])
def test_no_step_mixes_two_nights(nights, tmp_path, monkeypatch, has_links):
    save(nights[0], run := tmp_path / "run")
    copies, real = [], os.replace

    def copy_as_if_killed(*paths):
        real(*paths)
        copies.append(shutil.copytree(run, tmp_path / f"killed{len(copies)}", symlinks=True))

    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_as_if_killed)
        patch.setattr(os, "link", os.link if has_links else refuse)
        save(nights[1], run)
    assert {fastgda.load(copy).report.method for copy in copies} == {"graphcta", "auto"}
    for copy in copies:
        for file, is_own in read_run(copy).outputs().items():
            assert is_own or not (has_links or Path(file).exists())
        save(nights[1], copy)
        assert len([*copy.iterdir()]) == 4 and not any(map(Path.is_symlink, copy.iterdir()))


def test_saving_renews_the_usual_outputs_and_no_other_file(nights, tmp_path):
    nights[0].save(run := tmp_path / "run")
    nights[0].write_scores(run / "scores.csv")
    nights[0].write_scores(run / "monday.csv")
    (run / "report.html").write_text("mine")
    monday = (run / "monday.csv").read_text()
    nights[1].save(run, overwrite=True)
    assert read_run(run).outputs() == {str(run / "scores.csv"): True}
    assert (run / "scores.csv").read_text() != monday == (run / "monday.csv").read_text()
    assert (run / "report.html").read_text() == "mine"
    with pytest.raises(ValueError, match="saved model's own file"):
        nights[1].write_report(run / "fastgda.json", overwrite=True)
