"""Ordinary models for those tasks, trained as PyG's examples train them. Cached in build/models."""

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from scipy import sparse
from torch import nn
from torch_geometric.data import HeteroData

from benchmarks.runs import MODELS

WIDTH = 32
EDGE_LAYERS = {
    "gine": lambda size: pyg.GINEConv(pyg.MLP([WIDTH] * 3), edge_dim=size),
    "gatv2": lambda size: pyg.GATv2Conv(WIDTH, WIDTH, edge_dim=size),
    "transformer": lambda size: pyg.TransformerConv(WIDTH, WIDTH, edge_dim=size),
}


class Stack(nn.Module):
    def __init__(self, features, classes, layer):
        super().__init__()
        self.embed, self.head = nn.Linear(features, WIDTH), nn.Linear(WIDTH, classes)
        self.layers = nn.ModuleList([layer(), layer()])

    def hidden(self, x, *edges):
        x = self.embed(x).relu()
        for layer in self.layers:
            x = layer(F.dropout(x, 0.3, self.training), *edges).relu()
        return x

    def forward(self, x, edge_index):
        return self.head(self.hidden(x, edge_index))


class WithEdgeFeatures(Stack):
    def forward(self, x, edge_index, edge_attr):
        return self.head(self.hidden(x, edge_index, edge_attr))


class WithEdgeTypes(Stack):
    def forward(self, x, edge_index, edge_type):
        return self.head(self.hidden(x, edge_index, edge_type))


class Pooled(Stack):
    def forward(self, x, edge_index, batch):
        return self.head(pyg.global_add_pool(self.hidden(x, edge_index), batch))


class Typed(nn.Module):
    def __init__(self, kind, graph, classes):
        super().__init__()
        self.scored, sizes = scored_type(graph), graph.num_node_features
        self.embed = nn.ModuleDict({name: nn.Linear(size, WIDTH) for name, size in sizes.items()})
        self.layers = nn.ModuleList(
            [pyg.HGTConv(WIDTH, WIDTH, graph.metadata(), heads=2) for _ in range(2)]
            if kind == "hgt"
            else [pyg.to_hetero(pyg.GraphSAGE(WIDTH, WIDTH, 2), graph.metadata())]
        )
        self.head = nn.Linear(WIDTH, classes)

    def forward(self, x_dict, edge_index_dict):
        x_dict = {
            k: F.dropout(self.embed[k](x).relu(), 0.5, self.training) for k, x in x_dict.items()
        }
        for layer in self.layers:
            x_dict = layer(x_dict, edge_index_dict)
        return self.head(x_dict[self.scored].relu())


def scored_type(graph):
    return next(iter(graph.y_dict))


def labels(graph):
    return graph[scored_type(graph)].y if isinstance(graph, HeteroData) else graph.y


def _untrained(kind, graph):
    y = labels(graph)
    classes = y.shape[1] if y.dim() == 2 else int(y.max()) + 1
    if isinstance(graph, HeteroData):
        return Typed(kind, graph, classes), (graph.x_dict, graph.edge_index_dict)
    sizes, inputs = (graph.num_features, classes), (graph.x, graph.edge_index)
    if kind == "rgcn":
        model = WithEdgeTypes(
            *sizes, lambda: pyg.RGCNConv(WIDTH, WIDTH, int(graph.edge_type.max()) + 1)
        )
        return model, (*inputs, graph.edge_type)
    if kind == "pooled":
        return Pooled(*sizes, lambda: pyg.GINConv(pyg.MLP([WIDTH] * 3))), (*inputs, graph.batch)
    if kind == "multilabel":
        return Stack(*sizes, lambda: pyg.SAGEConv(WIDTH, WIDTH)), (
            graph.x.to_sparse_csr(),
            inputs[1],
        )
    model = WithEdgeFeatures(*sizes, lambda: EDGE_LAYERS[kind](graph.num_edge_features))
    return model, (*inputs, graph.edge_attr)


def trained(name, kind, source):
    torch.manual_seed(0)
    (model, inputs), y = _untrained(kind, source), labels(source)
    if not (file := _cache(f"{name} {kind}.pt")).exists():
        adam = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
        for _ in range(100):
            logits = model(*inputs)
            if y.dim() == 2:
                F.binary_cross_entropy_with_logits(logits, y.float()).backward()
            else:
                F.cross_entropy(logits, y).backward()
            adam.step()
            adam.zero_grad()
        torch.save(model.state_dict(), file)
    model.load_state_dict(torch.load(file))
    return model.eval()


def boosted_scores(name, source, target):
    """XGBoost's probabilities on the target. It reads the features, and no edge."""
    from xgboost import XGBClassifier

    if not (file := _cache(f"{name} xgboost.pt")).exists():
        known, is_sparse = source.y >= 0, source.x.count_nonzero() < source.x.numel() / 4
        x, new = (
            (sparse.csr_matrix if is_sparse else torch.as_tensor)(each)
            for each in (source.x[known], target.x)
        )
        present, y = source.y[known].unique(return_inverse=True)
        trees = XGBClassifier(n_estimators=50, max_depth=4, max_bin=64, colsample_bytree=0.5)
        scores = torch.zeros(target.num_nodes, int(present.max()) + 1)
        scores[:, present] = torch.as_tensor(trees.fit(x, y).predict_proba(new))
        torch.save(scores, file)
    return torch.load(file)


def _cache(name):
    (folder := MODELS / "families").mkdir(parents=True, exist_ok=True)
    return folder / name.replace("/", " ").replace(">", " to ")
