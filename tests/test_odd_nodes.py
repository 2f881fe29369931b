"""A few odd nodes cannot steer the rest."""

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data

import fastgda
from fastgda import GMMDA, GraphCTA
from fastgda.graph.odd_nodes import usual_nodes
from tests.examples import as_graph, call
from tests.jobs import gain, pretrained
from tests.oracles.compare import assert_near

METHODS = {
    "auto": "auto",
    "graphcta": GraphCTA(rounds=4),
    "graphcta, unguarded": GraphCTA(rounds=2, edge_rate=0.3, guard=False),
    "gmmda": GMMDA(rounds=2),
}


def adapt(model, source, target, method):
    return fastgda.adapt(
        model, target, method, source=source if isinstance(method, GMMDA) else None
    )


def with_dormant(graph, count):
    """They come first, so that every other node's number changes."""
    return Data(
        F.pad(graph.x, (0, 0, count, 0)), graph.edge_index + count, y=F.pad(graph.y, (count, 0))
    )


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_dormant_nodes_change_nothing_for_the_others(method):
    model, source, target = pretrained()
    clean = adapt(model, source, target, method)
    result = adapt(model, with_dormant(source, 500), with_dormant(target, 3000), method)
    assert_near(result.probabilities[3000:], clean.probabilities, 1e-4)
    assert torch.equal(result.graph.edge_index, clean.graph.edge_index + 3000)
    assert_near(call(result.model, result.graph).softmax(1), result.probabilities, 2e-4)
    assert result.sample.nodes.min() >= 3000 and "3,000 dormant" in result.report.notes[-1]


@pytest.mark.parametrize("method", ["auto", "graphcta", "gmmda"])
@pytest.mark.parametrize("value", [1e5, -1e30])
def test_one_wild_cell_costs_only_its_neighbourhood(method, value):
    model, source, target = pretrained()
    wild = target.clone()
    wild.x[7, 3] = value
    clean, result = (adapt(model, source, each, METHODS[method]) for each in (target, wild))
    assert result.probabilities.isfinite().all()
    assert gain(result, target) > gain(clean, target) - 0.02 > 0.02


def test_a_wild_cell_tomorrow_cannot_spread_through_the_correction():
    model, _, target = pretrained("mlp")
    result, wild = fastgda.adapt(model, target), target.clone()
    wild.x[7] = 1e30
    assert result.report.measures["weight_of_smoothed_linear_model"] > 0.5
    changed = fastgda.predict(result.model, wild).argmax(1) != result.predictions
    assert changed.sum() <= 20


@pytest.mark.parametrize("form", [torch.Tensor.to_dense, torch.Tensor.to_sparse])
def test_which_nodes_are_odd(form):
    x = torch.randn(500, 8) + 3
    x[:4], x[4, 0], x[5] = 0, 1e4, 1e30
    edges = torch.tensor([[0, 9, 2], [8, 1, 2]])  # node 2 has only a loop, and node 3 nothing
    graph = as_graph(Data(form(x), edges))
    assert (~usual_nodes(graph, graph)).nonzero()[:, 0].tolist() == [2, 3, 4, 5]


def test_the_units_of_a_column_make_no_node_odd():
    graph = as_graph(Data((torch.randn(5000, 8) + 50) * torch.logspace(-6, 6, 8)))
    assert usual_nodes(graph, graph) is None


def test_a_wild_cell_in_the_source_leaves_the_profile_as_it_was():
    model, source, _ = pretrained()
    wild, mask = source.clone(), torch.arange(2000) % 3 == 0
    wild.x[source.edge_index[0].mode().values, 3] = 1e5  # of a hub
    with torch.inference_mode():
        clean, found = (fastgda.profile(model, each, mask=mask) for each in (source, wild))
    assert found.temperature == pytest.approx(clean.temperature, rel=0.05)
    assert found.feature_std == pytest.approx(clean.feature_std, rel=0.01)


def test_a_rare_class_of_outliers_is_still_a_class():
    shares = [0.95, 0.05]
    source, target = fastgda.datasets.shifted_pair(num_classes=2, class_shares=(shares, shares))
    for graph in source, target:
        graph.x[graph.y == 1, 0] += 300
    model = fastgda.pretrain(source, "mlp", epochs=40, dropout=0)
    assert model.profile.class_shares == pytest.approx(shares, abs=0.001)
    for options in {}, {"class_shares": shares}, {"method": GMMDA(rounds=2), "source": source}:
        result = fastgda.adapt(model, target, **options)
        assert "outlying" in result.report.notes[-1]
        assert int(result.predictions.sum()) == pytest.approx(100, abs=15)
        assert gain(result, target) > -0.005


def test_images_with_an_outlier_can_be_trained_on():
    source, _ = fastgda.datasets.shifted_pair(200)
    source.paths, source.x[7] = [f"{i}.png" for i in range(200)], 1e4 * source.x[7]
    assert fastgda.pretrain(source, "mlp", epochs=3).profile.nodes == 199
