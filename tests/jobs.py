"""A small fraud job, and ways to run it, break it and compare its results."""

from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cache

import pandas as pd
import pyarrow as pa
import pytest
import torch
import torch.nn.functional as F

import fastgda
from fastgda.methods.registry import METHODS

FEATURES = ["age", "balance", "Logins per day", "refunds", "devices", "distance"]
FEATURES += [f"signal {number}" for number in range(18)]  # enough to hide some from a method
CLASSES = ["fraud", "mule", "ok"]


def named_pair(nodes=300):
    """A source and a target with string ids and named columns and classes."""
    pair = fastgda.datasets.shifted_pair(
        nodes, num_features=len(FEATURES), num_classes=3, separation=3, homophily=(0.95, 0.95)
    )
    for graph in pair:
        graph.node_ids = pa.array([f"{7 * i % nodes:05d}" for i in range(nodes)])
        graph.feature_names, graph.class_names = FEATURES, CLASSES
    return pair


@cache
def trained_job():
    """A model, its source and a target."""
    source, target = named_pair()
    return fastgda.pretrain(source, "gcn", hidden=16, epochs=40, learning_rate=0.03), source, target


@cache
def pretrained(backbone="gcn", **settings):
    """A model with its profile, and the pair of generated graphs. Do not change any of them."""
    source, target = fastgda.datasets.shifted_pair(**settings)
    return fastgda.pretrain(source, backbone, hidden=32, epochs=80), source, target


def fitted(model, graph, loss=F.cross_entropy, mask=slice(None)):
    """A user's own model, after 60 epochs."""
    optimiser = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(60):
        optimiser.zero_grad()
        loss(model(graph.x.clone(), graph.edge_index)[mask], graph.y[mask]).backward()
        optimiser.step()
    return model.eval()


def gain(result, graph):
    before, after = fastgda.evaluate(result, graph.y)
    return after.accuracy - before.accuracy


def weight_of(result):
    return result.report.decisions[0].scores["weight"]


def tables(graph):
    """The node and edge tables of a graph from `named_pair`."""
    ids = graph.node_ids.to_numpy(zero_copy_only=False)
    nodes = pd.DataFrame(graph.x.numpy(), columns=graph.feature_names)
    nodes.insert(0, "account_id", ids)
    nodes["label"] = [graph.class_names[label] for label in graph.y]
    return nodes, pd.DataFrame(ids[graph.edge_index.numpy().T], columns=["source", "target"])


def export(graph, folder):
    folder.mkdir()
    for name, table in zip(("nodes", "edges"), tables(graph), strict=True):
        table.to_csv(folder / f"{name}.csv", index=False)


def adapt_briefly(model, source, target, name, **options):
    method = METHODS[name](rounds=3)
    source = source if method.needs_source else None
    return fastgda.adapt(model, target, method, source=source, **options)


def assert_same_tensors(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_same_result(actual, expected):
    """Bit for bit, but for the time and memory that they took."""

    def tensors(result):
        edits = {part.name: getattr(result.edits, part.name) for part in fields(result.edits)}
        graph = [result.graph.x, result.graph.edge_index, result.graph.edge_weight]
        scores = [result.probabilities, result.probabilities_before]
        return [dict(result.model.state_dict()), edits, graph, scores, result.sample]

    def rest(result):
        report = replace(result.report, seconds=0, peak_memory=0)
        return report, result.node_ids, result.feature_names, result.model.class_names

    assert_same_tensors(tensors(actual), tensors(expected))
    assert rest(actual) == rest(expected)


@contextmanager
def files_limited_to(size):
    """The kernel refuses larger writes, as it does on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def some_labels(y, count, seed=0):
    """A random `count` of the labels that `y` has. A larger count keeps those of a smaller one."""
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(seed))
    rows = order[y[order] >= 0][:count]
    return torch.full_like(y, -1).index_put((rows,), y[rows])
