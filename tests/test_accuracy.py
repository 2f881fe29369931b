"""Accuracy on real graphs: a slice of the field test, and Citation. docs/accuracy.md has it all."""

from functools import cache
from itertools import permutations

import pytest
import torch

import fastgda
from benchmarks import field, field_tasks
from tests.jobs import gain

SLICE = [
    *("cora/degree", "cora/same", "citeseer/region", "amazon_photo/same", "actor/same"),
    *("county_2016/region", "minesweeper/same", "credit_c0>credit_c3/natural"),
    *("wisconsin>cornell/natural", "musdac_acm_b>musdac_acm_a/natural"),
]


@pytest.fixture(scope="module")
def field_model(data_root):
    if not (data_root / "field").is_dir():
        pytest.skip(f"the field test's graphs are not in {data_root}")
    models = {}

    def make(name, kind, *data):
        if (name, kind) not in models:
            models[name, kind] = field.train(kind, *data)
        return models[name, kind]

    return make


@pytest.mark.parametrize(
    ("row", "least", "worst"),
    [("auto", 1, -3), ("profile", 1.5, -3), ("graphcta", 0.2, -5), ("gmmda", 1.5, -5)],
)
def test_a_slice_of_the_field_test(field_model, row, least, worst):
    assert set(SLICE) < set(field_tasks.TASKS)
    before, after = field.run(
        row, SLICE[:1] + SLICE[-5:-1] if row == "gmmda" else SLICE, field_model
    )
    gains = after - before
    assert gains.accuracy.mean() >= least and gains.accuracy.min() >= worst
    assert (gains.accuracy < -field.HARM).sum() <= 1 and gains.ap.min() >= -4
    if row == "auto":
        assert gains.accuracy.filter(like="/same").min() >= -1 and gains.f1.mean() >= 1
    if row == "profile":
        assert after.calibration.mean() <= 2 / 3 * before.calibration.mean()


@cache
def citation(name, root):
    graph = fastgda.datasets.citation(name, root, sparse=True)
    return graph, fastgda.pretrain(graph)


ALL_SIX = list(permutations(["ACMv9", "Citationv1", "DBLPv7"], 2))
TWO = [("ACMv9", "Citationv1"), ("Citationv1", "DBLPv7")]  # on which the means are 79.6 and 81.1


@pytest.mark.parametrize(
    ("method", "tasks", "least"),
    [("auto", ALL_SIX, 77), ("graphcta", TWO, 79), ("gmmda", TWO, 80.3)],
)
def test_citation(data_root, method, tasks, least):
    accuracies = []
    for names in tasks:
        (source, model), (target, _) = (citation(name, data_root) for name in names)
        result = fastgda.adapt(model, target, method, source=source if method == "gmmda" else None)
        assert gain(result, target) > 0.03
        accuracies.append((result.predictions == target.y).double().mean())
    assert 100 * torch.stack(accuracies).mean() >= least


def test_graphctas_first_steps_spare_a_model_that_sums(data_root):
    source, target = (fastgda.datasets.citation(n, data_root, sparse=True) for n in ALL_SIX[2])
    method = fastgda.GraphCTA(feature_steps=0, edge_steps=0, guard=False)
    assert gain(fastgda.adapt(fastgda.pretrain(source, "gin"), target, method), target) > 0.03
