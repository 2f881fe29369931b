"""A graph as NumPy's .npy files, which are memory-mapped instead of read."""

import errno
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from fastgda.graph.checks import check_values, unread_graph
from fastgda.graph.partition import partition_order
from fastgda.io.arrays import as_tensor
from fastgda.io.atomic import atomic_write, check_writable
from fastgda.io.names import listed
from fastgda.io.schema import Schema, node_ids_of
from fastgda.torch_internals import writes_to

_FILES = ("x", "edge_index", "edge_weight", "y", "node_ids", "feature_names", "class_names")
_PIECE = 1 << 22  # numbers written at a time
_mappings: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()  # by address


def is_array_file(source: Any) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() == ".npy"


def map_array(path: str | Path) -> np.ndarray:
    """Writing to it never changes the file."""
    path = Path(path).expanduser()
    try:
        try:
            array = np.load(path, "c")
        except OSError as error:
            if error.errno != errno.ENOMEM:
                raise
            array = np.load(path, "r")  # the system grants no private copy beyond its memory
    except (ValueError, EOFError) as error:
        raise ValueError(
            f"{path} is damaged, or holds Python objects; save text with .astype(str) ({error})"
        ) from None
    _mappings[array.ctypes.data] = array
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "S":
        return np.char.decode(array, "utf-8")
    if (kind == "u" and size > 1) or (kind == "f" and size > 8):  # torch cannot compute with these
        return array.astype(np.float64) if kind == "f" else _signed(array)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _signed(array: np.ndarray) -> np.ndarray:
    """Ids may be hashes of 64 bits, which stay as they are."""
    return array.astype(np.int64 if array.max(initial=0) < 2**63 else np.uint64)


def is_as_mapped(x: Tensor) -> bool:
    """Whether it lies in a file of `map_array`, and torch has not written to it."""
    is_dense = x.is_cpu and x.layout == torch.strided and not x.is_inference()
    return is_dense and x.untyped_storage().data_ptr() in _mappings and not writes_to(x)


def map_folder(folder: Path) -> dict[str, np.ndarray]:
    files = {file.stem: file for file in folder.glob("[!.]*.npy")}
    if "x" not in files or ("edge_index" not in files and files.keys() - {*_FILES}):
        raise ValueError(
            f"the features must be in x.npy, and any edges in edge_index.npy, but the files are "
            f"{listed(sorted(file.name for file in files.values()))}"
        )
    return {name: map_array(files[name]) for name in _FILES if name in files}


def write_graph(path: str | Path, graph: Data, *, parts: int = 1, overwrite: bool = False) -> None:
    """Write a folder that `read_graph` memory-maps. It appears whole or not at all.

    Args:
        graph: With dense features. Its labels, ids and names are written too.
        parts: The number of ranks that will share it. Above 1, METIS reorders the nodes so that
            few edges join different shares, and `node_ids` says which is which.
        overwrite: Whether to replace an earlier folder of this kind.

    Examples:
        >>> fastgda.io.write_graph("graph", target)
        >>> fastgda.io.read_graph("graph").x.shape
        torch.Size([600, 64])
    """
    check_writable(path := Path(path).expanduser(), overwrite=overwrite)
    ours = {f"{name}.npy" for name in _FILES}
    if path.is_file() or (path.is_dir() and {file.name for file in path.iterdir()} - ours):
        raise FileExistsError(f"{path} holds something other than a graph; choose another name")
    whole, schema = unread_graph(graph), Schema.of(graph)
    has_edge_data = {"edge_attr", "edge_type"} & whole.fields.of_edges.keys()
    if whole.x.is_sparse or whole.fields.node_type or has_edge_data:
        raise ValueError("a graph folder takes dense features, and no edge_attr or edge_type")
    check_values(whole, torch.float32)
    ids, edge_index = node_ids_of(graph, whole.num_nodes), whole.edge_index.cpu()
    order = partition_order(edge_index, whole.num_nodes, parts)
    rows = slice(None) if order is None else order.numpy()
    is_named = order is not None or "node_ids" in graph or "paths" in graph
    arrays = {
        "edge_index": edge_index if order is None else order.argsort()[edge_index],
        "edge_weight": None if whole.edge_weight is None else _plain(whole.edge_weight),
        "y": None if graph.y is None else as_tensor(graph.y).cpu().numpy()[rows],
        "node_ids": ids.to_numpy(zero_copy_only=False)[rows] if is_named else None,
        "feature_names": schema.feature_names,
        "class_names": schema.class_names,
    }
    with atomic_write(path, overwrite=overwrite) as staged:
        staged.mkdir()
        _write_rows(staged / "x.npy", whole.x, order)
        for name, values in arrays.items():
            if values is not None:
                array = np.asarray(values)
                array = array.astype(str) if array.dtype == object else array
                np.save(staged / f"{name}.npy", array)


def _write_rows(path: Path, x: Tensor, order: Tensor | None) -> None:
    order = torch.arange(len(x)) if order is None else order
    header = np.lib.format.header_data_from_array_1_0(_plain(x[:1])) | {"shape": tuple(x.shape)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for rows in order.split(max(1, _PIECE // x.shape[1])):
            file.write(_plain(x[rows]).data)


def _plain(values: Tensor) -> np.ndarray:
    """NumPy has no bfloat16."""
    return (values.float() if values.dtype == torch.bfloat16 else values).cpu().contiguous().numpy()
