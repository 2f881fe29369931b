"""The fast path against PyG's own layers."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.checks import unread_graph
from fastgda.graph.graph import Graph
from fastgda.models.backbones import LAYERS, Backbone
from fastgda.models.copying import working_type
from fastgda.models.network import Network
from tests.examples import CLASSES, MODELS, STANDARD, WIDTH, as_graph, messy_graph
from tests.families import FAMILIES, EdgeTypes, with_edge_features
from tests.oracles.compare import assert_near

BACKBONES = {kind: lambda kind=kind: Backbone(kind, WIDTH, CLASSES, 16) for kind in LAYERS}


def bind(model, **options):
    graph = as_graph(messy_graph(directed=True, **options), dtype=working_type(model))
    return Network(model, graph), graph


def exact_logits(network, graph):
    """The model's own code, in float64."""
    model = network.export().double()
    return model, model(graph.x.double(), graph.edge_index, graph.edge_weight)


@pytest.mark.parametrize("name", STANDARD | BACKBONES)
@pytest.mark.parametrize(("weighted", "density"), [(False, 0.05), (True, 1.0)])
def test_standard_layers_are_fast_and_match_pyg(name, weighted, density, monkeypatch):
    network, graph = bind((STANDARD | BACKBONES)[name](), weighted=weighted, density=density)
    model, expected = exact_logits(network, graph)
    monkeypatch.delattr(pyg.MessagePassing, "aggregate")  # so PyG's own path cannot run
    logits, direction = network(graph).logits, torch.randn(expected.shape)
    assert_near(logits, expected)
    gradients = [
        torch.autograd.grad(
            out, list(module.parameters()), direction.to(out), materialize_grads=True
        )
        for out, module in ((logits, network.module), (expected, model))
    ]
    assert_near(*(torch.cat([g.flatten() for g in group]) for group in gradients), 1e-4)


@pytest.mark.parametrize("name", [*STANDARD, "hand-written", "TAGConv"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_masked_edge_is_an_absent_edge(name, weighted):
    network, graph = bind(MODELS[name](), weighted=weighted)
    kept = (torch.rand(graph.num_edges) < 0.6) | (graph.edge_index[0] == graph.edge_index[1])
    smaller = Graph(
        graph.x, graph.edge_index[:, kept], graph.edge_weight[kept] if weighted else None
    )
    masked = network.run(graph.features, graph.adjacency.masked(kept.to(graph.x.dtype)))
    assert network.masking == ("layers" if name in STANDARD else "weights")
    assert_near(masked.logits, exact_logits(network, smaller)[1])


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GAT", "GATv2", "GIN"])
def test_the_gradient_of_the_mask(name):
    graph = as_graph(messy_graph(8), dtype=torch.float64)
    network = Network(MODELS[name]().double(), graph)
    mask = torch.rand(graph.num_edges, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda m: network.run(graph.features, graph.adjacency.masked(m)).logits,
        mask,
        fast_mode=True,
    )


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GAT", "GIN", "APPNP", "SGConv", "MLP"])
def test_sparse_features_are_never_built(name):
    network, graph = bind(MODELS[name](), density=0.05)
    assert network(graph).embedding.shape == (graph.num_nodes, 16)
    assert graph.features.whole.is_thin and not graph.features.whole.was_built


FUSED = {name: FAMILIES[name] for name in ("GINE", "GATv2", "TransformerConv", "RGCN")} | {
    "GAT": with_edge_features(lambda width: pyg.GATConv(width, 4, heads=2, edge_dim=4)),
    "RGCN with bases": FAMILIES["RGCN"]._replace(
        make=lambda: EdgeTypes(lambda width: pyg.RGCNConv(width, 8, 3, 2, root_weight=False))
    ),
}


@pytest.mark.parametrize("name", [*FUSED, "to_hetero", "HeteroConv"])
def test_edge_features_types_and_relations_are_fast_and_match_pyg(name, monkeypatch):
    family = FUSED.get(name) or FAMILIES[name]
    model, data = family.make().eval(), family.graph()
    graph = unread_graph(data, "account" if name not in FUSED else None)
    network, expected = Network(model, graph), family.own(model, data)
    monkeypatch.delattr(pyg.MessagePassing, "aggregate")
    found, direction = network(graph).logits.softmax(1), torch.randn(expected.shape)
    assert_near(found, expected)
    gradients = [
        torch.autograd.grad(out, list(module.parameters()), direction, materialize_grads=True)
        for out, module in ((found, network.module), (expected, model))
    ]
    assert_near(*(torch.cat([g.flatten() for g in group]) for group in gradients), 1e-4)
    assert name not in FUSED or network.masking == "layers"


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "gcn"])
def test_training_aggregates_fixed_features_only_once(name, monkeypatch):
    network, graph = bind((STANDARD | BACKBONES)[name]())
    first, calls, aggregate = network(graph).logits, [], Adjacency.aggregate
    monkeypatch.setattr(Adjacency, "aggregate", lambda *given: calls.append(1) or aggregate(*given))
    assert torch.equal(network(graph).logits, first) and len(calls) == 1
    other = graph.with_features(graph.x + 1)
    assert_near(network(other).logits, exact_logits(network, other)[1])


def test_the_embedding_can_be_named():
    model, graph = MODELS["cached"]().eval(), as_graph(messy_graph())
    expected = copy.deepcopy(model).first(graph.x, graph.edge_index)
    assert_near(Network(model, graph, "first")(graph).embedding, expected)
    assert_near(Network(model, graph)(graph).embedding, model.norm(expected).relu())
    with pytest.raises(ValueError, match="'second'"):
        Network(model, graph, "third")


def test_a_cache_from_the_source_graph_is_dropped():
    model, source = MODELS["cached"]().eval(), messy_graph()
    fresh = copy.deepcopy(model)
    model(source.x, source.edge_index)
    network, graph = bind(model)
    assert_near(network.export()(graph.x, graph.edge_index), fresh(graph.x, graph.edge_index))


@pytest.mark.parametrize("name", ["probabilities", "one probability", "one logit"])
def test_outputs_become_logits(name):
    model = MODELS[name]().eval()
    network, graph = bind(model)
    own = model(graph.x, graph.edge_index)
    probabilities = network(graph).logits.softmax(1)
    expected = own.sigmoid() if name == "one logit" else own
    assert_near(probabilities if own.dim() == 2 else probabilities[:, 1], expected)


def test_a_changed_layer_keeps_its_own_code():
    model = MODELS["GCN"]().eval()
    model.convs[0].register_message_forward_hook(lambda _, __, message: message.tanh())
    network, graph = bind(model)
    assert_near(network(graph).logits, model(graph.x, graph.edge_index))
