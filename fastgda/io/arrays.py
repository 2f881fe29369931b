"""Features, labels and edges given as NumPy, SciPy, torch or torch-sparse arrays."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Data

from fastgda.io.labels import encode_labels


def array_nodes(features: Any, feature_names: Sequence[str] | None, mapped: bool = False) -> Data:
    """Nodes numbered by row. Columns have no names of their own, so they match by position."""
    x = as_tensor(features) if mapped else _tensor(features).float()
    if x.ndim != 2:
        raise ValueError(f"features must have shape (nodes, features), not {tuple(x.shape)}")
    names = [f"x{i}" for i in range(x.shape[1])] if feature_names is None else list(feature_names)
    if len(names) != x.shape[1]:
        raise ValueError(f"there are {x.shape[1]} feature columns, but {len(names)} were expected")
    return Data(x=x, node_ids=pa.array(np.arange(len(x))), feature_names=names)


def array_labels(
    labels: Any, num_nodes: int, class_names: Sequence[str] | None
) -> tuple[Tensor, list[str]]:
    """`y` and class names from names, class numbers or an indicator matrix (first class wins)."""
    labels = np.squeeze(labels.toarray() if hasattr(labels, "toarray") else labels)
    if labels.ndim == 2:
        labels = np.where(labels.any(1), labels.argmax(1), -1)
    if labels.shape != (num_nodes,):
        raise ValueError(f"there are {labels.size} labels for {num_nodes} nodes")
    if labels.dtype.kind == "U":
        return encode_labels(pa.array(labels), class_names, lambda row: f"node {row}")
    y = _whole_numbers(np.nan_to_num(labels, nan=-1), "labels").clip(min=-1)
    names = list(map(str, range(y.max() + 1) if class_names is None else class_names))
    if y.max() >= len(names):
        raise ValueError(
            f"node {y.argmax()} has label {y.max()}, but there are {len(names)} classes"
        )
    return torch.from_numpy(y), names


def array_edges(edges: Any, num_nodes: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The (2, m) node numbers and the weights, from an adjacency matrix or from pairs of rows."""
    matrix = _tensor(edges)
    if matrix.is_sparse or (num_nodes > 2 and matrix.shape == (num_nodes, num_nodes)):
        # PyG's layers read torch's sparse matrices as adj_t, where a row holds incoming edges.
        transposed = matrix.is_sparse and not hasattr(edges, "tocoo")
        return _adjacency_edges(matrix.t() if transposed else matrix, num_nodes)
    if matrix.ndim != 2 or 2 not in matrix.shape:
        raise ValueError(
            f"edges must have shape (2, m), (m, 2) or ({num_nodes}, {num_nodes}), "
            f"not {tuple(matrix.shape)}"
        )
    edge_index = _whole_numbers((matrix if len(matrix) == 2 else matrix.T).numpy(), "edges")
    outside = (edge_index < 0) | (edge_index >= num_nodes)
    if outside.any():
        edge, end = np.argwhere(outside.T)[0]
        raise ValueError(
            f"edge {edge} names node {edge_index[end, edge]}, but nodes are 0 to {num_nodes - 1}"
        )
    return edge_index, None


def as_tensor(values: Any) -> Tensor:
    """A tensor that shares the memory of `values`, so that a memory-mapped file stays on disk."""
    if isinstance(values, Tensor):
        return values.detach()
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"expected a dense array of numbers, not {type(values)} of {array.dtype}")
    with warnings.catch_warnings(action="ignore"):  # read-only arrays: nothing writes to them
        return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)


def _adjacency_edges(matrix: Tensor, num_nodes: int) -> tuple[np.ndarray, np.ndarray | None]:
    if matrix.shape != (num_nodes, num_nodes):
        raise ValueError(f"the adjacency matrix is {tuple(matrix.shape)} for {num_nodes} nodes")
    entries = matrix.to_sparse().coalesce()
    edge_index, weights = entries.indices().numpy(), entries.values().float().numpy()
    edge_index, weights = edge_index[:, weights != 0], weights[weights != 0]
    return edge_index, None if (weights == 1).all() else weights


def _tensor(array: Any) -> Tensor:
    """A dense or a coalesced COO tensor on the CPU."""
    if hasattr(array, "tocoo"):  # SciPy
        entries = array.tocoo()
        indices = torch.from_numpy(np.stack(entries.coords))
        values = entries.data.astype(np.float32)
        array = torch.sparse_coo_tensor(indices, values, entries.shape, check_invariants=True)
    elif hasattr(array, "to_torch_sparse_coo_tensor"):  # torch-sparse
        array = array.to_torch_sparse_coo_tensor()
    elif not isinstance(array, Tensor):
        array = np.asarray(array)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"expected an array of numbers, not of {array.dtype}")
        array = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    array = array.detach().cpu()
    return array if array.layout == torch.strided else array.to_sparse_coo().coalesce()


def _whole_numbers(values: np.ndarray, what: str) -> np.ndarray:
    if values.dtype.kind == "f" and (fractions := values[values != values.round()]).size:
        raise ValueError(f"{what} must be whole numbers, not {fractions[0]}")
    return np.ascontiguousarray(values, np.int64)
