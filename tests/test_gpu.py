"""A whole `adapt` on the Triton kernels: on a GPU if there is one, and else interpreted."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import fastgda
from fastgda import GraphCTA
from fastgda.methods.base import Problem
from fastgda.methods.graphcta.trainer import Alternation
from fastgda.models.network import Network
from fastgda_kernels.backends import force
from tests.examples import MODELS, as_graph, messy_graph
from tests.oracles.compare import assert_near
from tests.scale import cases
from tests.scale.test_ranks import torchrun

STOCK = ["GCN", "GraphSAGE", "GAT", "GIN"]
ONE_ROUND = GraphCTA(rounds=1, model_steps=1, negatives=8, guard=False)
triton_only = pytest.mark.parametrize("device", ["gpu"], indirect=True)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def trainer_on(device, name, settings):
    graph = as_graph(messy_graph(24, weighted=True, density=0.07), torch.device(device))
    network = Network(MODELS[name](), graph)
    with torch.no_grad():
        return Alternation(settings, Problem(network, graph, network(graph)))


class NoReadBack(TorchDispatchMode):
    """Fails at any operator whose result or its shape the host would have to wait for."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}
        if operator == torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        assert not waits, operator
        return operator(*args, **kwargs or {})


@contextmanager
def no_sync(device):
    if device == "cpu":
        with NoReadBack():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_check_for_syncs_can_fail():
    with pytest.raises(AssertionError), no_sync("cpu"):
        torch.ones(2).sum().item()


@pytest.mark.parametrize("name", STOCK)
def test_a_round_never_waits_for_the_gpu(name):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    trainer = trainer_on(device, name, replace(ONE_ROUND, cuda_graphs=False))
    with no_sync(device):
        assert trainer.step(0).keys() == {"model_loss", "graph_loss"}


@triton_only
def test_adapt_matches_float64(device):
    model, graph = MODELS["GCN"](), messy_graph(24)
    exact = replace(ONE_ROUND, negatives=None, edge_steps=0)  # nothing is left to chance
    result = fastgda.adapt(model, graph, exact, device=device)
    with force("plain"):
        expected = fastgda.adapt(model.double(), graph, exact)
    assert_near(result.probabilities, expected.probabilities, 1e-3)


@needs_cuda
@pytest.mark.parametrize("name", STOCK)
def test_cuda_graphs_are_recorded_and_change_nothing(name):
    states = []
    for recorded in True, False:
        torch.manual_seed(0)
        trainer = trainer_on("cuda", name, replace(ONE_ROUND, rounds=4, cuda_graphs=recorded))
        for index in range(4):
            torch.manual_seed(index)
            trainer.step(index)
        assert (trainer.replay.graph is not None) == recorded
        states.append(trainer.state())
    torch.testing.assert_close(*states)


@needs_cuda
@pytest.mark.parametrize("method", ["auto", "graphcta"])
@pytest.mark.parametrize("backbone", ["gcn", "sage", "gat", "gin"])
def test_cuda_repeats_exactly_and_is_as_accurate_as_the_cpu(method, backbone):
    source, target = fastgda.datasets.shifted_pair(25_000)
    model = fastgda.pretrain(source, backbone, device="cuda", epochs=30)
    state = torch.cuda.get_rng_state()
    first, second, host = (
        fastgda.adapt(model, target, method, device=d) for d in ("cuda", "cuda", "cpu")
    )
    assert torch.equal(first.probabilities, second.probabilities)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    ours, theirs = (fastgda.evaluate(result, target.y).after.accuracy for result in (first, host))
    assert ours == pytest.approx(theirs, abs=0.02)


@needs_cuda
@pytest.mark.parametrize("method", ["auto", ONE_ROUND, fastgda.GMMDA(rounds=1, steps=1)])
def test_batches_from_the_host_match_the_whole_graph(method):
    source, target = fastgda.datasets.shifted_pair(3000)
    model = fastgda.pretrain(source, epochs=30, learning_rate=0.02)
    given = {"source": source} if getattr(method, "needs_source", False) else {}
    whole, batched = (
        fastgda.adapt(model, target, method, device="cuda", batch_size=size, **given)
        for size in (None, 1000)
    )
    assert (whole.predictions != batched.predictions).float().mean() < 0.01


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_two_ranks_on_nccl_match_one_process(tmp_path):
    model, target = (job := cases.JOBS["auto"]()).args[:2]
    fastgda.save_model(model.float(), tmp_path / "model")
    fastgda.io.write_graph(tmp_path / "graph", target)
    paths = tmp_path / "model", tmp_path / "graph", "--out", tmp_path / "run"
    assert "on 2 ranks" in torchrun(2, "-m", "fastgda", "adapt", *paths, "--device", "cuda")
    assert_near(fastgda.load(tmp_path / "run").probabilities, job().probabilities, 1e-3)
