"""Tasks, source models and scored runs for the accuracy tables.

Target labels are used by `score` alone, on a finished run. Models are cached in build/models.
"""

import os
from functools import cache
from itertools import permutations
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric.nn import GCN

import fastgda
from fastgda import datasets
from fastgda.models.network import Network
from tests.examples import as_graph

ROOT = os.environ.get("FASTGDA_DATA", "data")
MODELS = Path("build/models")

LOADERS = {
    **{
        name[0]: lambda name=name: datasets.citation(name, ROOT, sparse=True)
        for name in ("ACMv9", "Citationv1", "DBLPv7")
    },
    **{
        name: lambda name=name: datasets.twitch(name, ROOT, sparse=True)
        for name in ("DE", "EN", "FR")
    },
    **{
        name: lambda name=name: datasets.airport(name, ROOT) for name in ("Brazil", "Europe", "USA")
    },
}
CITATION, TWITCH, AIRPORT = (
    ["→".join(pair) for pair in permutations(list(LOADERS)[start : start + 3], 2)]
    for start in (0, 3, 6)
)


@cache
def load(name):
    return LOADERS[name]()


def graphs(task):
    return tuple(map(load, task.split("→")))


def stock_gcn(source, seed):
    """PyG's GCN, trained as PyG's examples do it. The adapter only makes the epochs quicker."""
    torch.manual_seed(seed)
    graph = as_graph(source)
    network = Network(GCN(source.num_features, 64, 2, int(source.y.max()) + 1, dropout=0.5), graph)
    optimiser = torch.optim.Adam(network.parameters(), 0.01, weight_decay=5e-4)
    network.module.train()
    for _ in range(100):
        optimiser.zero_grad()
        F.cross_entropy(network(graph).logits, source.y).backward()
        optimiser.step()
    return network.export().model


def train(source, kind, seed):
    if kind == "stock":
        return stock_gcn(source, seed)
    if kind == "weak":  # little decay, which transfers about as badly as the paper's source model
        return fastgda.pretrain(source, "gcn", seed=seed, learning_rate=0.01, weight_decay=5e-4)
    return fastgda.pretrain(source, kind, seed=seed)


def source_model(task, kind, seed):
    source = graphs(task)[0]
    path = MODELS / f"{task.split('→')[0]} {kind} {seed}"
    if not path.exists():
        MODELS.mkdir(parents=True, exist_ok=True)
        fastgda.save_model(train(source, kind, seed), path)
    own = GCN(source.num_features, 64, 2, int(source.y.max()) + 1) if kind == "stock" else None
    return fastgda.load_model(path, own)


@cache
def score(task, method, kind, seed):
    """(before and after, each score of `fastgda.evaluate`), in per cent."""
    (source, target), model = graphs(task), source_model(task, kind, seed)
    source = source if method == "gmmda" else None
    result = fastgda.adapt(model, target, method, source=source, seed=seed, progress=False)
    return 100 * torch.tensor([*fastgda.evaluate(result, target.y)])
