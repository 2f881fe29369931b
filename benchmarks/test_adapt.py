"""Whole warm calls of `adapt`, with dense features, and rounds of GraphCTA beside PyGDA's."""

import contextlib
import io
from functools import cache

import pytest
import torch
import torch_geometric.nn as pyg

import fastgda
from fastgda import GraphCTA
from fastgda.models.backbones import LAYERS

STOCK = {"gcn": pyg.GCN, "sage": pyg.GraphSAGE, "gat": pyg.GAT, "gin": pyg.GIN}


@cache
def citation(root):
    source, target = (fastgda.datasets.citation(name, root) for name in ("Citationv1", "DBLPv7"))
    return source, target, fastgda.pretrain(source, "gcn")


def pygda_adaptation(source, target, rounds):
    """PyGDA trains its source model inside `fit`, and samples edges after it; both are left out."""
    method = pytest.importorskip("pygda.models").GraphCTA(
        source.num_features,
        128,
        5,
        num_layers=2,
        dropout=0.1,
        loop_feat=2,
        ratio=0.2,
        epoch=3 * rounds,
        device="cpu",
    )
    method.train_source = lambda optimiser: None
    method.sample_final_edges = lambda *_: (None, None)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        method.fit(source, target)
    return method


@pytest.mark.parametrize("who", ["fastgda", "fastgda, exact equations", "PyGDA"])
@pytest.mark.cases(quick=[("DBLPv7",)])
def test_round(race, benchmark, case, who, data_root, device):
    """The time per round, set-up included. The exact round has PyGDA's 3 + 2 + 1 steps."""
    source, target, model = citation(data_root)
    exact = GraphCTA.exact(rounds=3, feature_steps=2, guard=False)
    method = GraphCTA(guard=False) if who == "fastgda" else exact
    benchmark.extra_info["scale"] = 1 / method.rounds
    if who == "PyGDA":
        race(
            lambda: pygda_adaptation(source, target, method.rounds),
            lambda m: m.new_feat.isfinite().all() or pytest.fail(),
        )
    else:
        race(lambda: fastgda.adapt(model, target, method, device=device), improves(target))


@pytest.mark.parametrize("who", ["fastgda", "graphcta", "graphcta, 4 rounds"])
@pytest.mark.cases(quick=[("DBLPv7",)])
def test_whole_call(race, benchmark, case, who, data_root, device):
    _, target, model = citation(data_root)
    method = {"fastgda": "auto", "graphcta": "graphcta"}.get(who, GraphCTA(rounds=4, guard=False))
    race(lambda: fastgda.adapt(model, target, method, device=device), improves(target, benchmark))


@pytest.mark.parametrize("who", ["fastgda", "stock PyG model", "auto"])
@pytest.mark.cases(
    tiny=[("gcn", 100, 20)],
    quick=[(kind, 10_000, 165) for kind in LAYERS],
    gpu=[("gcn", 58_097, 165)],
)
def test_backbone(race, case, who, device):
    """Three rounds of GraphCTA, on the built-in backbone and on PyG's model of the same shape."""
    kind, nodes, width = case
    source, target = fastgda.datasets.shifted_pair(nodes, num_features=width)
    model = fastgda.pretrain(source.subgraph(torch.arange(min(nodes, 3000))), kind, epochs=20)
    if who == "stock PyG model":
        if kind not in STOCK:
            pytest.skip("PyG has no such model")
        heads = {"heads": 2} if kind == "gat" else {}
        model = STOCK[kind](width, 128, 2, model.head.out_features, jk="last", **heads)
    rounds = 3 if device.type == "cpu" else GraphCTA.rounds
    method = "auto" if who == "auto" else GraphCTA(rounds=rounds, guard=False)

    def check(result):
        graph = result.graph
        again = result.model(graph.x, graph.edge_index).softmax(1)
        assert (again - result.probabilities).abs().max() < 1e-3

    race(lambda: fastgda.adapt(model, target, method, device=device), check)


def improves(target, benchmark=None):
    def check(result):
        before, after = fastgda.evaluate(result, target.y)
        assert after.accuracy > before.accuracy + 0.01
        if benchmark:
            benchmark.extra_info["accuracy"] = after.accuracy

    return check
