import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch_geometric.data import Data

import fastgda
from fastgda import Checkpoint
from fastgda.methods.registry import METHODS
from tests.examples import MODELS, messy_graph
from tests.jobs import adapt_briefly, assert_same_result, assert_same_tensors, trained_job


@pytest.fixture(scope="module")
def job():
    return trained_job()


def press_ctrl_c(_):
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(autouse=True)
def _ctrl_c_works():
    """A shell has a background job ignore it."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler


def stopped_after_every_round(call, folder):
    """The result of `call`, and the rounds that it ran."""
    rounds = []
    for _ in range(200):
        try:
            result = call(checkpoint=folder, callback=lambda r: press_ctrl_c(rounds.append(r)))
        except KeyboardInterrupt:
            continue
        assert not folder.exists()
        return result, tuple(rounds)
    pytest.fail("the job made no progress")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_resumes_bit_for_bit(job, method, tmp_path):
    call = partial(adapt_briefly, *job, method)
    result, rounds = stopped_after_every_round(call, tmp_path / "checkpoint")
    assert_same_result(result, call())
    assert rounds and rounds == result.report.history


@pytest.mark.parametrize("name", ["GraphSAGE", "hand-written"])
def test_a_users_model_resumes_on_sparse_features(name, tmp_path):
    graph = messy_graph(density=0.05, weighted=True)
    graph.x = graph.x.to_sparse()
    call = partial(adapt_briefly, MODELS[name](), None, graph, "graphcta")
    assert_same_result(stopped_after_every_round(call, tmp_path / "checkpoint")[0], call())


def test_pretrain_resumes_and_still_stops_early(job, tmp_path):
    call = partial(fastgda.pretrain, job[1], hidden=8, patience=2, learning_rate=0.3)
    model, rounds = stopped_after_every_round(call, tmp_path / "checkpoint")
    assert_same_tensors(model.state_dict(), call().state_dict())
    assert 2 < len(rounds) < 100


def test_sigterm_saves_and_exits(job, tmp_path):
    with pytest.raises(SystemExit) as stop:
        term = lambda _: signal.raise_signal(signal.SIGTERM)  # noqa: E731
        adapt_briefly(*job, "graphcta", checkpoint=tmp_path, callback=term)
    assert stop.value.code == 143 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    (tmp_path / "notes.txt").touch()
    adapt_briefly(*job, "graphcta", checkpoint=tmp_path, callback=(rounds := []).append)
    assert [each.number for each in rounds] == [2, 3, 1, 2, 3]  # the rehearsal, then the real run
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_crash_in_another_thread_resumes_from_the_last_save(job, tmp_path):
    call = partial(adapt_briefly, *job, "graphcta", checkpoint=Checkpoint(tmp_path, every=0))
    with ThreadPoolExecutor() as pool, pytest.raises(ZeroDivisionError):
        pool.submit(call, callback=lambda each: 1 / (3 - each.number)).result()
    call(callback=(rounds := []).append)
    assert [each[:2] for each in rounds] == [
        ("graphcta rehearsal", 3),
        *(("graphcta", n) for n in (1, 2, 3)),
    ]


def test_the_progress_of_another_job_is_passed_over(job, tmp_path):
    model, source, target = job
    method = fastgda.GraphCTA(rounds=3)
    same = {"model": model, "graph": target, "method": method, "checkpoint": tmp_path / "progress"}

    def first_round(**change):
        with pytest.raises(KeyboardInterrupt):
            fastgda.adapt(**same | change, callback=lambda r: press_ctrl_c(rounds.append(r)))
        return rounds[-1].number

    rounds, nudged = [], target.x.clone()
    assert first_round() == 1
    nudged[-1, -1] = nudged[-1, -1].nextafter(torch.tensor(torch.inf))
    for change in [
        {"graph": Data(nudged, target.edge_index)},
        {"graph": Data(target.x, target.edge_index[:, 1:])},
        {"model": fastgda.pretrain(source, epochs=1), "profile": model.profile},
        {"method": replace(method, momentum=0.5)},
        {"embedding": "layers.0"},
        {"profile": replace(model.profile, temperature=2.0)},
        {"seed": 1},
    ]:
        assert first_round(**change) == 1
    assert first_round() == 2  # and its own is still there

    for file in same["checkpoint"].iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert first_round() == 1
    assert_same_result(fastgda.adapt(**same), fastgda.adapt(model, target, method))
    assert not same["checkpoint"].exists()
