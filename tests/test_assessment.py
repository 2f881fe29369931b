"""Estimates with intervals, drift and thresholds."""

import pandas as pd
import pytest
import torch
from scipy.stats import binomtest
from torch_geometric.data import Data

import fastgda
from fastgda.assessment.estimates import _wilson
from tests.jobs import pretrained, some_labels


@pytest.fixture(scope="module")
def job():
    return pretrained(num_nodes=2000)


def test_the_interval_is_wilsons():
    expected = binomtest(17, 20).proportion_ci(0.9, "wilson")
    assert _wilson(0.85, 0.85 * 0.15 / 20, 20)[1:] == pytest.approx(expected, abs=1e-3)


def test_intervals_from_labels_hold_the_truth_and_are_narrower_than_binomial_ones():
    """The scores are too sure, and biased."""
    logits = 2 * torch.randn(5000, 2)
    y = torch.multinomial(logits.softmax(1), 1)[:, 0]
    scores = (2 * logits + torch.tensor([0, 1])).softmax(1)
    flagged, right = scores[:, 1] >= 0.8, scores.argmax(1) == y
    truths = [each.float().mean() for each in (right, y[flagged], flagged[y == 1], y)]
    held, widths = [], []
    for seed in range(150):
        found = fastgda.assess(
            scores,
            Data(num_nodes=5000),
            labels=some_labels(y, 100, seed),
            threshold=0.8,
            positive_class=1,
        )
        estimates = found.accuracy, found.precision, found.recall, found.class_shares["1"]
        held.append([e.low <= truth <= e.high for e, truth in zip(estimates, truths, strict=True)])
        widths.append(found.accuracy.high - found.accuracy.low)
    assert (torch.tensor(held).float().mean(0) - 0.9).abs().max() < 0.07
    low, high = binomtest(round(100 * float(truths[0])), 100).proportion_ci(0.9, "wilson")
    assert sum(widths) / len(widths) < high - low


def test_a_profile_gives_estimates_that_fall_with_the_accuracy(job):
    model, source, target = job
    same, shifted = (fastgda.assess(model, graph) for graph in (source, target))
    assert shifted.accuracy.value < same.accuracy.value and not same.alarms
    assert shifted.accuracy.high - shifted.accuracy.low > same.accuracy.high - same.accuracy.low
    assert shifted.breaches(min_accuracy=0.1, max_drift=99) == []
    assert len(shifted.breaches(min_accuracy=0.999, max_drift=0.01)) == 2


def test_with_nothing_to_go_on_there_is_no_number():
    found = fastgda.assess(torch.nn.Linear(3, 2), Data(torch.randn(50, 3)))
    assert (found.accuracy, found.precision, found.recall, found.class_shares) == (None,) * 4
    assert found.drift.empty and "%" not in str(found)
    assert len(found.breaches(min_accuracy=0, max_drift=9)) == 2


@pytest.mark.parametrize("change", [lambda v: 3 * v, lambda v: v + v.std(), lambda v: 0 * v])
def test_a_changed_column_is_first(job, change):
    model, source, _ = job
    x = source.x.clone()
    x[:, 7] = change(x[:, 7])
    drift = fastgda.assess(model, Data(x, source.edge_index)).drift
    assert drift.index[0] == "x7" and drift.alarm.iloc[0] and drift.drift.is_monotonic_decreasing


def test_degree_and_homophily_drift(job):
    model, source, _ = job
    fewer, shuffled = source.edge_index[:, ::5], torch.randperm(2000)[source.edge_index]
    for name, edges in {"degree": fewer, "homophily": shuffled}.items():
        assert fastgda.assess(model, Data(source.x, edges)).drift.alarm[name]


def test_who_crosses_the_threshold(job, tmp_path):
    model, _, target = job
    result = fastgda.adapt(model, target, threshold=0.9, positive_class=1)
    result.write_scores(tmp_path / "scores.csv")
    table, found = pd.read_csv(tmp_path / "scores.csv"), result.crossings()
    was, now = table.before_1 >= 0.9, table.p_1 >= 0.9
    assert (found.before, found.after) == (was.sum(), now.sum()) and len(found.up)
    for rows, name, mask in (found.up, "up", now & ~was), (found.down, "down", was & ~now):
        assert sorted(rows.tolist()) == [*table.id[mask]] == [*table.id[table.crossed == name]]
    assert table.prediction_before.tolist() == result.probabilities_before.argmax(1).tolist()
