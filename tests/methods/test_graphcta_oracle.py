"""GraphCTA's losses, and whole exact rounds, against the dense float64 oracle on each back end."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj

from fastgda import GraphCTA
from fastgda.methods.base import Problem
from fastgda.methods.graphcta.losses import Banks, graph_loss, model_loss
from fastgda.methods.graphcta.trainer import Alternation
from fastgda.models.backbones import Backbone
from fastgda.models.network import Network
from fastgda.models.scorer import Output
from tests.examples import as_graph
from tests.oracles import graphcta as oracle
from tests.oracles.compare import assert_near, assert_same_function
from tests.oracles.kernels import cosine


def random_adjacency(n):
    upper = (torch.rand(n, n) < 4 / n).triu(1)
    upper[0] = False  # a node without neighbours
    return (upper | upper.T).double()


def random_banks(n, h, classes, device):
    """The last class is one that no node takes."""
    banks = Banks(Output(torch.randn(n, h, device=device), torch.randn(n, classes, device=device)))
    banks.predictions[:, -1] = 0
    return banks, banks.embeddings.double().cpu(), banks.predictions.double().cpu()


@pytest.mark.parametrize(("n", "h", "classes"), [(3, 5, 3), (67, 33, 4), (130, 16, 11)])
def test_model_loss(device, n, h, classes):
    adjacency = random_adjacency(n)
    edges = as_graph(Data(torch.ones(n, 1), adjacency.nonzero().T), torch.device(device)).adjacency
    banks, *dense = random_banks(n, h, classes, device)
    assert_same_function(
        lambda z, logits: model_loss(
            Output(z, logits), banks, banks.pseudo_labels(edges, 1), 0.2, 0.3, None
        ),
        lambda z, logits: oracle.model_loss(z, logits.softmax(1), *dense, adjacency, 0.2, 0.3),
        [torch.randn(n, h), torch.randn(n, classes)],
        device,
    )


@pytest.mark.parametrize(("n", "h", "k"), [(3, 5, 3), (67, 33, 5)])
@pytest.mark.parametrize("confidence", [0.5, 1.0], ids=["some confident", "none confident"])
def test_graph_loss(device, n, h, k, confidence):
    banks, *dense = random_banks(n, h, 4, device)
    z = torch.randn(n, h)
    positives = cosine(z.double(), dense[0]).topk(k).indices.to(device)
    weights = 0.7 / (n * k), 0.4 / n**2
    assert_same_function(
        lambda z, logits: graph_loss(Output(z, logits), banks, positives, confidence, 0.7, 0.4),
        lambda z, logits: oracle.graph_loss(z, logits.softmax(1), *dense, confidence, k, *weights),
        [z, 2 * torch.randn(n, 4)],
        device,
    )


def test_a_longer_vote_is_a_lazy_walk():
    adjacency = random_adjacency(60)
    edges = as_graph(Data(torch.ones(60, 1), adjacency.nonzero().T)).adjacency
    banks, _, memories = random_banks(60, 2, 4, "cpu")
    step = adjacency + (adjacency.sum(1) == 0).diag()
    step /= step.sum(1, keepdim=True)
    votes = step @ ((step + torch.eye(60)) / 2).matrix_power(3) @ memories
    assert torch.equal(banks.pseudo_labels(edges, 4), votes.argmax(1))


def in_order(model):
    first, second = model.layers
    return [first.lin.weight, first.bias, second.lin.weight, second.bias, *model.head.parameters()]


def start(settings, device, density=1.0, n=53, width=45):
    x = torch.randn(n, width) * (torch.rand(n, width) < density)
    adjacency, model = random_adjacency(n), Backbone("gcn", width, 3, hidden=12)
    with torch.no_grad():
        model.head.weight *= 12
        for layer in model.layers:
            layer.bias += 0.1
    graph = as_graph(Data(x, adjacency.nonzero().T), torch.device(device))
    network = Network(model, graph)
    with torch.no_grad():
        trainer = Alternation(settings, Problem(network, graph, network(graph)))
    return trainer, oracle.algorithm(in_order(model), x.double(), adjacency, settings)


@pytest.mark.parametrize("density", [1.0, 0.06])
def test_a_whole_exact_round(device, density):
    settings = GraphCTA.exact(
        rounds=1, model_steps=3, feature_steps=2, edge_rate=0.5, budget=0.1, confidence=0.6
    )
    trainer, (parameters, dx, adjacency, bank_z, bank_p) = start(settings, device, density)
    trainer.step(0)
    for ours, expected in zip(in_order(trainer.network.module.model), parameters, strict=True):
        assert_near(ours, expected, 1e-4)
    edges = trainer.variables.flips.adjacency()
    assert_near(to_dense_adj(edges.edge_index, edge_attr=edges.mask)[0], adjacency, 1e-3)
    assert_near(
        trainer.variables.flips.probabilities.sum(), torch.tensor(trainer.variables.flips.budget)
    )
    assert_near(trainer.variables.shift.factor, dx, 1e-3)
    assert_near(trainer.banks.embeddings, bank_z, 1e-4)
    assert_near(trainer.banks.predictions, bank_p, 1e-4)


@pytest.mark.parametrize("density", [1.0, 0.06])
def test_thin_factors_give_the_full_feature_change_for_a_fixed_model(density):
    settings = GraphCTA.exact(rounds=2, model_steps=0, edge_steps=0, full_features=False)
    trainer, (_, dx, *_) = start(settings, "cpu", density, width=150)
    for index in range(settings.rounds):
        trainer.step(index)
    assert trainer.variables.shift.factor.shape == (53, 12)
    assert_near(trainer.variables.shift.factor @ trainer.variables.shift.basis, dx, 1e-3)
