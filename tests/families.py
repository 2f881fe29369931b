"""Models that read more than `x` and `edge_index`, each with its graph and its own answer."""

from collections import namedtuple

import torch
import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.transforms import ToUndirected

from tests.examples import CLASSES, WIDTH, messy_graph

# `own(model, graph)` gives the model's probabilities as its user would get them.
Family = namedtuple("Family", "make graph own options", defaults=[{}])


def rich_graph(n=120):
    graph = messy_graph(n)
    graph.edge_attr = torch.randn(graph.num_edges, 4)
    graph.edge_type = torch.randint(3, (graph.num_edges,))
    graph.time, graph.country = torch.rand(n).double() * 1e9, torch.randint(5, (n,))
    graph.y = torch.randint(CLASSES, (n,))
    return graph


def code_graph(n=120):
    return Data(torch.randint(20, (n, 40)), messy_graph(n).edge_index)


def typed_graph(n=120, devices=None):
    """Accounts pay each other and use devices, which have no features if their number is given."""
    graph, count = HeteroData(), devices or n // 3
    graph["account"].x, graph["account"].y = torch.randn(n, WIDTH), torch.randint(CLASSES, (n,))
    graph["device"].update({"num_nodes": count} if devices else {"x": torch.randn(count, 5)})
    graph["account", "pays", "account"].edge_index = torch.randint(n, (2, 2 * n))
    uses = torch.stack([torch.randint(n, (n,)), torch.randint(count, (n,))])
    graph["account", "uses", "device"].edge_index = uses
    return ToUndirected()(graph)


def molecules(n=120):
    sizes = torch.randint(3, 9, (n,)).tolist()
    return Batch.from_data_list([messy_graph(size) for size in sizes])


class Two(nn.Module):
    def __init__(self, layer, outputs=CLASSES):
        super().__init__()
        self.first, self.second, self.head = layer(WIDTH), layer(8), nn.Linear(8, outputs)

    def hidden(self, x, *edges):
        return self.second(self.first(x, *edges).relu(), *edges).relu()

    def forward(self, x, edge_index):
        return self.head(self.hidden(x, edge_index))


class EdgeFeatures(Two):
    def forward(self, x, edge_index, edge_feat=None):
        return self.head(self.hidden(x, edge_index, edge_feat))


class EdgeTypes(Two):
    def forward(self, x, edge_index, edge_type):
        return self.head(self.hidden(x, edge_index, edge_type))


class Sigmoids(Two):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).sigmoid()


class Pooled(Two):
    def forward(self, x, edge_index, batch):
        return self.head(pyg.global_add_pool(self.hidden(x, edge_index), batch))


class OwnFields(Two):
    def __init__(self):
        super().__init__(sage)
        self.countries = nn.Embedding(5, WIDTH)

    def forward(self, g):
        x = g.x + self.countries(g.country) + (g.time % 7).float()[:, None] / 7
        hidden = self.hidden(x, g.edge_index)
        return {"embedding": hidden, "answer": self.head(hidden)}


class Codes(Two):
    def __init__(self):
        super().__init__(sage)
        self.codes = nn.EmbeddingBag(20, WIDTH)

    def forward(self, x, edge_index):
        return super().forward(self.codes(x), edge_index)


class Relational(nn.Module):
    """With an embedding for each device."""

    def __init__(self, layer):
        super().__init__()
        self.devices, self.accounts = nn.Embedding(30, 8), nn.Linear(WIDTH, 8)
        self.layers = nn.ModuleList(layer(typed_graph(devices=30).metadata()) for _ in range(2))
        self.head = nn.Linear(8, CLASSES)

    def forward(self, x_dict, edge_index_dict):
        x = {"account": self.accounts(x_dict["account"]), "device": self.devices.weight}
        for layer in self.layers:
            x = {kind: each.relu() for kind, each in layer(x, edge_index_dict).items()}
        return self.head(x["account"])


def sage(width):
    return pyg.SAGEConv(width, 8)


def gin(width):
    return pyg.GINConv(nn.Linear(width, 8))


def pna(width):
    degrees = torch.tensor([3, 10, 20, 20, 10])
    return pyg.PNAConv(
        width, 8, ["mean", "max"], ["identity", "amplification"], degrees, edge_dim=4
    )


def hetero_conv(metadata):
    return pyg.HeteroConv({kind: pyg.SAGEConv(8, 8) for kind in metadata[1]})


def to_hetero():
    graph = typed_graph()
    model = pyg.to_hetero(pyg.GraphSAGE((-1, -1), 8, 2, CLASSES), graph.metadata())
    model(graph.x_dict, graph.edge_index_dict)
    return model


def lightning_module():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self, width=8):
            super().__init__()
            self.save_hyperparameters()
            self.net = pyg.GAT(WIDTH, width, 2, CLASSES, edge_dim=4)

        def forward(self, batch):
            return self.net(batch.x, batch.edge_index, edge_attr=batch.edge_attr)

    return Module()


def given(*names):
    return lambda model, graph: model(*(getattr(graph, name) for name in names)).softmax(1)


def with_edge_features(layer):
    return Family(lambda: EdgeFeatures(layer), rich_graph, given("x", "edge_index", "edge_attr"))


def relational(layer):
    own = given("x_dict", "edge_index_dict")
    return Family(lambda: Relational(layer), lambda n=120: typed_graph(n, devices=30), own)


BY_NODE = {
    "GINE": with_edge_features(lambda width: pyg.GINEConv(nn.Linear(width, 8), edge_dim=4)),
    "GATv2": with_edge_features(lambda width: pyg.GATv2Conv(width, 8, edge_dim=4)),
    "TransformerConv": with_edge_features(lambda width: pyg.TransformerConv(width, 8, edge_dim=4)),
    "PNA": with_edge_features(pna),
    "RGCN": Family(
        lambda: EdgeTypes(lambda width: pyg.RGCNConv(width, 8, 3)),
        rich_graph,
        given("x", "edge_index", "edge_type"),
    ),
    "to_hetero": Family(
        to_hetero,
        typed_graph,
        lambda model, graph: model(graph.x_dict, graph.edge_index_dict)["account"].softmax(1),
        {"node_type": "account"},
    ),
    "HeteroConv": relational(hetero_conv),
    "HGT": relational(lambda metadata: pyg.HGTConv(8, 8, metadata, heads=2)),
    "Lightning": Family(lightning_module, rich_graph, lambda model, g: model(g).softmax(1)),
    "own fields": Family(OwnFields, rich_graph, lambda model, g: model(g)["answer"].softmax(1)),
    "category codes": Family(Codes, code_graph, given("x", "edge_index")),
}
FAMILIES = BY_NODE | {
    "multi-label": Family(lambda: Sigmoids(sage), rich_graph, lambda m, g: m(g.x, g.edge_index)),
    "pooled GIN": Family(lambda: Pooled(gin), molecules, given("x", "edge_index", "batch")),
}
