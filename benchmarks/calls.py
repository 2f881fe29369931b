"""Whole calls beside their yardsticks: python -m benchmarks.calls [TABLE ...] [--device cuda].

Each contender's answer is checked, and its time is the best of several warm calls.
"""

import argparse
import logging
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import to_torch_csr_tensor

import fastgda
from benchmarks.field_tasks import read
from benchmarks.markdown import header, line
from fastgda.graph.checks import unread_graph
from fastgda.models.network import Network
from fastgda_kernels.dense import reusing_memory

SIZES = (20_000, 200_000, 1_000_000)


def best(call, seconds=1.5, least=2):
    times, started = [], time.perf_counter()
    while len(times) < least or time.perf_counter() - started < seconds:
        start = time.perf_counter()
        call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def shown(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def generated(nodes, device="cpu"):
    pair = fastgda.datasets.shifted_pair(nodes, num_features=64, degree=10)
    return [graph.to(device) for graph in pair]


def pyg_epochs(graph, kind, epochs, ticks):
    """The same network in PyG's fastest form: a CSR adjacency, a cache, and sparse features."""
    is_sparse = graph.x.count_nonzero() < graph.x.numel() / 20
    x = graph.x.to_sparse_csr() if is_sparse else graph.x
    adjacency = to_torch_csr_tensor(graph.edge_index.flip(0), size=graph.num_nodes)
    width = 128 if kind == "gcn" else 64
    first = pyg.GCNConv(x.shape[1], width, cached=True) if kind == "gcn" else None
    layers = [first, pyg.GCNConv(width, width, cached=True)] if first else []
    layers = layers or [nn.Linear(x.shape[1], width), *(pyg.SAGEConv(width, width) for _ in "ab")]
    model = nn.ModuleList([*layers, nn.Linear(width, int(graph.y.max()) + 1)]).to(x.device)
    adam = torch.optim.Adam(model.parameters(), 0.003, weight_decay=5e-3, fused=True)

    def loss():
        h = x
        for layer in layers:
            change = layer(h) if isinstance(layer, nn.Linear) else layer(h, adjacency)
            change = F.dropout(change.relu_(), 0.5, model.training)
            h = h + change if isinstance(layer, pyg.SAGEConv) else change
        return F.cross_entropy(model[-1](h), graph.y)

    for _ in range(epochs):
        model.train()
        loss().backward()
        adam.step()
        adam.zero_grad()
        with torch.no_grad():
            model.eval()
            ticks(float(loss()))


def own_epochs(graph, kind, epochs, ticks):
    def tell(step):
        ticks(step.figures["held_out_loss"])
        if step.number == epochs:
            raise StopIteration  # before the profile is made

    try:
        fastgda.pretrain(graph, kind, epochs=epochs, patience=epochs, callback=tell)
    except StopIteration:
        return


def pretrain(device):
    """An epoch is a training step and a forward pass for the held-out loss."""
    header("An epoch of `pretrain`", "fastgda", "PyG", "Ratio")
    graphs = {"Cora": partial(read, "cora")} | {
        f"{n:,} nodes": lambda n=n: generated(n)[0] for n in SIZES
    }
    for name, make in graphs.items():
        graph = make().to(device)
        for kind in "gcn", "residual":
            found, epochs = [], 60 if graph.is_cuda else max(3, min(60, 400_000 // graph.num_nodes))
            for train in own_epochs, pyg_epochs:
                log = []
                train(
                    graph,
                    kind,
                    epochs,
                    lambda loss, log=log: log.append((time.perf_counter(), loss)),
                )
                assert log[-1][1] < log[0][1]
                found.append(statistics.median(b[0] - a[0] for a, b in pairwise(log)))
            line(f"{name}, {kind}", *map(shown, found), f"{found[1] / found[0]:.1f}x")


def default(device):
    header("Nodes", "`predict`", "`adapt`", "Ratio", "With 200 labels", "`assess`, over `predict`")
    model = fastgda.pretrain(generated(5000)[0], "gcn").to(device)
    for nodes in 5_000, 200_000, 2_000_000:
        graph = generated(nodes, device)[1]
        labels = graph.y.where(torch.arange(nodes, device=device) % (nodes // 200) == 0, -1)
        before, after = fastgda.evaluate(fastgda.adapt(model, graph), graph.y)
        assert after.accuracy > before.accuracy
        calls = [partial(call, model, graph) for call in (fastgda.predict, fastgda.adapt)]
        calls += [
            partial(call, model, graph, labels=labels) for call in (fastgda.adapt, fastgda.assess)
        ]
        alone, plain, informed, assessed = (best(call, least=1 + (nodes < 1e6)) for call in calls)
        ratios = f"{plain / alone:.1f}x", f"{informed / plain - 1:+.0%}", f"{assessed / alone:.1f}x"
        line(f"{nodes:,}", shown(alone), shown(plain), *ratios)


def methods(device):
    """Other checkouts are the yardstick on a CPU, in `benchmarks.against`."""
    if device == "cpu":
        return
    header("Method", "Nodes", "A whole call", "Peak memory", "Accuracy")
    for nodes in 20_000, 200_000, 1_000_000:
        source, target = generated(nodes, device)
        model = fastgda.pretrain(source, "gcn", epochs=30)
        for name in "auto", "graphcta", "gmmda":
            given = {"source": source} if name == "gmmda" else {}
            call = partial(fastgda.adapt, model, target, name, **given)
            torch.cuda.reset_peak_memory_stats()
            before, after = (each.accuracy for each in fastgda.evaluate(call(), target.y))
            assert after >= before
            peak = f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB"
            seconds = best(call, seconds=0.5, least=1)
            line(name, f"{nodes:,}", shown(seconds), peak, f"{before:.1%} → {after:.1%}")


class Layers(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.first, self.second, self.head = make(64), make(128), nn.Linear(128, 5)

    def forward(self, g):
        more = [g[name] for name in ("edge_attr", "edge_type") if name in g]
        hidden = self.first(g.x, g.edge_index, *more).relu()
        return self.head(self.second(hidden, g.edge_index, *more).relu())


class Typed(nn.Module):
    def __init__(self, graph):
        super().__init__()
        self.net = pyg.to_hetero(pyg.GraphSAGE(64, 128, 2, 5), graph.metadata())

    def forward(self, g):
        return self.net(g.x_dict, g.edge_index_dict)["account"]


def layer_jobs(nodes):
    plain = generated(nodes)[1]
    graph = partial(Data, plain.x, plain.edge_index)
    featured, types = graph(torch.randn(plain.num_edges, 4)), torch.randint(4, (plain.num_edges,))
    typed = HeteroData(account={"x": plain.x}, device={"x": torch.randn(nodes // 2, 64)})
    typed["account", "pays", "account"].edge_index = plain.edge_index
    typed["account", "uses", "device"].edge_index = torch.randint(nodes // 2, (2, 3 * nodes))
    typed = ToUndirected()(typed)
    return {
        "GAT": (Layers(lambda d: pyg.GATConv(d, 64, 2)), graph()),
        "GATv2": (Layers(lambda d: pyg.GATv2Conv(d, 64, 2)), graph()),
        "GATv2, 4 edge features": (Layers(lambda d: pyg.GATv2Conv(d, 64, 2, edge_dim=4)), featured),
        "TransformerConv": (Layers(lambda d: pyg.TransformerConv(d, 64, 2)), graph()),
        "TransformerConv, 4 edge features": (
            Layers(lambda d: pyg.TransformerConv(d, 64, 2, edge_dim=4)),
            featured,
        ),
        "GINE": (Layers(lambda d: pyg.GINEConv(nn.Linear(d, 128), edge_dim=4)), featured),
        "RGCN, 4 relations": (Layers(lambda d: pyg.RGCNConv(d, 128, 4)), graph(edge_type=types)),
        "GraphSAGE, 2 types of node": (Typed(typed), typed),
    }


def layers(device):
    nodes = 20_000 if device == "cpu" else 200_000
    header(
        f"Forward and backward, {nodes:,} nodes",
        "fastgda",
        "PyG",
        "Ratio",
        "GraphCTA, a whole call",
    )
    for name, (model, data) in layer_jobs(nodes).items():
        model, data = model.to(device), data.to(device)
        graph = unread_graph(data, "account" if isinstance(data, HeteroData) else None)
        network = Network(model.eval(), graph)
        torch.testing.assert_close(network(graph).logits, model(data), atol=1e-3, rtol=1e-3)
        with reusing_memory():
            ours = best(lambda n=network, g=graph: n(g).logits.square().sum().backward())
        theirs = best(lambda m=model, g=data: m(g).square().sum().backward())
        whole = best(partial(fastgda.adapt, model, data, fastgda.GraphCTA(guard=False)), least=1)
        line(name, shown(ours), shown(theirs), f"{theirs / ours:.1f}x", shown(whole))


@torch.no_grad()
def predict(device):
    header("Repeated calls on Cora", "`predict`", "PyG's forward", "Ratio")
    graph = read("cora").to(device)
    for kind, width in (pyg.GCN, 16), (pyg.GCN, 128), (pyg.GraphSAGE, 64), (pyg.GAT, 64):
        model = kind(graph.num_features, width, 2, 7).to(device).eval()
        calls = partial(fastgda.predict, model, graph), partial(model, graph.x, graph.edge_index)
        torch.testing.assert_close(calls[0](), calls[1]().softmax(1))
        ours, theirs = map(best, calls)
        line(f"{kind.__name__}, width {width}", shown(ours), shown(theirs), f"{theirs / ours:.1f}x")


def commands(_):
    header("Command", "Time", "Over the import of torch")
    source, target = generated(20_000)
    with tempfile.TemporaryDirectory() as folder:
        fastgda.adapt(fastgda.pretrain(source, "gcn", epochs=20), target).save(f"{folder}/run")
        rows = (f"{node},{label}" for node, label in enumerate(target.y.tolist()))
        Path(folder, "labels.csv").write_text("\n".join(["id,label", *rows]))

        def timed(*arguments):
            run = partial(subprocess.run, check=True, capture_output=True, cwd=folder)
            return best(lambda: run([sys.executable, *arguments]), least=5)

        torch_alone = timed("-c", "import torch")
        for words in "evaluate run labels.csv", "report run", "report run --out a.html --overwrite":
            seconds = timed("-m", "fastgda", *words.split())
            line(f"`{words}`", shown(seconds), f"{seconds / torch_alone:.2f}x")


TABLES = {each.__name__: each for each in (pretrain, default, methods, layers, predict, commands)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")  # of torch's sparse tensors
    for table in arguments.tables or TABLES:
        torch.manual_seed(0)
        TABLES[table](arguments.device)
