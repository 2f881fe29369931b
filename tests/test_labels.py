"""A few labels of the target, as `adapt` uses them and `to_label` asks for them."""

import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from torch_geometric.data import Data

import fastgda
from fastgda.labels.residuals import _ridge
from fastgda.labels.stacking import Stack, fit_stack
from tests.examples import CLASSES
from tests.families import FAMILIES
from tests.jobs import assert_same_result, pretrained, some_labels
from tests.oracles.compare import assert_near


@pytest.fixture(scope="module")
def job():
    """The target's first two classes have swapped names, which only labels can show."""
    model, source, target = pretrained(num_nodes=2000)
    y = torch.where(target.y < 2, 1 - target.y, target.y)
    return model, source, Data(target.x, target.edge_index), y


def accuracy(result, y, labels):
    return float((result.predictions == y)[labels < 0].float().mean())


def test_the_stack_is_the_optimum():
    base, opinions, y = (
        torch.randn(60, 4).double(),
        torch.randn(3, 60, 4).double(),
        torch.randint(4, (60,)),
    )
    prior = torch.tensor([2.0, 10, 3, 1, 1, 1, 1]).double()

    def loss(point):
        point = torch.as_tensor(point)
        logits = Stack(point[:3], point[3:]).logits(base, opinions)
        return float(F.cross_entropy(logits, y, reduction="sum") + prior @ point**2 / 2)

    found = torch.cat(fit_stack(base, opinions, y, prior[:3]))
    assert found.tolist() == pytest.approx(minimize(loss, [0.0] * 7).x, abs=2e-3)


@pytest.mark.parametrize("width", [5, 80], ids=["primal", "dual"])
def test_ridge_leaves_each_label_out(width):
    x, y = torch.randn(30, width), torch.randn(30, 3)
    weights, held_out = _ridge(x, y, 4.0)
    oracle = Ridge(4.0, fit_intercept=False)
    assert_near(weights, torch.tensor(oracle.fit(x, y).coef_.T).float(), 1e-3)
    assert_near(held_out[:1], torch.tensor(oracle.fit(x[1:], y[1:]).predict(x[:1])).float(), 1e-3)


def test_more_labels_gain_more(job):
    model, _, graph, y = job
    many = some_labels(y, 1000)
    found = [
        accuracy(fastgda.adapt(model, graph, labels=some_labels(y, count)), y, many)
        for count in (0, 5, 100, 1000)
    ]
    assert found[1] > found[0] - 0.01 and found[2] > found[0] + 0.15 and found[3] > 0.9


@pytest.mark.parametrize("method", ["auto", "graphcta", "gmmda"])
def test_the_result_repeats_itself_and_is_saved_whole(job, method, tmp_path):
    model, source, graph, y = job
    settings = {"graphcta": fastgda.GraphCTA(rounds=2), "gmmda": fastgda.GMMDA(rounds=1, steps=2)}
    labels, source = some_labels(y, 100), source if method == "gmmda" else None
    result = fastgda.adapt(model, graph, settings.get(method, method), labels=labels, source=source)
    assert torch.equal(result.predictions[labels >= 0], labels[labels >= 0])
    assert_near(result.model(result.graph).softmax(1), result.probabilities, 1e-3)
    assert result.assessment.gain.low > 0.05
    result.save(tmp_path / "run")
    assert_same_result(loaded := fastgda.load(tmp_path / "run"), result)
    assert loaded.assessment == result.assessment
    assert torch.equal(loaded.to_label(5), result.to_label(5))


@pytest.mark.parametrize("name", ["GINE", "RGCN", "HGT", "category codes", "pooled GIN"])
def test_any_model(name):
    model, graph = FAMILIES[name].make().eval(), FAMILIES[name].graph()
    result = fastgda.adapt(model, graph, labels=some_labels(torch.randint(CLASSES - 1, (120,)), 40))
    assert result.report.decisions[-1].chosen
    rest = result.labels.of_all(120) < 0
    assert_near(result.model(result.graph).softmax(1)[rest], result.probabilities[rest], 1e-3)
    assert len(fastgda.predict(result.model, FAMILIES[name].graph(50))) == 50


def test_bare_scores_and_batches(job):
    model, _, graph, y = job
    labels = some_labels(y, 100)
    whole = fastgda.adapt(model, graph, labels=labels)
    batched = fastgda.adapt(model, graph, labels=labels, batch_size=300)
    assert_near(batched.probabilities, whole.probabilities, 2e-2)
    bare = fastgda.adapt(whole.probabilities_before, graph, labels=labels)
    assert accuracy(bare, y, labels) > 0.7


def test_the_exported_program_gives_the_models_scores(job, tmp_path):
    _, _, graph, y = job
    result = fastgda.adapt(
        torch.nn.Linear(graph.num_features, 4 + 1), graph, labels=some_labels(y, 50)
    )
    names = result.export(tmp_path / "model.pt2")
    program = torch.export.load(tmp_path / "model.pt2").module()
    assert_near(program(*(graph[name] for name in names)), result.model(graph), 1e-3)


def test_labels_that_are_noise_confirm_nothing(job):
    model, _, graph, y = job
    noise = torch.randint(int(y.max()) + 1, y.shape)
    result = fastgda.adapt(model, graph, labels=some_labels(noise, 400))
    assert result.assessment.gain.low < 0 and result.assessment.accuracy.high < 0.35
    assert fastgda.evaluate(result, some_labels(noise, 400)).after.accuracy < 0.35


def test_a_list_of_one_class_is_no_sample():
    model, _, target = pretrained(num_nodes=2000, num_classes=2, class_shares=((0.9, 0.1),) * 2)
    labels = some_labels(target.y.where(target.y == 1, -1), 60)
    plain, result = (fastgda.adapt(model, target, labels=each) for each in (None, labels))
    assert "not drawn at random" in result.assessment.basis and result.assessment.gain is None
    assert abs(result.probabilities[:, 1].mean() - plain.probabilities[:, 1].mean()) < 0.03
    assert accuracy(result, target.y, labels) > accuracy(plain, target.y, labels) - 0.01


def test_labels_of_the_highest_scores_are_no_sample(job):
    model, _, graph, y = job
    rows = fastgda.predict(model, graph).amax(1).topk(100).indices
    labels = torch.full_like(y, -1).index_put((rows,), y[rows])
    assert fastgda.adapt(model, graph, labels=labels).labels.origin == "other"
    assert fastgda.adapt(model, graph, labels=labels, random_labels=True).labels.origin == "random"


def test_to_label_prefers_doubt_and_its_weights_undo_that(job):
    model, _, graph, y = job
    result = fastgda.adapt(model, graph)
    rows, confidence = result.to_label(600), result.probabilities_before.amax(1)
    assert len(rows.unique()) == 600 and torch.equal(result.to_label(50), rows[:50])
    again = fastgda.adapt(model, graph, labels=torch.full_like(y, -1).index_put((rows,), y[rows]))
    drawn = confidence[again.labels.rows]
    bias = drawn.mean() - confidence.mean()
    assert again.labels.origin == "to_label" and bias < -0.01
    assert abs((again.labels.weights * drawn).mean() - confidence.mean()) < -bias / 2
    assert not torch.isin(again.to_label(100), rows).any()
    with pytest.raises(ValueError, match="1,400 unlabelled"):
        again.to_label(1401)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": [0, 1]}, "2,000 whole numbers"),
        ({"labels": torch.full([2000], 0.5)}, "whole numbers"),
        ({"labels": torch.full([2000], 9)}, "one is 9"),
        ({"labels": "reviews.csv"}, "read_labels"),
        ({"threshold": 90}, "from 0 to 1"),
        ({"positive_class": "mule"}, "positive_class must be one of"),
    ],
)
def test_bad_options(job, options, cause):
    for call in fastgda.adapt, fastgda.assess:
        with pytest.raises(ValueError, match=cause):
            call(job[0], job[2], **options)


@pytest.mark.parametrize("origin", ["to_label", "random"])
def test_chargebacks_beside_a_sample_leave_its_estimates(origin):
    model, _, target = pretrained(num_nodes=2000, num_classes=2, class_shares=((0.9, 0.1),) * 2)
    plain, y = fastgda.adapt(model, target), target.y
    rows = (
        plain.to_label(100) if origin == "to_label" else (some_labels(y, 100) >= 0).nonzero()[:, 0]
    )
    sample = torch.full_like(y, -1).index_put((rows,), y[rows])
    merged = sample.maximum(some_labels(y.where(y == 1, -1), 100, seed=1))
    mask = None if origin == "to_label" else sample >= 0
    result = fastgda.adapt(model, target, labels=merged, random_labels=mask)
    assert result.labels.origin == origin and len(result.labels.sample().rows) == pytest.approx(
        100, abs=1
    )
    assert result.assessment.class_shares["1"].high < 0.16
    assert accuracy(result, y, merged) > accuracy(plain, y, merged) - 0.01
    assert ("to_label" in fastgda.evaluate(plain, sample).basis) == (origin == "to_label")


def test_a_class_that_has_vanished_is_a_caution_until_there_are_labels():
    model, _, target = pretrained(num_nodes=2000, num_classes=2, class_shares=((0.9, 0.1),) * 2)
    rest = target.subgraph(target.y == 0)
    assert "in training" in fastgda.adapt(model, rest).report.input_cautions[0]
    assert not fastgda.adapt(model, rest, labels=some_labels(rest.y, 20)).report.input_cautions


def test_random_labels_beside_drawn_ones_all_count(job):
    model, _, graph, y = job
    rows = fastgda.adapt(model, graph).to_label(50)
    labels = some_labels(y, 300).index_put((rows,), y[rows])
    assert (
        len(fastgda.adapt(model, graph, labels=labels).labels.sample().rows) == (labels >= 0).sum()
    )
