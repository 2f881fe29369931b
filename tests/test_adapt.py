"""The contracts of `adapt`, for every source-free method."""

import copy
import logging

import pytest
import torch
from torch_geometric.data import Data

import fastgda
from fastgda import GraphCTA
from fastgda.methods.registry import METHODS
from tests.examples import MODELS, WIDTH, call, messy_graph
from tests.oracles.compare import assert_near

BOLD = GraphCTA(rounds=2, edge_rate=0.3, feature_rate=0.1, negatives=16, guard=False)
SOURCE_FREE = [BOLD, *(name for name, method in METHODS.items() if not method.needs_source)]


class Unlabelled(Data):
    @property
    def y(self):
        raise AssertionError("the labels were read")


def assert_contracts(model, graph, method):
    graph = Unlabelled(**graph.to_dict())
    model_before, graph_before = copy.deepcopy(model.state_dict()), graph.clone().to_dict()
    random_state, training = torch.get_rng_state(), model.training
    result = fastgda.adapt(model, graph, method)

    assert torch.equal(torch.get_rng_state(), random_state) and model.training == training
    assert all(parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), model_before, rtol=0, atol=0)
    torch.testing.assert_close(graph.to_dict(), graph_before, rtol=0, atol=0)
    assert result.probabilities.isfinite().all() and not result.probabilities.requires_grad
    assert torch.equal(result.predictions, result.probabilities.argmax(1))
    assert_near(call(result.model, result.graph.clone()).softmax(1), result.probabilities, 2e-4)
    assert call(result.model, messy_graph(7, width=graph.x.shape[1])).shape[0] == 7
    return result


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("method", [BOLD, "auto"], ids=["graphcta", "auto"])
def test_any_model(name, method):
    assert_contracts(MODELS[name](), messy_graph(), method)


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GAT", "GIN", "hand-written"])
def test_graphcta_changes_the_model_the_features_and_the_edges(name):
    model, graph = MODELS[name](), messy_graph(weighted=True, density=0.05)
    result = assert_contracts(model, graph, BOLD)
    pairs = zip(model.parameters(), result.model.parameters(), strict=True)
    assert not all(torch.equal(*pair) for pair in pairs)
    assert not torch.equal(result.graph.x, graph.x)
    assert result.report.edges_removed and result.report.edges_added


def sparse(layout):
    graph = messy_graph(density=0.05)
    return Data(graph.x.to_sparse(layout=layout), graph.edge_index)


GRAPHS = {
    "directed and weighted": lambda: messy_graph(directed=True, weighted=True),
    "COO": lambda: sparse(torch.sparse_coo),
    "CSR": lambda: sparse(torch.sparse_csr),
    "no edge_index": lambda: Data(torch.randn(50, WIDTH)),
    "no edges": lambda: Data(torch.randn(50, WIDTH), torch.empty(2, 0), edge_weight=torch.empty(0)),
    "only loops": lambda: Data(torch.randn(50, WIDTH), torch.arange(50).repeat(2, 1)),
    "one node": lambda: messy_graph(1),
    "fewer nodes than K": lambda: messy_graph(4),
    "all zeros": lambda: messy_graph(density=0),
    "identical nodes": lambda: Data(torch.ones(50, WIDTH), messy_graph(50).edge_index),
    "integers": lambda: Data(torch.randint(3, (90, WIDTH)), messy_graph().edge_index.int()),
    "float64": lambda: Data(torch.randn(90, WIDTH).double(), messy_graph().edge_index),
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("method", SOURCE_FREE, ids=lambda m: m if isinstance(m, str) else "bold")
def test_any_graph(name, method):
    assert_contracts(MODELS["GCN"](), GRAPHS[name](), method)


@pytest.mark.parametrize("method", SOURCE_FREE, ids=lambda m: m if isinstance(m, str) else "bold")
def test_the_seed_alone_decides(method):
    model, graph = MODELS["GAT"](), messy_graph()
    first = fastgda.adapt(model, graph, method, seed=3)
    torch.manual_seed(99)
    with torch.inference_mode(), torch.autocast("cpu"):
        second = fastgda.adapt(model, graph.clone(), method, seed=3)
    assert torch.equal(first.probabilities, second.probabilities)


def test_another_seed_gives_another_result():
    model, graph = MODELS["GCN"](), messy_graph()
    first, second = (fastgda.adapt(model, graph, BOLD, seed=s).probabilities for s in (0, 1))
    assert not torch.equal(first, second)


def changed(**changes):
    return Data(**messy_graph().to_dict() | changes)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: changed(x=torch.ones(90, WIDTH).index_fill(0, torch.tensor(4), torch.nan)),
            "NaN.*node 4",
        ),
        (lambda: changed(x=torch.full((90, WIDTH), torch.inf).to_sparse()), "infinite"),
        (lambda: changed(x=torch.ones(90, 7)), "width.* 20 .* 7"),
        (lambda: changed(x=torch.ones(90)), "shape"),
        (lambda: changed(edge_index=torch.tensor([[0, 1], [2, 90]])), "out of range: edge 1"),
        (lambda: changed(edge_index=torch.tensor([[-1], [2]])), "out of range"),
        (lambda: changed(edge_index=torch.zeros(5, 2).long()), r"\(2, edges\)"),
        (lambda: changed(edge_weight=torch.ones(3)), "edge_weight"),
        (lambda: changed(edge_weight=-messy_graph(weighted=True).edge_weight), "negative"),
        (lambda: Data(torch.ones(0, WIDTH)), "empty"),
        (Data, "empty"),
    ],
)
@pytest.mark.parametrize("name", ["GCN", "hand-written"])
def test_bad_graphs_are_refused_before_any_work(make, cause, name):
    if name == "hand-written" and "width" in cause:
        cause = "7"
    with pytest.raises(ValueError, match=cause):
        fastgda.adapt(MODELS[name](), make(), BOLD, callback=pytest.fail)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "magic"}, "graphcta"),
        ({"method": "graphcta", "class_shares": [0.2, 0.3, 0.5]}, "cannot use"),
        ({"source": Data()}, "no source"),
        ({"class_shares": [0.5, 0.5]}, "3 positive"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        fastgda.adapt(MODELS["GCN"](), messy_graph(), **options)


def test_what_cannot_apply_is_said(caplog):
    result = fastgda.adapt(MODELS["ResGatedGraphConv"](), messy_graph(), BOLD)
    assert "Edges are not adapted" in result.report.notes[0] in caplog.text
    assert result.report.edges_removed == result.report.edges_added == 0


def test_progress_goes_to_the_log_or_to_a_bar(caplog, capsys, monkeypatch):
    model, graph, rounds = MODELS["GCN"](), messy_graph(), []
    with caplog.at_level(logging.INFO, "fastgda"):
        fastgda.adapt(model, graph, BOLD, callback=rounds.append)
    assert "graphcta 2/2 model_loss=" in caplog.text and not capsys.readouterr().err
    assert [r.number for r in rounds] == [1, 2]
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    fastgda.adapt(model, graph, BOLD)
    assert "100%" in capsys.readouterr().err


def test_predict_matches_the_model():
    model, graph = MODELS["GAT"]().eval(), messy_graph()
    assert_near(fastgda.predict(model, graph), call(model, graph).softmax(1))
