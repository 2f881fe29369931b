"""Inputs that the timings share."""

from functools import lru_cache

import torch
import torch.nn.functional as F

import fastgda
from fastgda.models.network import Network
from tests.examples import as_graph


@lru_cache(maxsize=1)
def embeddings(kind, rows, width):
    """Rows of length 1: "random", or from a trained "gnn" on a shifted generated graph."""
    if kind == "random":
        return F.normalize(torch.randn(rows, width, generator=torch.Generator().manual_seed(0)))
    source, target = fastgda.datasets.shifted_pair(rows)
    sample = source.subgraph(torch.arange(min(rows, 10_000)))
    model, graph = fastgda.pretrain(sample, "gcn", hidden=width, epochs=30), as_graph(target)
    network = Network(model, graph)
    with torch.no_grad():
        return F.normalize(network(graph).embedding)


def edges(kind, nodes, count):
    """(target, source), sorted and without repeats. "skewed" degrees follow a power law."""
    ends = torch.rand(2, count, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    target, source = (ends ** (3 if kind == "skewed" else 1) * nodes).long()
    shuffle = torch.randperm(nodes, generator=torch.Generator().manual_seed(1))
    keys = (shuffle[target] * nodes + shuffle[source]).unique()
    return keys // nodes, keys % nodes
