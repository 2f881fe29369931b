"""Things that people's own models do."""

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.data import Data

import fastgda
from tests.examples import CLASSES, MODELS, WIDTH, TwoLayers, Weighted, messy_graph, two
from tests.oracles.compare import assert_near
from tests.test_adapt import BOLD, assert_contracts

gcn = pyg.GCNConv


class TakesAttributes(Weighted):
    def forward(self, x, edge_index, edge_attr=None):
        return super().forward(x, edge_index, edge_attr)


class ReadsData(Weighted):
    def forward(self, data, verbose=False):
        return super().forward(data.x, data.edge_index, data.edge_attr.log1p())


class Overwrites(Weighted):
    def forward(self, x, edge_index, edge_weight):
        x[x > 100] = 100
        edge_weight /= 5
        return super().forward(x, edge_index, edge_weight)


class Remembers(TwoLayers):
    def forward(self, x, edge_index):
        self.hidden = self.first(x, edge_index)
        return self.second(self.hidden.relu(), edge_index)


class ReadsCategories(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.out = nn.Embedding(2, 8), gcn(8, CLASSES)

    def forward(self, x, edge_index):
        return self.out(self.table((x[:, 0] > 0).long()), edge_index)


@pytest.mark.parametrize("kind", [TakesAttributes, ReadsData])
def test_edge_attributes_are_never_dropped_silently(kind):
    model, graph = two(gcn, kind=kind)().eval(), messy_graph(weighted=True)
    graph.edge_attr, graph.edge_weight = graph.edge_weight, None
    own = model(graph) if kind is ReadsData else model(graph.x, graph.edge_index, graph.edge_attr)
    assert_near(fastgda.adapt(model, graph).probabilities_before, own.softmax(1))


def test_edge_attributes_matter_only_to_a_model_that_reads_them():
    graph = messy_graph()
    graph.edge_attr = torch.randn(graph.num_edges, 4)
    assert fastgda.predict(MODELS["GAT"](), graph, batch_size=20).shape == (90, CLASSES)
    model = pyg.GAT(WIDTH, 16, 2, CLASSES, edge_dim=4)
    own = model(graph.x, graph.edge_index, edge_attr=graph.edge_attr)
    assert_near(fastgda.predict(model, graph), own.softmax(1))


@pytest.mark.parametrize(
    "finish",
    [
        lambda z: z[:, 0].sigmoid().detach(),
        lambda z: z.softmax(1)[:, 1],
        lambda z: z[:, :1].sigmoid().clamp(1e-6, 1 - 1e-6),
    ],
)
def test_one_probability_is_not_taken_for_a_logit(finish):
    model, graph = two(gcn, 2, finish=finish)().eval(), messy_graph()
    result = assert_contracts(model, graph, BOLD)
    assert_near(result.probabilities_before[:, 1], model(graph.x, graph.edge_index).flatten())


@pytest.mark.parametrize("method", [BOLD, "auto"], ids=["graphcta", "auto"])
def test_a_model_that_writes_to_its_inputs_leaves_the_graph_alone(method):
    graph = messy_graph(weighted=True)
    graph.x[7, 0] = 1000
    assert_contracts(two(gcn, kind=Overwrites)(), graph, method)


def test_a_model_that_keeps_its_activations():
    model, graph = two(gcn, kind=Remembers)(), messy_graph()
    model(graph.x, graph.edge_index)
    assert_contracts(model, graph, BOLD)


def test_column_major_features_and_an_activation_in_place():
    model = nn.Sequential(nn.Linear(WIDTH, 64, False), nn.ReLU(True), nn.Linear(64, CLASSES))
    assert_contracts(model, Data(torch.randn(WIDTH, 90).T), BOLD)


def test_a_layer_that_needs_sorted_edges():
    model, graph = pyg.GraphSAGE(WIDTH, 8, 2, CLASSES, aggr="lstm"), messy_graph().sort(False)
    assert fastgda.adapt(model, graph, BOLD).probabilities.isfinite().all()


@pytest.mark.parametrize(
    ("make", "note"),
    [(ReadsCategories, "Features are not adapted"), (two(gcn, prepare=F.dropout), "at random")],
)
def test_what_is_odd_about_a_model_is_noted(make, note):
    assert note in " ".join(fastgda.adapt(make(), messy_graph(), BOLD).report.notes)
