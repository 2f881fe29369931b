"""The nodes and edges that a run changed most."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastgda.scored import Scored

_ROWS = 12


class Prediction(NamedTuple):
    label: int
    probability: float


class Node(NamedTuple):
    id: int | str
    before: Prediction
    after: Prediction
    moved: float


class Edge(NamedTuple):
    change: str
    source: Node
    target: Node


def moved(result: Scored) -> Tensor:
    """(n,) the share of each node's probability that went to another class."""
    return (result.probabilities - result.probabilities_before).abs().sum(1) / 2


def changed_nodes(result: Scored) -> list[Node]:
    """But for those that were given a label."""
    amounts = moved(result)
    if result.labels is not None:
        amounts[result.labels.rows] = 0
    amounts, nodes = amounts.topk(min(_ROWS, result.report.nodes))
    return _nodes(result, nodes[amounts >= 5e-4])


def crossing_nodes(result: Scored, rows: Tensor) -> list[tuple[int | str, float, float]]:
    """The first ids without a label, with the positive class's probability before and after."""
    rows = rows if result.labels is None else rows[~torch.isin(rows, result.labels.rows)]
    rows, pair = rows[: _ROWS // 2], (result.probabilities_before, result.probabilities)
    before, after = (p[rows, result.positive_class].tolist() for p in pair)
    return [*zip(result.node_ids.take(rows.cpu().numpy()).to_pylist(), before, after, strict=True)]


def changed_edges(result: Scored) -> list[Edge]:
    """Removed and added edges, by how far their ends moved. A pair is listed once."""
    amounts, found = moved(result), list[Edge]()
    for change, edges in zip(("removed", "added"), result.flipped_edges(), strict=True):
        if edges is not None:
            edges = edges.to(amounts.device)
            best = amounts[edges].sum(0).topk(min(2 * _ROWS, edges.shape[1])).indices
            ends = zip(*(_nodes(result, end) for end in edges[:, best]), strict=True)
            found += {frozenset(pair): Edge(change, *pair) for pair in ends}.values()
    return sorted(found, key=lambda edge: -edge.source.moved - edge.target.moved)[:_ROWS]


def _nodes(result: Scored, nodes: Tensor) -> list[Node]:
    before, after = result.probabilities_before[nodes], result.probabilities[nodes]
    columns = (
        result.node_ids.take(nodes.cpu().numpy()).to_pylist(),
        *(map(Prediction, p.argmax(1).tolist(), p.amax(1).tolist()) for p in (before, after)),
        (torch.abs(after - before).sum(1) / 2).tolist(),
    )
    return list(map(Node, *columns))
