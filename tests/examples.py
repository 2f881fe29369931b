"""Models and graphs as users bring them."""

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.data import Data

from fastgda.graph.checks import check_values, unread_graph

WIDTH, CLASSES = 20, 3


def messy_graph(n=90, *, weighted=False, directed=False, density=1.0, width=WIDTH):
    """With isolated nodes, loops and repeated edges."""
    x = torch.randn(n, width) * (torch.rand(n, width) < density)
    edge_index = torch.randint(max(1, n - 3), (2, 3 * n))
    edge_index = torch.cat([edge_index, edge_index[:, :5], edge_index[:1, :4].repeat(2, 1)], 1)
    weight = torch.rand(edge_index.shape[1]) + 0.5
    if not directed:
        edge_index, weight = torch.cat([edge_index, edge_index.flip(0)], 1), weight.repeat(2)
    weight[edge_index[0] == edge_index[1]] = 0.7
    return Data(x, edge_index, edge_weight=weight if weighted else None)


def call(model, graph):
    weight = () if graph.edge_weight is None else (graph.edge_weight,)
    return model(graph.x, graph.edge_index, *weight)


def as_graph(data, device=None, dtype=torch.float32):
    """As a method gets it."""
    check_values(graph := unread_graph(data), dtype)
    return graph.to(device or graph.x.device, dtype)


class TwoLayers(nn.Module):
    def __init__(self, first, second, finish=lambda x: x, prepare=lambda x: x):
        super().__init__()
        self.first, self.second, self.finish, self.prepare = first, second, finish, prepare
        self.norm = nn.BatchNorm1d(16)

    def forward(self, x, edge_index):
        x = self.first(F.dropout(self.prepare(x), 0.3, self.training), edge_index)
        return self.finish(
            self.second(F.dropout(self.norm(x).relu(), 0.5, self.training), edge_index)
        )


class Weighted(TwoLayers):
    def forward(self, x, edge_index, edge_weight=None):
        return self.second(self.first(x, edge_index, edge_weight).relu(), edge_index, edge_weight)


class HandWritten(nn.Module):
    """No PyG at all, and it must be given weights."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH, 16) / 4)
        self.out = nn.Linear(16, CLASSES)

    def forward(self, x, edges, w):
        h = x @ self.weight
        return self.out(h.index_add(0, edges[1], w[:, None] * h[edges[0]]).tanh())


class TakesData(TwoLayers):
    def forward(self, data):
        return super().forward(data.x, data.edge_index)


class Propagated(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp, self.propagate = pyg.MLP([WIDTH, 16, CLASSES]), pyg.APPNP(3, 0.1, cached=True)

    def forward(self, x, edge_index):
        return self.propagate(self.mlp(x), edge_index)


def two(layer, outputs=CLASSES, kind=TwoLayers, finish=None, prepare=None, **options):
    given = {"finish": finish, "prepare": prepare}
    steps = {name: step for name, step in given.items() if step}
    return lambda: kind(layer(WIDTH, 16, **options), layer(16, outputs, **options), **steps)


def stock(kind, **options):
    return lambda: kind(WIDTH, 16, 2, CLASSES, dropout=0.2, **options)


STANDARD = {
    "GCN": stock(pyg.GCN),
    "GraphSAGE": stock(pyg.GraphSAGE, norm="batch_norm"),
    "GAT": stock(pyg.GAT, heads=2),
    "GATv2": stock(pyg.GAT, heads=2, v2=True),
    "TransformerConv": two(pyg.TransformerConv, beta=True),
    "GIN": stock(pyg.GIN, train_eps=True),
    "jumping knowledge": stock(pyg.GCN, jk="cat"),
    "cached": two(pyg.GCNConv, cached=True),
    "improved": two(pyg.GCNConv, kind=Weighted, improved=True),
    "no loops": two(pyg.GCNConv, kind=Weighted, add_self_loops=False),
    "unnormalised": two(pyg.GCNConv, kind=Weighted, normalize=False),
    "summing SAGE": two(pyg.SAGEConv, aggr="sum", project=True, normalize=True),
    "GAT without loops": two(pyg.GATConv, add_self_loops=False, residual=True),
    "GraphConv": two(pyg.GraphConv, kind=Weighted, aggr="mean"),
    "SGConv": two(pyg.SGConv, kind=Weighted, K=2),
    "APPNP": Propagated,
    "log-probabilities": two(pyg.GCNConv, finish=lambda x: x.log_softmax(1)),
    "probabilities": two(pyg.GCNConv, finish=lambda x: x.softmax(1)),
    "one logit": two(pyg.SAGEConv, 1, finish=lambda x: x.squeeze(1)),
    "one probability": two(pyg.SAGEConv, 1, finish=lambda x: x.sigmoid().view(-1)),
    "normalises its input": two(pyg.GCNConv, prepare=F.normalize),
    "writes to its input": two(pyg.GCNConv, prepare=lambda x: x.mul_(2)),
    "takes Data": two(pyg.GCNConv, kind=TakesData),
    "float64": lambda: pyg.GCN(WIDTH, 16, 2, CLASSES).double(),
}
OTHERS = {
    "hand-written": HandWritten,
    "TAGConv": two(pyg.TAGConv, kind=Weighted, K=2),
    "ResGatedGraphConv": two(pyg.ResGatedGraphConv),
    "max SAGE": two(pyg.SAGEConv, aggr="max"),
    "MLP": lambda: pyg.MLP([WIDTH, 16, CLASSES]),
    "Sequential": lambda: nn.Sequential(nn.Linear(WIDTH, 16), nn.ReLU(), nn.Linear(16, CLASSES)),
    "linear": lambda: nn.Linear(WIDTH, CLASSES),
    "frozen": lambda: pyg.GCN(WIDTH, 16, 2, CLASSES).requires_grad_(False),
    "scripted": lambda: torch.jit.script(nn.Sequential(nn.Linear(WIDTH, 8), nn.Linear(8, CLASSES))),
}
MODELS = STANDARD | OTHERS
