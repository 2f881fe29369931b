import copy

import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj

import fastgda
from fastgda.datasets import shifted_pair
from fastgda.graph.fields import Fields
from fastgda.graph.matrix import FeatureMatrix
from fastgda.graph.neighbours import Neighbours
from fastgda.methods.auto.ridge import Ridge
from fastgda.methods.shares import clusters, estimated_shares, share_bias
from fastgda.methods.signals import standard
from fastgda.models.predictor import Inputs
from tests.examples import MODELS, messy_graph
from tests.jobs import gain, pretrained, weight_of
from tests.oracles.compare import assert_near


def accuracy(logits, graph):
    return (logits.argmax(1) == graph.y).float().mean()


def test_it_repairs_a_shift_and_the_module_serves_other_nodes():
    model, _, target = pretrained(num_nodes=6000)
    result = fastgda.adapt(model, target)
    assert gain(result, target) > 0.1
    assert_near(result.model(target.x, target.edge_index).softmax(1), result.probabilities, 1e-4)
    assert_near(fastgda.predict(result.model, target), result.probabilities, 1e-4)
    today, tomorrow = (target.subgraph(torch.arange(6000) % 2 == side) for side in (0, 1))
    adapted, inputs = fastgda.adapt(model, today).model, (tomorrow.x, tomorrow.edge_index)
    assert accuracy(adapted(*inputs), tomorrow) > accuracy(model(*inputs), tomorrow) + 0.05


def test_the_correction_needs_only_scores_features_and_edges():
    model, _, target = pretrained()
    result = fastgda.adapt(model, target)
    own = result.model.calibration(result.probabilities_before.log())
    proposed = result.model.proposal(
        own, Inputs(target.x, target.edge_index, None, Fields())
    ).softmax(1)
    assert_near(own.softmax(1).lerp(proposed, weight_of(result)), result.probabilities, 1e-4)


@pytest.mark.parametrize(("homophily", "least", "most"), [(0.05, 0, 0.1), (0.9, 0.5, 1)])
def test_it_smooths_as_far_as_edges_join_like_classes(homophily, least, most):
    model, _, target = pretrained(homophily=(homophily, homophily), feature_shift=0.3)
    measures = fastgda.adapt(model, target).report.measures
    smoothed = measures["weight_of_smoothed_model"] + measures["weight_of_smoothed_linear_model"]
    assert least <= smoothed <= most + 1e-6


@pytest.fixture(scope="module")
def fraud():
    shares = (98, 2), (98, 2)
    settings = {"class_shares": shares, "homophily": (0.98, 0.98), "feature_shift": 0.2}
    return pretrained(num_nodes=4000, num_classes=2, **settings)[::2]


def test_a_rare_class_stays_rare(fraud):
    result = fastgda.adapt(*fraud)
    before, after = fastgda.evaluate(result, fraud[1].y)
    assert result.report.shares_after[1] < 0.04
    assert after.auprc >= before.auprc and after.macro_f1 >= before.macro_f1


@pytest.mark.parametrize(("nodes", "sureness"), [(4000, 1), (500, 1), (4000, 20)])
def test_given_shares_are_met(fraud, nodes, sureness):
    model, target = copy.deepcopy(fraud[0]), fraud[1].subgraph(torch.arange(nodes))
    model.head.weight.data *= sureness
    result = fastgda.adapt(model, target, class_shares=[0.95, 0.05])
    assert result.probabilities[:, 1].mean() == pytest.approx(0.05, abs=0.001)
    assert_near(fastgda.predict(result.model, target), result.probabilities, 1e-4)


def test_a_model_that_needs_edges_at_every_node():
    class Mean(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x, edge_index):
            source, target = edge_index
            sums = x.new_zeros(edge_index.max() + 1, x.shape[1]).index_add(0, target, x[source])
            return self.inner(sums / target.bincount()[:, None])

    source, target = shifted_pair(1000)
    target.edge_index = torch.cat([target.edge_index, torch.arange(1000).repeat(2, 1)], 1)
    result = fastgda.adapt(Mean(fastgda.pretrain(source, "mlp", hidden=16, epochs=40)), target)
    assert gain(result, target) > 0.02 and not result.report.notes


def test_too_few_nodes_change_nothing():
    result = fastgda.adapt(MODELS["GCN"](), messy_graph(20))
    assert weight_of(result) == 0 and result.report.predictions_changed == 0


def test_classes_are_never_made_even():
    """An unsure model, uneven classes, and a shift in a column that says nothing of the class."""
    x = torch.randn(8000, 32)
    y = (0.6 * x[:, 0] + torch.randn(8000) > 0.8).long()
    model = fastgda.pretrain(Data(x[:4000], y=y[:4000]), "mlp", hidden=16)
    result = fastgda.adapt(model, Data(x[4000:] - torch.eye(32)[1]))
    assert result.probabilities[:, 1].mean() == pytest.approx(float(y.float().mean()), abs=0.05)


@pytest.mark.parametrize("classes", [4, 150])
def test_shares_are_recovered_from_under_an_offset(classes):
    truth = torch.linspace(1, 2, classes)
    y = torch.multinomial(truth, 200 * classes + 5000, replacement=True)
    logits = 5 * torch.eye(classes)[y] + torch.randn(len(y), classes)
    skewed = logits + torch.linspace(2, -2, classes)
    own, estimated = (
        (shares - y.bincount() / len(y)).abs().sum()
        for shares in (skewed.softmax(1).mean(0), estimated_shares(skewed, skewed))
    )
    assert estimated < own / 3


def test_the_units_of_the_features_do_not_matter_to_the_ridge():
    x, targets = torch.randn(300, 4), torch.randn(300, 2)
    z = (x - x.mean(0)).double() / x.std(0, correction=0) / 2
    expected = z @ torch.linalg.solve(z.T @ z + 3 * torch.eye(4), z.T @ targets.double())
    columns = torch.cat([(x + 100) * torch.logspace(-3, 3, 4), torch.full((300, 1), 0.1)], 1)
    ridge = Ridge(FeatureMatrix(columns))
    fitted = ridge.predict(ridge.solve(targets, 3))
    assert_near(fitted - fitted.mean(0), expected, 1e-3)


@pytest.mark.parametrize("density", [0.05, 1])
def test_the_feature_matrix_is_the_same_sparse_or_dense(density):
    x, rows = torch.randn(200, 30) * (torch.rand(200, 30) < density), torch.randn(200, 3)
    matrix = FeatureMatrix(x)
    for ours, expected in zip(
        matrix.moments(), (x.mean(0), x.var(0, correction=0), (x != 0).sum(0)), strict=True
    ):
        assert_near(ours, expected)
    assert_near(matrix.project_back(rows), x.T @ rows)


def test_smoothing_is_pagerank_on_the_simple_undirected_graph():
    graph, scores = messy_graph(30, directed=True), torch.randn(30, 3)
    dense = to_dense_adj(graph.edge_index, max_num_nodes=30)[0]
    step = (dense + dense.T + torch.eye(30) > 0).double()
    step /= step.sum(1, keepdim=True)
    expected = torch.linalg.solve(torch.eye(30) - 0.3 * step, 0.7 * scores.double())
    assert_near(Neighbours(graph.edge_index, None, scores).smooth(scores, 0.7), expected)


def test_the_fits_match_scikit_learn():
    y = torch.randint(3, (900,))
    z = standard(3 * torch.eye(3)[y] + torch.randn(900, 3)).double()
    slopes, bias = clusters(z, torch.eye(3).double()[y], steps=30)
    means = np.stack([z[y == c].mean(0) for c in range(3)])
    reference = GaussianMixture(
        3, covariance_type="tied", reg_covar=1e-3, means_init=means, tol=1e-9
    )
    assert_near(
        (z @ slopes.T + bias).softmax(1), torch.tensor(reference.fit(z).predict_proba(z)), 1e-3
    )
    shares = torch.tensor([0.7, 0.28, 0.02]).double()
    assert_near((z + share_bias(z, shares)).softmax(1).mean(0), shares, 1e-3)
