"""Every method, feature and command on a CUDA GPU if there is one, and else on the pretend device.

`test_device.py` and `make gpu-check` run this.
"""

import shlex
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

import fastgda
from fastgda.cli import app
from fastgda.methods.judge import Judge
from fastgda.methods.registry import METHODS
from fastgda.models.scorer import Scorer
from fastgda.training.plan import needs
from tests.examples import as_graph
from tests.families import FAMILIES
from tests.jobs import export, some_labels, trained_job
from tests.oracles.compare import assert_near

if torch.cuda.is_available():
    KINDS = ("nvidia",)
else:
    from tests.device.pretend import KINDS, pretending

BOLD = fastgda.GraphCTA(rounds=1, model_steps=1, edge_rate=0.3, guard=False)
BRIEF = {"graphcta": {"model_steps": 1, "vote_hops": 2}, "gmmda": {"steps": 1}}
both_kinds = pytest.mark.parametrize("device", KINDS, indirect=True)


@pytest.fixture(scope="module")
def job():
    return trained_job()


@pytest.fixture
def device(request, job, monkeypatch):
    """Every proposal is taken in part, so that all of a method runs."""
    weigh = Judge._weigh

    def trusting(*arguments):
        return replace(weigh(*arguments), chosen=True, scores={"weight": 0.5})

    monkeypatch.setattr(Judge, "_weigh", trusting)
    if torch.cuda.is_available():
        yield torch.device("cuda", 0)
        return
    with pretending(getattr(request, "param", "nvidia")) as pretend:
        yield pretend


def use_fully(result, folder, y=None, model=None):
    graph = result.graph
    tensors = [each for store in graph.stores for each in store.values() if torch.is_tensor(each)]
    assert len({each.device for each in tensors}) == 1
    result.save(folder / "run", scores=folder / "scores.csv")
    result.write_report(folder / "report.html", y)
    assert torch.equal(
        fastgda.load(folder / "run", model).probabilities, result.probabilities.cpu()
    )
    return fastgda.predict(result.model, graph)


def test_mixing_devices_fails(device):
    there, here = torch.ones(3, device=device), torch.ones(3)
    for mistake in lambda: there + here, lambda: here[there.long()], lambda: here.add_(there[0]):
        with pytest.raises(RuntimeError, match=r"Expected|same device"):
            mistake()
    assert (there[here.long()] * here[0]).tolist() == [1, 1, 1]


def test_a_fault_in_a_method_is_caught(device, job, monkeypatch):
    monkeypatch.setattr("fastgda.methods.auto.self_training.sample_bias", lambda *_: torch.zeros(3))
    with pytest.raises(RuntimeError, match="same device"):
        fastgda.adapt(job[0], job[2], device=device)


@both_kinds
@pytest.mark.parametrize("name", METHODS)
def test_every_method(device, job, name, tmp_path):
    (model, source, target), method = job, METHODS[name](rounds=1, **BRIEF.get(name, {}))
    source = source if method.needs_source else None
    result = fastgda.adapt(model, target, method, source=source, device=device)
    assert result.probabilities.device == device
    assert_near(use_fully(result, tmp_path, target.y).cpu(), result.probabilities.cpu(), 1e-3)


@pytest.mark.parametrize("method", ["auto", BOLD, fastgda.GMMDA(rounds=1, steps=1)], ids=type)
def test_batches_with_labels_and_an_outlier(device, job, method, tmp_path):
    model, source, target = job
    (target := target.clone()).x[5] *= 1e4
    options = {"source": source} if getattr(method, "needs_source", False) else {}
    options |= {"labels": some_labels(target.y, 40), "batch_size": 160, "device": device}
    use_fully(fastgda.adapt(model, target, method, **options), tmp_path)


def test_sparse_features_and_a_graph_that_is_already_there(device, job, tmp_path):
    graph = job[2].clone()
    graph.x = graph.x * (torch.rand(graph.x.shape) < 0.05)
    graph.edge_weight = torch.rand(graph.num_edges)
    for number, method in enumerate(["auto", BOLD]):
        result = fastgda.adapt(job[0], graph.to(device), method, labels=some_labels(job[2].y, 40))
        use_fully(result, tmp_path / str(number))


@both_kinds
def test_labels_and_assessments_match_the_hosts(device, job, tmp_path):
    model, source, target = job
    options = {"labels": some_labels(target.y, 60), "threshold": 0.8}
    there, here = (fastgda.adapt(model, target, **options, device=d) for d in (device, "cpu"))
    assert_near(there.probabilities.cpu(), here.probabilities, 0.02)
    assert there.to_label(9).tolist() == here.to_label(9).tolist()
    use_fully(there, tmp_path, target.y)
    there.correct(here.probabilities_before, target)
    for given in options, {}:
        found = [fastgda.assess(model, target, **given, device=d) for d in (device, "cpu")]
        assert found[0].accuracy == pytest.approx(found[1].accuracy, abs=1e-3)
    assert fastgda.profile(model, source, mask=source.y > 0, device=device).accuracy > 0.5


@pytest.mark.parametrize("name", FAMILIES)
def test_every_kind_of_model(device, name, tmp_path):
    family = FAMILIES[name]
    model, graph = family.make().eval(), family.graph(40)
    methods = ["auto", BOLD] if name in ("GINE", "GATv2", "RGCN", "to_hetero") else ["auto"]
    for number, method in enumerate(methods):
        result = fastgda.adapt(model, graph, method, device=device, **family.options)
        assert_near(result.probabilities_before.cpu(), family.own(model, graph), 1e-3)
        use_fully(result, tmp_path / str(number), model=family.make())


def test_the_plan_counts_the_sort_of_the_edges(device, job):
    graph = as_graph(job[2])
    there, here = (
        needs(fastgda.Auto.cost, Scorer(job[0], graph, device=d), [graph]) for d in (device, None)
    )
    assert (there.narrow - here.narrow) / graph.num_edges + fastgda.Auto.cost.per_edge == 110


def test_bare_scores(device, job, tmp_path):
    scores = fastgda.predict(job[0], job[2])
    result = fastgda.adapt(scores, job[2], device=device, labels=some_labels(job[2].y, 40))
    result.save(tmp_path / "run", report=tmp_path / "report.html")
    assert result.export(tmp_path / "run.pt2") == ["x", "edge_index"]


@both_kinds
def test_mixtures(device):
    x = torch.randn(90, 3) + 9 * (torch.arange(90) % 2)[:, None]
    mixture = fastgda.GaussianMixture(2, random_state=0).fit(x.to(device))
    assert mixture.predict(x.to(device)).cpu().bincount().tolist() == [45, 45]


@both_kinds
def test_the_commands(device, job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export(job[1], tmp_path / "june")
    tables = f"june/nodes.csv june/edges.csv --device {device}"
    for line in [
        f"pretrain {tables} --out model --set epochs=2",
        f"pretrain {tables} --out batched --set epochs=2 --backbone gcn --batch-size 160",
        f"adapt model {tables} --out run --labels june/nodes.csv --threshold 0.5 --max-drift 9",
        f"predict run {tables} --out scores.csv",
        f"assess model {tables}",
        f"compare model {tables} --labels june/nodes.csv --methods auto --seeds 1",
    ]:
        outcome = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert outcome.exit_code == 0, outcome.output
