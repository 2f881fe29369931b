"""Checking a user's `Data`. Only a source's labels are ever read."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, Dataset, HeteroData

from fastgda.graph.fields import Entry, Fields
from fastgda.graph.graph import Graph
from fastgda.graph.typed import TypedFields
from fastgda.scale import batches, ranks

type AnyGraph = Data | HeteroData | Sequence[Data]

_PIECE = 1 << 22  # numbers checked at a time


def unread_graph(
    data: AnyGraph, node_type: str | None = None, *, any_features: bool = False
) -> Graph:
    """Only shapes and types are checked, so files stay on disk. No `edge_index` means no edges.

    With `any_features`, an `x` that is absent or no matrix is left to the model, as a field.
    """
    data = as_data(data)
    own = scored_store(data, node_type)
    x, odd = getattr(own, "x", None), {}
    if any_features and (x is None or (isinstance(x, Tensor) and x.dim() != 2)):
        x, odd = torch.empty(_node_count(own), 0), {} if x is None else {"x": x}
    else:
        x = _features(x)
    if isinstance(data, HeteroData):
        typed = TypedFields.of_types(data, node_type or "")
        for key, edge_index in typed.links.items():
            _check_relation(key, _edges(edge_index), typed.sizes)
        typed = typed.holding(
            [*typed.entries(), *(Entry(node_type, *item) for item in odd.items())]
        )
        return Graph(x, typed.sparse_projection().to(x.device), fields=typed)
    if data.edge_index is None and ("adj_t" in data or "adj" in data):
        raise ValueError("the graph holds its edges in adj_t or adj; give them as edge_index")
    edge_index = _edges(data.edge_index)
    fields = Fields.of(data, len(x), edge_index.shape[1])
    return Graph(
        x,
        edge_index,
        _weights(data.edge_weight, edge_index.shape[1]),
        getattr(data, "paths", None),
        getattr(data, "backbone", None),
        replace(fields, of_nodes={**fields.of_nodes, **odd}),
    )


def as_data(graph: AnyGraph) -> Data | HeteroData:
    """A list of graphs becomes a `Batch`, without their labels."""
    if isinstance(graph, list | tuple | Dataset) and len(graph) and isinstance(graph[0], Data):
        return Batch.from_data_list(list(graph), exclude_keys=["y"])
    if not isinstance(graph, Data | HeteroData):
        raise TypeError(
            "the graph must be a torch_geometric Data or HeteroData, or a list of Data, "
            f"not {type(graph).__name__}"
        )
    return graph


def scored_store(data: Data | HeteroData, node_type: str | None) -> Any:
    """What holds the scored nodes' `x`, `y` and names."""
    if not isinstance(data, HeteroData):
        if node_type is not None:
            raise ValueError(f"node_type is {node_type!r}, but the graph has no types of node")
        return data
    if node_type not in data.node_types:
        raise ValueError(f"set node_type to one of {', '.join(data.node_types)}")
    return data[node_type]


def check_values(graph: Graph, dtype: torch.dtype, features: bool = True) -> None:
    """Each rank reads its shard, and all raise what any of them finds."""
    with ranks.failing_together():
        if features and graph.x.shape[1]:
            _check_features(graph.x, dtype)
        edges = ranks.shard(graph.num_edges)
        _check_edges(graph.edge_index[:, edges], edges.start, graph.num_nodes)
        if graph.edge_weight is not None:
            _check_weights(graph.edge_weight[edges].to(dtype), edges.start)


def checked_labels(source: AnyGraph, graph: Graph) -> Tensor:
    """The (n,) int64 labels of a source graph, on the device of its features."""
    if isinstance(source, Data | HeteroData):
        y = getattr(scored_store(source, graph.fields.node_type), "y", None)
    elif (y := source[0].y) is not None:
        y = torch.cat([torch.as_tensor(each.y).view(-1) for each in source])
    if y is None:
        raise ValueError("the source graph has no labels y")
    y = torch.as_tensor(y)
    if y.shape not in [(graph.num_nodes,), (graph.num_nodes, 1)]:
        raise ValueError(
            f"y must have one class for each of {graph.num_nodes} nodes, not shape {tuple(y.shape)}"
        )
    if y.is_floating_point() and not (y == y.round()).all():
        raise ValueError("y must hold whole class numbers, with -1 for an unlabelled node")
    labels = y.reshape(-1).to(graph.x.device, torch.int64, copy=True)
    if labels.max() < 0:
        raise ValueError("the source graph has no labelled node: every label is negative")
    return labels


def _features(x: Tensor | None) -> Tensor:
    if x is None:
        raise ValueError("the graph is empty: it has no node features x")
    if not isinstance(x, Tensor):
        raise ValueError(f"x must be a torch tensor, not {type(x).__name__}")
    if x.numel() == 0:
        raise ValueError(f"the graph is empty: x has shape {tuple(x.shape)}")
    if x.dim() != 2:
        raise ValueError(f"x must be (nodes, features), not of shape {tuple(x.shape)}")
    return x.detach() if x.layout == torch.strided else x.detach().to_sparse_coo().coalesce()


def _node_count(store: Any) -> int:
    with warnings.catch_warnings(action="ignore"):  # of a count that only the edges give
        if not (count := store.num_nodes):
            raise ValueError("the graph is empty: it has no node features x")
    return count


def _check_relation(key: tuple[str, str, str], edges: Tensor, sizes: Mapping[str, int]) -> None:
    for kind, ends in zip(key[::2], edges, strict=True):
        if len(ends) and not 0 <= ends.min() <= ends.max() < sizes.get(kind, 0):
            raise ValueError(
                f"the edge_index of {key} is out of range: there are {sizes.get(kind, 0)} "
                f"nodes of type {kind!r}"
            )


def _edges(edge_index: Tensor | None) -> Tensor:
    if edge_index is None:
        return torch.empty(2, 0, dtype=torch.int64)
    if not isinstance(edge_index, Tensor):
        raise ValueError(f"edge_index must be a torch tensor, not {type(edge_index).__name__}")
    if edge_index.numel() == 0:
        return torch.empty(2, 0, dtype=torch.int64)
    if edge_index.dim() != 2 or len(edge_index) != 2 or edge_index.is_floating_point():
        raise ValueError(
            f"edge_index must be integers of shape (2, edges), not {edge_index.dtype} "
            f"of shape {tuple(edge_index.shape)}"
        )
    return (edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index).long()


def _weights(weight: Tensor | None, num_edges: int) -> Tensor | None:
    if weight is None:
        return None
    weight = torch.as_tensor(weight).detach()
    if weight.shape not in [(num_edges,), (num_edges, 1)]:
        raise ValueError(
            f"edge_weight must have one value for each of {num_edges} edges, "
            f"not shape {tuple(weight.shape)}"
        )
    return weight.reshape(-1)


def _check_features(x: Tensor, dtype: torch.dtype) -> None:
    values = x.values()[:, None] if x.is_sparse else x
    own, count, first = ranks.shard(len(values)), 0, None
    for rows in batches.slices(own.stop - own.start, max(1, _PIECE // values.shape[1])):
        part = values[own][rows].to(dtype)
        # One fast sum clears a clean piece.
        if not part.sum().isfinite() and len(bad := (~part.isfinite()).nonzero()):
            count += len(bad)
            first = first or (own.start + rows.start + int(bad[0, 0]), int(bad[0, 1]))
    if first is not None:
        node, column = x.indices()[:, first[0]].tolist() if x.is_sparse else first
        raise ValueError(
            f"x has {'at least ' * (ranks.world_size() > 1)}{count} NaN or infinite features, "
            f"the first at node {node}, column {column}; fill or drop them"
        )


def _check_edges(edge_index: Tensor, first: int, num_nodes: int) -> None:
    if edge_index.numel() and not all(0 <= e.min() <= e.max() < num_nodes for e in edge_index):
        edge = int(((edge_index < 0) | (edge_index >= num_nodes)).any(0).nonzero()[0])
        raise ValueError(
            f"edge_index is out of range: edge {first + edge} is "
            f"{tuple(edge_index[:, edge].tolist())}, but the nodes are 0 to {num_nodes - 1}"
        )


def _check_weights(weight: Tensor, first: int) -> None:
    if not (good := weight.isfinite() & (weight >= 0)).all():
        edge = int((~good).nonzero()[0])
        raise ValueError(
            f"edge_weight must be finite and not negative, but edge {first + edge} has "
            f"{weight[edge]:g}"
        )
