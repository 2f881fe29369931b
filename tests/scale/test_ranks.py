"""Real processes, joined by gloo, against one process."""

import os
import signal
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch

import fastgda
from tests.scale import cases

ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'kernels'}", "OMP_NUM_THREADS": "1"}


def torchrun(count, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr=127.0.0.1", f"--nproc-per-node={count}", *map(str, arguments)]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def found_by(count, task, folder):
    torchrun(count, "-m", "tests.scale.worker", task, folder)
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(count)]


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return found_by(2, "all", tmp_path_factory.mktemp("two"))


@cache
def alone(name):
    return cases.answer(cases.JOBS[name]()())


@pytest.mark.parametrize("size", [None, 100], ids=["whole shares", "mini-batches"])
@pytest.mark.parametrize("name", cases.JOBS)
def test_both_ranks_get_the_answer_of_one_process(two, name, size):
    (first, plan), (second, _) = (found[name, size] for found in two)
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, alone(name), atol=1e-6, rtol=1e-6)
    assert plan == f"{'mini-batches of 100 nodes' if size else 'whole-graph steps'} on 2 ranks"


@pytest.mark.parametrize("name", cases.NARROWED)
def test_the_float32_kernels_give_the_same_answer_on_ranks(two, name):
    expected = cases.narrowed(name)().probabilities
    torch.testing.assert_close(two[1]["float32"][name], expected, atol=2e-3, rtol=0)


def test_a_group_for_gpus_alone_works_and_a_shared_gpu_is_named(two):
    assert two[0]["no host"] == 2 and "2 ranks share 1 GPUs" in two[0]["one card"]


def test_three_ranks_with_uneven_shares(tmp_path):
    found = found_by(3, "some", tmp_path)[2]
    for name, size in (key for key in found if isinstance(key, tuple)):
        torch.testing.assert_close(found[name, size][0], alone(name), atol=1e-6, rtol=1e-6)
    torch.testing.assert_close(found["kernels"], cases.kernels()[0])


def test_em_the_projection_and_the_search_match_one_process(two):
    expected, flips = cases.kernels()
    for found in two:
        torch.testing.assert_close(found["kernels"], expected)
        projected = found["kernels"]["projection torch.float32 40"]
        torch.testing.assert_close(projected, fastgda.ops.project_budget(flips, 40))


def test_a_rank_holds_its_share_and_its_halo(two):
    assert [found["held"] for found in two] == [(300, 600, 2)] * 2


def test_a_job_that_cannot_be_shared_runs_on_each_rank_and_says_why(two):
    reasons = {
        **dict.fromkeys(["other seeds", "in memory", "mapped"], "different"),
        "baseline": "bnm needs",
        "whole model": "the model reads",
    }
    for name, reason in reasons.items():
        count, notes = two[1]["alone"][name]
        assert count == 1 and any(reason in note for note in notes)
    assert two[0]["one rank"] == 1


def test_a_bad_value_in_one_share_is_named_on_every_rank(two):
    assert all("node 600, column 3" in found["refusal"] for found in two)


def test_an_error_on_one_rank_ends_the_job_on_both_and_the_next_one_runs(two):
    assert "another rank was lost" in two[0]["one raises"]
    assert two[1]["one raises"] == "the tracker is down"
    assert {found["other sizes"] for found in two} == {"mini-batches of 200 nodes on 2 ranks"}


def test_a_killed_rank_ends_the_job_and_it_resumes(tmp_path):
    """Started without torchrun, which would stop the survivor itself."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    survivor, victim = (
        subprocess.Popen(
            [sys.executable, "-m", "tests.scale.worker", "die", tmp_path],
            env=ENVIRONMENT | meeting | {"WORLD_SIZE": "2", "RANK": str(rank)},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    )
    victim.communicate(timeout=200)
    assert victim.returncode == -signal.SIGKILL
    assert "ConnectionError: another rank was lost" in survivor.communicate(timeout=30)[1]
    assert len(list((tmp_path / "graphcta").glob("*rank-0*"))) == 2

    for found in found_by(2, "resume", tmp_path):
        assert found["graphcta"][2] == [2, 3]
        for resumed, unbroken, _ in found.values():
            torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
    assert not (tmp_path / "graphcta").exists()


def test_the_command_under_torchrun_writes_its_outputs_once(tmp_path):
    model, target = (job := cases.JOBS["auto"]()).args[:2]
    fastgda.save_model(model.float(), tmp_path / "model")
    fastgda.io.write_graph(tmp_path / "graph", target)
    arguments = "adapt", tmp_path / "model", tmp_path / "graph", "--out", tmp_path / "run"
    assert torchrun(2, "-m", "fastgda", *arguments).count("on 2 ranks") == 1
    torch.testing.assert_close(fastgda.load(tmp_path / "run").probabilities, job().probabilities)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["graph", "model", "run"]
    arguments = "predict", *arguments[1:-1], tmp_path / "scores.csv"
    assert torchrun(2, "-m", "fastgda", *arguments).count("Scored") == 1
