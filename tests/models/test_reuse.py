"""`predict` examines a model once, and never answers from a model or a graph that has changed."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fastgda
from fastgda.models import reuse
from fastgda.models.scorer import Scorer
from tests.examples import MODELS, TwoLayers, call, messy_graph
from tests.oracles.compare import assert_near

CHANGES = {
    "weights behind autograd's back": lambda model, _: model.first.lin.weight.data.mul_(-2),
    "a buffer": lambda model, _: model.norm.running_mean.add_(1),
    "a setting": lambda model, _: setattr(model.second, "normalize", False),
    "a function": lambda model, _: setattr(model, "finish", lambda x: 3 * x),
    "a hook": lambda model, _: model.first.register_forward_hook(lambda *given: -given[2]),
    "features through NumPy": lambda _, graph: graph.x.numpy().fill(1),
    "edges": lambda _, graph: graph.edge_index[0].zero_(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_shows(change):
    model, graph = MODELS["log-probabilities"]().eval(), messy_graph()
    before = fastgda.predict(model, graph)
    CHANGES[change](model, graph)
    assert_near(after := fastgda.predict(model, graph), call(model, graph).softmax(1))
    assert not torch.allclose(before, after)


def test_a_second_call_examines_nothing_and_no_model_is_kept_alive(monkeypatch):
    gc.collect()
    model, count = MODELS["GCN"]().eval(), len(reuse._kept)
    fastgda.predict(model, messy_graph())
    monkeypatch.delattr(Scorer, "_examine")
    assert_near(fastgda.predict(model, graph := messy_graph(50)), call(model, graph).softmax(1))
    del model
    gc.collect()
    assert len(reuse._kept) == count


def test_a_model_that_remembers_a_graph_starts_afresh():
    class Remembering(TwoLayers):
        def forward(self, x, edge_index):
            edges = vars(self).setdefault("by_size", {}).setdefault(len(x), edge_index)
            return super().forward(x, edges)

    layers = MODELS["log-probabilities"]()
    model = Remembering(layers.first, layers.second).eval()
    fastgda.predict(model, messy_graph())
    found = fastgda.predict(model, graph := messy_graph())
    assert_near(found, call(model, graph).softmax(1))


def test_threads_do_not_share_a_scorer():
    model, graphs = MODELS["GCN"]().eval(), [messy_graph() for _ in range(20)]
    with ThreadPoolExecutor(2) as pool:
        found = [*pool.map(lambda graph: fastgda.predict(model, graph), graphs)]
    assert_near(torch.cat(found), torch.cat([call(model, each).softmax(1) for each in graphs]))
