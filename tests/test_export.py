"""Exported programs, run without fastgda on a graph of another size, and the stated hops."""

import subprocess
import sys

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import k_hop_subgraph, to_undirected

import fastgda
from tests.examples import MODELS, WIDTH, messy_graph, two
from tests.families import FAMILIES, Family
from tests.oracles.compare import assert_near
from tests.test_families import trusting  # noqa: F401
from tests.test_scores import noisy_scores, pair

RUN = """
import sys; sys.modules["fastgda"] = sys.modules["fastgda_kernels"] = None
import pathlib, torch, onnxruntime
for file in sorted(pathlib.Path(sys.argv[1]).glob("*.case")):
    program, names, inputs, expected = torch.load(file)
    if program.endswith(".pt2"):
        logits = torch.export.load(program).module()(*inputs)
    else:
        feed = {name: each.numpy() for name, each in zip(names, inputs)}
        logits = torch.tensor(onnxruntime.InferenceSession(program).run(None, feed)[0])
    print(file.stem, float((logits.softmax(1) - expected.softmax(1)).abs().max()))
"""
CASES = {
    "GCN": Family(MODELS["improved"], lambda n=90: messy_graph(n, weighted=True), None),
    **{name: FAMILIES[name] for name in ("GINE", "HeteroConv")},
}


def tensor(graph, name):
    field, *place = name.split(".")
    return (graph[place[0] if len(place) == 1 else tuple(place)] if place else graph)[field]


@pytest.mark.usefixtures("trusting")
def test_programs_run_without_fastgda_on_a_graph_of_another_size(tmp_path):
    pytest.importorskip("onnxscript"), pytest.importorskip("onnxruntime")
    jobs = {
        name: (fastgda.adapt(each.make(), each.graph(), **each.options), each.graph(333))
        for name, each in CASES.items()
    }
    today, other = pair()[1], pair(nodes=333)[1]
    tomorrow = Data(noisy_scores(other.y), other.edge_index)
    jobs["scores"] = fastgda.adapt(noisy_scores(today.y), today), tomorrow
    for name, (result, graph) in jobs.items():
        for suffix in "pt2", "onnx":
            names = result.export(program := tmp_path / f"{name}.{suffix}")
            inputs, expected = [tensor(graph, each) for each in names], result.model(graph).detach()
            torch.save([str(program), names, inputs, expected], tmp_path / f"{name} {suffix}.case")
    lines = subprocess.check_output([sys.executable, "-c", RUN, tmp_path], text=True).splitlines()
    assert len(lines) == 8 and all(float(line.split()[-1]) < 1e-4 for line in lines), lines


@pytest.mark.usefixtures("trusting")
def test_torchs_own_export_and_trace_take_the_result():
    graph, other = messy_graph(), messy_graph(70)
    model = fastgda.adapt(MODELS["GraphSAGE"](), graph).model
    free = torch.export.Dim.AUTO
    inputs = graph.x, graph.edge_index
    exported = torch.export.export(model, inputs, dynamic_shapes=({0: free}, {1: free})).module()
    for program in exported, torch.jit.trace(model, inputs):
        assert_near(program(other.x, other.edge_index), model(other))


def test_bad_exports(tmp_path):
    result = fastgda.adapt(MODELS["GCN"](), messy_graph())
    with pytest.raises(ValueError, match=r"as \.pt2 or \.onnx"):
        result.export(tmp_path / "model.pt")
    (tmp_path / "model.pt2").touch()
    with pytest.raises(FileExistsError):
        result.export(tmp_path / "model.pt2")


def ladder(n=200):
    starts = torch.arange(n - 2)
    edges = torch.cat(
        [torch.stack([starts, starts + 1]), torch.stack([starts, starts + 2])[:, ::3]], 1
    )
    return Data(torch.randn(n, WIDTH), to_undirected(edges))


@pytest.mark.parametrize(("name", "hops"), [("MLP", 0), ("GraphSAGE", 2), ("GCN", 3), ("APPNP", 4)])
def test_the_hops_of_a_model(name, hops):
    assert fastgda.adapt(MODELS[name](), messy_graph(), "bnm").hops == hops


def test_a_statistic_of_all_nodes_has_no_hops():
    model = two(SAGEConv, prepare=lambda x: x / x.abs().max())()
    assert fastgda.adapt(model, messy_graph()).hops is None


@pytest.mark.usefixtures("trusting")
@pytest.mark.parametrize("name", ["GCN", "GraphSAGE"])
def test_a_node_is_scored_alike_from_its_stated_neighbourhood(name):
    result = fastgda.adapt(MODELS[name](), graph := ladder())
    nodes, _, place, _ = k_hop_subgraph(100, result.hops, graph.edge_index)
    assert len(nodes) < 100
    assert_near(result.model(graph.subgraph(nodes))[place].softmax(1), result.probabilities[[100]])


@pytest.mark.usefixtures("trusting")
def test_the_hops_through_other_types():
    family, chain = FAMILIES["to_hetero"], HeteroData()
    result = fastgda.adapt(family.make(), family.graph(), **family.options)
    chain["account"].x, chain["device"].x = torch.randn(60, WIDTH), torch.randn(60, 5)
    steps = torch.stack([torch.arange(59), torch.arange(1, 60)])
    uses = torch.cat([steps, steps[:1].repeat(2, 1)], 1)
    chain["account", "pays", "account"].edge_index = to_undirected(steps)
    chain["account", "uses", "device"].edge_index = uses
    chain["device", "rev_uses", "account"].edge_index = uses.flip(0)
    near = torch.arange(result.hops + 1)
    part = chain.subgraph({"account": near, "device": near})
    assert_near(result.model(part)[0], result.model(chain)[0])
