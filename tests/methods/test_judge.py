"""What holds for every judged method, and the judge's estimates against the labels."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCN

import fastgda
from fastgda import GMMDA, GraphCTA
from fastgda.datasets import shifted_pair
from fastgda.graph.matrix import FeatureMatrix
from fastgda.methods.base import Method, Outcome, Problem, scored
from fastgda.methods.judge import HiddenColumns, Judge
from fastgda.methods.judge.verdict import Finding
from fastgda.models.predictor import Predictor
from fastgda.models.scorer import Output, Scorer
from tests.examples import MODELS, as_graph, call
from tests.jobs import assert_same_result, fitted, gain, pretrained, trained_job, weight_of
from tests.oracles.compare import assert_near

JUDGED = ["auto", "graphcta", "gmmda"]


def adapt(model, source, target, method):
    return fastgda.adapt(model, target, method, source=source if method == "gmmda" else None)


def evidence_on(model, data):
    scorer = Scorer(model, graph := as_graph(data))
    return HiddenColumns(Problem(scorer, graph, scored(scorer, graph, False)))


@pytest.mark.parametrize("method", JUDGED)
def test_a_gain_is_taken_and_the_models_own_probabilities_stay_in(method):
    model, source, target = pretrained()
    result = adapt(model, source, target, method)
    assert gain(result, target) > 0.05 and 0 < weight_of(result) <= 0.7
    own = result.model.calibration(call(model, result.graph)).softmax(1)
    assert (result.probabilities >= 0.3 * own - 1e-5).all()
    assert_near(call(result.model, result.graph).softmax(1), result.probabilities, 2e-4)


@pytest.mark.parametrize("method", JUDGED)
def test_an_adapted_model_starts_again_from_its_base(method):
    model, source, target = trained_job()
    last_night = fastgda.adapt(model, target, "gmmda", source=source).model
    assert last_night.proposal is not None
    chained, fresh = (adapt(each, source, target, method) for each in (last_night, model))
    assert_same_result(chained, fresh)
    assert_same_result(adapt(chained.model, source, target, method), fresh)


def test_a_collapse_of_graphcta_is_refused():
    model, _, target = pretrained(homophily=(0.05, 0.05), feature_shift=0.3)
    bare = fastgda.adapt(model, target, GraphCTA(guard=False))
    assert gain(bare, target) < -0.1
    judged = fastgda.adapt(model, target, "graphcta")
    assert weight_of(judged) == 0 and judged.model.proposal is None and gain(judged, target) >= 0
    assert judged.report.edges_added == judged.report.edges_removed == 0
    assert {each.stage for each in judged.report.history} == {"graphcta rehearsal"}


@pytest.mark.parametrize("method", [GraphCTA(rounds=2), GMMDA(rounds=1)])
def test_the_rehearsal_leaves_no_trace_in_the_proposal(method, monkeypatch):
    model, source, target = pretrained()
    options = {"source": source if method.needs_source else None}
    starts, train = [], type(method)._train

    def watched(self, problem, *more):
        starts.append(torch.cat([p.detach().flatten() for p in problem.network.parameters()]))
        return train(self, problem, *more)

    monkeypatch.setattr(type(method), "_train", watched)
    fastgda.adapt(model, target, method, **options)
    assert torch.equal(*starts)


@dataclass(frozen=True)
class Told(Method):
    """It proposes given logits, and keeps the features that it was shown."""

    name = "told"
    logits: torch.Tensor
    shown: list

    def adapt(self, problem, run):
        def propose(problem, *_):
            self.shown.append(problem.graph.x)
            return Outcome(torch.nn.Identity(), Output(problem.before.embedding, self.logits))

        return replace(Judge(self.name).decide(problem, run, propose), model=torch.nn.Identity())


@pytest.mark.parametrize(
    ("logits", "weight"),
    [
        (lambda y: 9 * torch.eye(5)[y], 0.7),
        (lambda y: 1e4 * torch.eye(5)[y.roll(1)], 0),
        (lambda y: 1e4 * torch.eye(5)[0 * y], 0),
        (lambda y: torch.full((len(y), 5), torch.nan), 0),
    ],
    ids=["right", "sure and random", "one class", "not finite"],
)
def test_only_being_right_earns_weight(logits, weight, monkeypatch):
    monkeypatch.setattr("fastgda.recording.plain", lambda settings: {})
    model, _, target = pretrained(feature_shift=0.3)
    result = fastgda.adapt(model, target, method := Told(logits(target.y), []))
    assert weight_of(result) == weight
    constant = (method.shown[0] == method.shown[0][0]).all(0)
    assert constant.sum() == 16 and torch.equal(
        method.shown[0][:, ~constant], target.x[:, ~constant]
    )
    if not weight:
        assert torch.equal(result.probabilities, result.probabilities_before)


@pytest.mark.parametrize("right", [(0.6, 0.9), (0.9, 0.7), (0.8, 0.8)])
def test_the_advantage_is_what_the_labels_would_show(right):
    model, _, target = pretrained(feature_shift=0.3)
    target = shifted_pair(30_000, feature_shift=0.3)[1]
    y, evidence = target.y, evidence_on(model, target)
    own, proposed = (y.where(torch.rand(len(y)) < each, torch.randint_like(y, 5)) for each in right)
    slope = evidence.reliability(own, proposed).value
    found = evidence.advantage(own, proposed, slope, torch.full((5,), 0.2))
    expected = ((proposed == y).float() - (own == y).float())[own != proposed].mean()
    assert found.value == pytest.approx(float(expected), abs=3 * found.error) and found.error < 0.04


def test_the_weights_and_the_redundancy_match_scikit_learn():
    model, _, target = pretrained(num_nodes=600)
    target = Data(target.x[:120] @ (torch.eye(64) + torch.randn(64, 8) @ torch.randn(8, 64) / 8))
    evidence = evidence_on(model, target)
    opinions = [sign * evidence.reading + 2 * torch.randn(120, 5) for sign in (1, 0.5, -1)]
    flat = np.stack([each.flatten() for each in opinions], 1)
    fit = LinearRegression(fit_intercept=False, positive=True).fit(flat, evidence.reading.flatten())
    assert_near(evidence.weigh(opinions), torch.tensor(fit.coef_), 2e-3)

    x, hidden = evidence._within_classes
    ridge = Ridge(1, fit_intercept=False)
    errors = x[:, hidden] - cross_val_predict(ridge, x[:, ~hidden], x[:, hidden], cv=LeaveOneOut())
    expected = 1 - errors.square().sum() / x[:, hidden].square().sum()
    assert evidence.redundancy() == pytest.approx(float(expected), abs=1e-3) and expected > 0.3


@pytest.mark.parametrize("distinct", [4, 16, 64])
def test_copies_of_a_column_count_once(distinct):
    x = torch.randn(2000, distinct).repeat(1, 64 // distinct)
    model = torch.nn.Linear(64, 2)
    model.bias.data[0] = 100  # one class
    assert evidence_on(model, Data(x)).independent_columns() == pytest.approx(distinct, rel=0.1)


@pytest.mark.parametrize("density", [0.05, 1])
def test_columns_are_overwritten_alike_sparse_or_dense(density):
    x = torch.randn(200, 30) * (torch.rand(200, 30) < density)
    columns, values = torch.rand(30) < 0.5, torch.randn(30) * (torch.rand(30) < 0.5)
    found = FeatureMatrix(x).overwritten(columns, values)
    assert torch.equal(found.to_dense(), values.where(columns, x))


@pytest.mark.parametrize("method", ["auto", "graphcta"])
def test_with_few_columns_nothing_is_tried(method):
    source, target = shifted_pair(num_features=6)
    result = fastgda.adapt(fitted(GCN(6, 16, 2, 5), source), target, method, callback=pytest.fail)
    assert torch.equal(result.probabilities, result.probabilities_before)
    assert "too few independent columns" in str(result)


@pytest.mark.parametrize("offset", [1, 2])
def test_a_shift_in_a_third_of_the_graph_does_no_harm(offset):
    def pair(nodes):
        return shifted_pair(nodes, num_features=16, num_classes=3)

    parts = [pair(nodes)[1] for nodes in (400, 401, 402)]
    parts[0].x += offset
    target = Batch.from_data_list(parts)
    result = fastgda.adapt(
        fitted(GCN(16, 32, 2, 3), pair(1200)[0]), Data(target.x, target.edge_index)
    )
    assert gain(result, target) > -0.01


@pytest.mark.parametrize("method", ["auto", GraphCTA(rounds=4)], ids=["auto", "graphcta"])
@pytest.mark.parametrize("name", ["writes to its input", "takes Data", "probabilities", "float64"])
def test_the_mixture_runs_and_is_saved_with_any_model(name, method, tmp_path, monkeypatch):
    monkeypatch.setattr(Judge, "_compare", lambda *_: Finding(0.6, "", {}))
    source, target = shifted_pair(600, num_features=20, num_classes=3)
    wrapped = Predictor(MODELS[name](), gives_probabilities=name == "probabilities")
    fitted(wrapped, source)
    x = target.x.clone()
    result = fastgda.adapt(wrapped, target, method)
    assert weight_of(result) > 0 and torch.equal(target.x, x)
    result.save(tmp_path / "run")
    for each in result, fastgda.load(tmp_path / "run", MODELS[name]()):
        assert_near(call(each.model, each.graph.clone()).softmax(1), result.probabilities, 2e-4)
        assert_near(fastgda.predict(each.model, each.graph), result.probabilities, 2e-4)
    assert torch.equal(target.x, x)
