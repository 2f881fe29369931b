import math

import pytest
import torch
from sklearn import metrics

import fastgda
from fastgda.metrics import by_class, precision_influences, score
from tests.examples import MODELS, messy_graph
from tests.jobs import some_labels


@pytest.mark.parametrize("classes", [2, 5])
def test_scores_match_scikit_learn_with_ties_and_unlabelled_nodes(classes):
    labels = torch.randint(-1, classes, (400,))
    probabilities = (
        (torch.randn(400, classes) + torch.eye(classes)[labels]).round().double().softmax(1)
    )
    scores = score(probabilities, labels)
    y, p = labels[labels >= 0], probabilities[labels >= 0]
    rarer = y.bincount().argmin()
    ranked = (y == rarer, p[:, rarer]) if classes == 2 else (torch.eye(classes)[y], p)
    assert scores[:4] == pytest.approx(
        [
            metrics.accuracy_score(y, p.argmax(1)),
            metrics.f1_score(y, p.argmax(1), average="macro"),
            metrics.roc_auc_score(*ranked),
            metrics.average_precision_score(*ranked),
        ]
    )


def test_the_rarer_of_two_classes_is_the_one_to_find():
    probabilities, labels = torch.randn(100, 2).softmax(1), (torch.arange(100) < 10).long()
    assert score(probabilities, labels) == pytest.approx(score(probabilities.flip(1), 1 - labels))


def test_calibration_error_and_a_single_class():
    scores = score(torch.tensor([[0.9, 0.1]] * 3 + [[0.35, 0.65]]), [0, 0, 0, 0])
    assert scores.calibration_error == pytest.approx((3 * 0.1 + 0.65) / 4)
    assert math.isnan(scores.auc) and math.isnan(scores.auprc)


def test_before_and_after():
    model, graph, labels = MODELS["GCN"](), messy_graph(), torch.randint(3, (90,))
    result = fastgda.adapt(model, graph, fastgda.GraphCTA(rounds=1))
    before, after = fastgda.evaluate(result, labels)
    assert before == score(fastgda.predict(model, graph), labels)
    assert after == score(result.probabilities, labels)
    for bad in labels[:-1], labels + 1, labels * 0 - 1, labels / 2:
        with pytest.raises(ValueError, match="labels must"):
            fastgda.evaluate(result, bad)


def test_weights_and_classes_match_scikit_learn():
    y, weights = torch.randint(2, (300,)), torch.rand(300).double() + 0.1
    p = (torch.randn(300, 2) + torch.eye(2)[y]).round().double().softmax(1)
    scores, answers = score(p, y, 1, weights), p.argmax(1)
    assert scores.accuracy == pytest.approx(
        metrics.accuracy_score(y, answers, sample_weight=weights)
    )
    assert scores.auprc == pytest.approx(
        metrics.average_precision_score(y, p[:, 1], sample_weight=weights)
    )
    expected = metrics.precision_recall_fscore_support(y, answers, sample_weight=weights)
    assert by_class(answers, y, 2, weights)[1][1:] == pytest.approx(
        [each[1] for each in expected[:3]]
    )
    nudged = weights * (1 + 1e-6 * torch.eye(300).double()[:20])
    slopes = [(score(p, y, 1, each).auprc - scores.auprc) / 1e-6 for each in nudged]
    assert precision_influences(p[:, 1], y == 1, weights)[:20].tolist() == pytest.approx(
        slopes, abs=1e-7
    )


@pytest.fixture(scope="module")
def rare():
    """The neighbours' votes change many of these noisy scores."""
    _, target = fastgda.datasets.shifted_pair(4000, num_classes=2, class_shares=((0.8, 0.2),) * 2)
    noise = torch.randn(4000, generator=torch.Generator().manual_seed(0))
    return fastgda.adapt((2 * noise + 4 * target.y - 3.4).sigmoid(), target), target.y


def test_the_intervals_hold_the_gain_of_all_nodes(rare):
    result, y = rare
    whole = fastgda.evaluate(result, y)
    samples = [fastgda.evaluate(result, some_labels(y, 400, seed)) for seed in range(100)]
    for name in "gain", "auprc_gain":
        truth, found = getattr(whole, name).value, [getattr(each, name) for each in samples]
        assert sum(each.low <= truth <= each.high for each in found) >= 85
        spread = torch.tensor([each.value for each in found]).std()
        assert sum(each.high - each.low for each in found) / 100 < 5 * spread


def test_a_list_of_chargebacks_gives_only_their_recall(rare):
    result, y = rare
    found = fastgda.evaluate(result, y.where(y == 1, -1))
    assert found.positive_class == "1" and found.gain is None and math.isnan(found.after.accuracy)
    assert found.by_class["1"].after.recall == pytest.approx(
        metrics.recall_score(y, result.predictions)
    )
    assert "precision" not in str(found) and "accuracy" not in str(found)
