"""Seeded pairs of graphs with a known shift: a degree-corrected block model with features."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch_geometric.data import Data

_CHUNK = 1 << 18  # rows or edges made at a time, so that temporaries stay small


def shifted_pair(
    num_nodes: int = 2000,
    *,
    num_features: int = 64,
    num_classes: int = 5,
    degree: float = 6.0,
    separation: float = 2.0,
    feature_shift: float = 0.5,
    homophily: tuple[float, float] = (0.8, 0.75),
    class_shares: tuple[Sequence[float] | None, Sequence[float] | None] = (None, None),
    degree_skew: float = 0.4,
    seed: int = 0,
) -> tuple[Data, Data]:
    """Generate an undirected source graph and a shifted target graph, both with labels.

    A node's features are its class's mean plus unit Gaussian noise. Pairs of values are
    given as (source, target).

    Args:
        num_nodes: Nodes in each graph.
        num_features: Width of the dense features.
        num_classes: Number of classes.
        degree: Mean degree, before the few loops and repeated edges are dropped.
        separation: Length of each class mean. Larger is easier.
        feature_shift: From 0 (none) to 1. The target's class means turn by this part of a
            right angle, and all its features drift by this part of half a gap between classes.
        homophily: The share of edges that join two nodes of one class.
        class_shares: Relative class sizes. None means equal.
        degree_skew: From 0 to below 1. The r-th busiest node of a class has a degree
            proportional to r ** -degree_skew, so 0 gives no hubs.
        seed: The same seed gives the same pair.

    Examples:
        >>> [graph.x.shape for graph in fastgda.datasets.shifted_pair(100, num_features=8)]
        [torch.Size([100, 8]), torch.Size([100, 8])]
    """
    if not 2 <= num_classes <= num_nodes:
        raise ValueError(f"num_classes must be from 2 to num_nodes, got {num_classes}")
    if num_features < 1 or degree < 0:
        raise ValueError(f"need num_features >= 1 and degree >= 0, got {num_features}, {degree}")
    if not all(0 <= value <= 1 for value in (feature_shift, *homophily)):
        raise ValueError(
            f"feature_shift and homophily must be from 0 to 1, got {feature_shift}, {homophily}"
        )
    if not 0 <= degree_skew < 1:
        raise ValueError(f"degree_skew must be from 0 to below 1, got {degree_skew}")
    sizes = [_class_sizes(num_nodes, num_classes, shares) for shares in class_shares]

    rng = np.random.default_rng(seed)
    directions = rng.standard_normal((2, num_classes, num_features))
    means, novel = separation * directions / np.linalg.norm(directions, axis=2, keepdims=True)
    angle = feature_shift * math.pi / 2
    drift = feature_shift * (means[0] - means[1]) / 2
    shifted = math.cos(angle) * means + math.sin(angle) * novel + drift

    num_edges = round(num_nodes * degree / 2)
    source, target = (
        _graph(rng, side_means, side_sizes, num_edges, side_homophily, degree_skew)
        for side_means, side_sizes, side_homophily in zip(
            (means, shifted), sizes, homophily, strict=True
        )
    )
    return source, target


def _class_sizes(num_nodes: int, num_classes: int, shares: Sequence[float] | None) -> np.ndarray:
    """Whole class sizes that sum to num_nodes, each at least 1."""
    weights = np.ones(num_classes) if shares is None else np.asarray(shares, dtype=np.float64)
    if weights.shape != (num_classes,) or not (np.isfinite(weights) & (weights > 0)).all():
        raise ValueError(f"class_shares needs {num_classes} positive numbers a side, got {shares}")
    ends = np.rint(weights.cumsum() / weights.sum() * (num_nodes - num_classes))
    return 1 + np.diff(ends.astype(np.int64), prepend=0)


def _graph(
    rng: np.random.Generator,
    means: np.ndarray,
    sizes: np.ndarray,
    num_edges: int,
    homophily: float,
    skew: float,
) -> Data:
    """One graph. Node ids are shuffled, so that their order says nothing of class or degree."""
    num_nodes = int(sizes.sum())
    by_class = rng.permutation(num_nodes)  # node ids, class after class
    y = np.empty(num_nodes, dtype=np.int64)
    y[by_class] = np.repeat(np.arange(len(sizes)), sizes)
    edge_index = _edges(rng, by_class, sizes, num_edges, homophily, skew)

    x = rng.standard_normal((num_nodes, means.shape[1]), dtype=np.float32)
    for start in range(0, num_nodes, _CHUNK):
        x[start : start + _CHUNK] += means[y[start : start + _CHUNK]]
    return Data(x=torch.from_numpy(x), edge_index=edge_index, y=torch.from_numpy(y))


def _edges(
    rng: np.random.Generator,
    by_class: np.ndarray,
    sizes: np.ndarray,
    num_edges: int,
    homophily: float,
    skew: float,
) -> torch.Tensor:
    """Both directions of each edge, without loops or repeats."""
    num_nodes = len(by_class)
    starts = sizes.cumsum() - sizes
    class_at = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)

    def member(classes: np.ndarray) -> np.ndarray:
        # The inverse distribution function of a density proportional to rank ** -skew.
        rank = sizes[classes] * rng.random(len(classes)) ** (1 / (1 - skew))
        return by_class[starts[classes] + rank.astype(np.int64)]

    keys = np.empty(num_edges, dtype=np.int64)  # low id * n + high id, or -1 for a loop
    for start in range(0, num_edges, _CHUNK):
        count = min(_CHUNK, num_edges - start)
        own = class_at[rng.integers(num_nodes, size=count)]
        outside = rng.integers(num_nodes - sizes[own])  # a place in the list, less its own class
        other = class_at[outside + sizes[own] * (outside >= starts[own])]
        u, v = member(own), member(np.where(rng.random(count) < homophily, own, other))
        pair = np.minimum(u, v) * num_nodes + np.maximum(u, v)
        keys[start : start + count] = np.where(u == v, -1, pair)
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]

    edge_index = np.empty((2, 2, len(keys)), dtype=np.int64)  # (end, direction, edge)
    np.divmod(keys, num_nodes, out=(edge_index[0, 0], edge_index[1, 0]))
    edge_index[0, 1], edge_index[1, 1] = edge_index[1, 0], edge_index[0, 0]
    return torch.from_numpy(edge_index.reshape(2, -1))
