"""Mini-batches give what whole-graph steps give."""

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.data import Data

import fastgda
from fastgda.graph import nearest
from fastgda.graph.features import Features
from fastgda.models.network import Network
from fastgda.scale import batches, nodes, scratch
from tests.examples import MODELS, as_graph, call, messy_graph, two
from tests.scale.cases import JOBS, NARROWED, answer, messy, narrowed

CPU = torch.device("cpu")
SMALL = batches.Batching(rows=37, columns=5, device=CPU, on_disk=True)
WHOLE_ONLY = {
    "hand-written": MODELS["hand-written"],
    "TAGConv": MODELS["TAGConv"],
    "centres its input": two(pyg.GCNConv, prepare=lambda x: x - x.mean(0)),
    "tames outliers": two(pyg.GCNConv, prepare=lambda x: x / x.abs().max().clamp(min=20) * 20),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_job_in_batches_gives_the_same_answer(name):
    job = JOBS[name]()
    whole, batched = job(), job(batch_size=70 if "gmmda" not in name else 160)
    torch.testing.assert_close(answer(batched), answer(whole), atol=1e-6, rtol=1e-6)
    assert whole.report.plan == "whole-graph steps" and "mini-batches of" in str(batched)
    assert not torch.allclose(whole.probabilities, whole.probabilities_before, atol=1e-3)


@pytest.mark.parametrize("name", NARROWED)
def test_the_float32_kernels_give_the_same_answer_in_batches(name):
    job = narrowed(name)
    torch.testing.assert_close(
        job(batch_size=160).probabilities, job().probabilities, atol=2e-3, rtol=0
    )


def test_a_layer_without_a_divided_fast_form_flips_no_edge_in_batches():
    result = messy("GATv2")(batch_size=50)
    assert not result.edits.changes_edges and "in mini-batches" in result.report.notes[-1]


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {*WHOLE_ONLY, "scripted"}))
def test_outputs_and_gradients_are_those_of_the_models_own_code(name):
    model, data = MODELS[name]().double().eval(), messy_graph(weighted=True, directed=True)
    graph = as_graph(data, dtype=torch.float64)
    network, direction = Network(model, graph), torch.randn(90, 1, dtype=torch.float64)
    assert network.is_divisible
    shift, own = torch.zeros_like(graph.x, requires_grad=True), network.export()
    with batches.batched(SMALL):
        logits = network.run(Features(graph.matrix, shift), graph.adjacency).logits
    expected = own(graph.x + shift, graph.edge_index, graph.edge_weight)
    torch.testing.assert_close(logits, expected)
    slopes = [
        torch.autograd.grad(
            (z.sin() * direction).sum(), [shift, *m.parameters()], allow_unused=True
        )
        for z, m in [(logits, network), (expected, own)]
    ]
    torch.testing.assert_close(*slopes)


@pytest.mark.parametrize("name", WHOLE_ONLY)
def test_a_model_that_needs_the_whole_graph_is_never_divided(name):
    model, graph = WHOLE_ONLY[name](), messy_graph(2000, weighted=True)
    with pytest.raises(ValueError, match="needs the whole graph"):
        fastgda.adapt(model, graph, batch_size=100)
    with pytest.raises(MemoryError, match="needs the whole graph"):
        fastgda.adapt(model, graph, memory_limit=1e-4)


@pytest.mark.parametrize("bad", [0, -1, 2.5])
def test_a_bad_batch_size_is_named(bad):
    with pytest.raises(ValueError, match="batch_size must be"):
        fastgda.adapt(MODELS["GCN"](), messy_graph(), batch_size=bad)


@pytest.mark.parametrize("bad", ["4GB", -1, float("nan")])
def test_a_bad_memory_limit_is_named(bad):
    with pytest.raises(ValueError, match="memory_limit must be"):
        fastgda.adapt(MODELS["GCN"](), messy_graph(), memory_limit=bad)


def test_a_batch_may_be_larger_than_the_graph():
    options = {"batch_size": np.int64(10**9), "memory_limit": 0.1}
    assert fastgda.predict(MODELS["GCN"](), messy_graph(), **options).isfinite().all()


def test_a_method_that_needs_the_whole_graph_says_so():
    with pytest.raises(ValueError, match="gtrans needs the whole graph"):
        fastgda.adapt(MODELS["GCN"](), messy_graph(), "gtrans", batch_size=10)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint16", ">f4", "longdouble"])
@pytest.mark.parametrize("order", "CF")
def test_features_of_any_type_are_read_from_a_file_and_left_alone(tmp_path, dtype, order):
    graph, model = messy_graph(), MODELS["writes to its input"]().eval()
    np.save(tmp_path / "x.npy", np.asarray(3 * graph.x.abs().numpy(), dtype, order))
    saved = np.load(tmp_path / "x.npy")
    graph.x = fastgda.io.read_graph(tmp_path / "x.npy").x
    result = fastgda.adapt(model, graph, fastgda.GraphCTA(rounds=1, guard=False), batch_size=32)
    expected = call(model, Data(torch.tensor(saved.astype("f4")), graph.edge_index)).softmax(1)
    torch.testing.assert_close(result.probabilities_before, expected)
    torch.testing.assert_close(fastgda.predict(model, graph, batch_size=20), expected)
    torch.testing.assert_close(call(result.model, result.graph).softmax(1), result.probabilities)
    assert np.array_equal(graph.x.numpy(), saved)


def test_a_run_in_batches_is_resumed_saved_and_reported(tmp_path):
    def interrupt(step):
        if step.number == 2:
            raise KeyboardInterrupt

    job, checkpoint = JOBS["graphcta"](), fastgda.Checkpoint(tmp_path / "progress", every=0)
    with pytest.raises(KeyboardInterrupt):
        job(batch_size=200, checkpoint=checkpoint, callback=interrupt)
    rounds = []
    result = job(batch_size=150, checkpoint=checkpoint, callback=lambda r: rounds.append(r.number))
    assert rounds == [2, 3]
    result.save(tmp_path / "run")
    result.write_report(tmp_path / "report.html")
    assert "mini-batches of 150 nodes" in (tmp_path / "report.html").read_text()
    torch.testing.assert_close(answer(fastgda.load(tmp_path / "run")), answer(job()))


def test_a_bank_in_blocks_is_searched_whole(monkeypatch):
    monkeypatch.setattr(nearest, "_LEAST_BLOCK", 20)
    queries, bank = torch.randn(2, 203, 16)
    with batches.batched(SMALL):
        exact, rough = (nearest.nearest(queries, bank, 4, exact=e) for e in (True, False))
    assert torch.equal(exact, (queries @ bank.T).topk(4).indices)
    assert 0.4 < (rough[:, 0] == exact[:, 0]).float().mean() < 0.8  # 4 of the 7 blocks


def test_sums_and_samples_of_many_nodes():
    x = torch.randn(300_001, 3) + 1000
    torch.testing.assert_close(nodes.mean(x), x.double().mean(0).float())
    assert torch.equal(nodes.mapped(torch.neg, x), -x)
    sample = nodes.own_sample(len(x), 10_000, CPU)
    assert len(sample.unique()) == 10_000
    assert ((sample % 30).bincount() - 333).abs().max() < 80  # no period of the order shows


def test_the_default_estimates_from_a_sample_what_it_would_from_all(monkeypatch):
    source, target = fastgda.datasets.shifted_pair(8000)
    model = fastgda.pretrain(source, "gcn", epochs=30, hidden=16, learning_rate=0.02)
    whole = fastgda.adapt(model, target)
    monkeypatch.setattr("fastgda.methods.signals._SAMPLED_NODES", 3000)
    sampled = fastgda.adapt(model, target)
    assert whole.report.predictions_changed > 400
    assert 0 < (sampled.predictions != whole.predictions).sum() < 80


def test_scratch_keeps_its_values_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    x, values = scratch.zeros((5000, 7), torch.float32), torch.randn(5000, 7)
    scratch.release(x.copy_(values)[1001:4000, 2:])
    scratch.release(values)  # not a scratch tensor, whose pages must never be dropped
    assert torch.equal(x, values) and values.all() and not list(tmp_path.iterdir())


def test_a_full_scratch_disk_is_an_error_at_once(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.posix_fallocate", full, raising=False)
    with pytest.raises(OSError, match="TMPDIR"):
        fastgda.adapt(MODELS["GCN"](), messy_graph(), batch_size=10)
