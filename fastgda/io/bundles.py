"""Sources that hold a whole graph: .npz, .mat, a folder of .npy, PyGDA's files and NetworkX."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fastgda.io.mapped import is_graph_folder, map_folder
from fastgda.io.names import listed

# part of the graph -> the names it has in .npz and .mat files
ARRAY_NAMES = {
    "x": ["x", "attrb", "features"],
    "edges": ["edge_index", "network", "adj"],
    "edge_weight": ["edge_weight"],
    "y": ["y", "group", "labels"],
    "node_ids": ["node_ids"],
}


def is_bundle(path: Path) -> bool:
    return (
        path.suffix.lower() in (".npz", ".mat") or path.name.endswith("_docs.txt") or path.is_dir()
    )


def load_bundle(path: Path) -> dict[str, Any]:
    """The arrays in `path`, under the keys of `ARRAY_NAMES`."""
    if is_graph_folder(path):
        arrays = map_folder(path)
        return {"y": None, "edges": arrays.get("edge_index"), "mapped": True} | arrays
    if path.suffix.lower() not in (".npz", ".mat"):
        return _load_pygda(path)
    with path.open("rb") as file:
        try:
            if path.suffix.lower() == ".npz":
                arrays = dict(np.load(file, allow_pickle=False))
            else:
                from scipy.io import loadmat

                arrays = {name: a for name, a in loadmat(file).items() if name[:2] != "__"}
        except Exception as error:  # each decoder has its own errors for a damaged file
            raise ValueError(f"damaged, or not a plain {path.suffix} file ({error})") from None
    parts = {
        part: next((arrays[name] for name in names if name in arrays), None)
        for part, names in ARRAY_NAMES.items()
    }
    if parts["x"] is None:
        raise ValueError(f"found no features, called 'x', among {listed(list(arrays))}")
    return parts


def _load_pygda(path: Path) -> dict[str, Any]:
    candidates = sorted(path.glob("**/*_docs.txt")) if path.is_dir() else [path]
    if len(candidates) != 1:
        raise ValueError(f"expected one file called NAME_docs.txt, found {len(candidates)}")
    docs = candidates[0]
    edges, labels = (
        docs.with_name(docs.name.removesuffix("docs.txt") + part)
        for part in ("edgelist.txt", "labels.txt")
    )
    return {
        "x": _load_text(docs, np.float32),
        "edges": _load_text(edges, np.int64).T,
        "y": _load_text(labels, np.int64) if labels.exists() else None,
        "undirected": True,
    }


def _load_text(path: Path, dtype: type) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="error"):  # an empty file only warns
            return np.loadtxt(path, dtype, delimiter=",", ndmin=2, encoding="utf-8-sig")
    except (ValueError, UserWarning) as error:
        raise ValueError(f"in {path.name}, {error}") from None


def unpack_networkx(graph: Any, weight: str | None) -> tuple[pa.Table, Any]:
    """A node table, where a vector attribute `x` becomes columns x0, x1, ..., and an adjacency."""
    import networkx

    if not len(graph):
        raise ValueError("the NetworkX graph has no nodes")
    ids = list(graph)
    if not all(isinstance(node, int | np.integer) for node in ids):
        ids = list(map(str, ids))
    columns: dict[str, Any] = {}
    for name in dict.fromkeys(name for _, attributes in graph.nodes.items() for name in attributes):
        values = [np.asarray(value).tolist() for _, value in graph.nodes(data=name)]
        if not isinstance(values[0], list):
            columns[str(name)] = values
        elif all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
            columns |= {f"{name}{i}": column for i, column in enumerate(zip(*values, strict=True))}
        else:
            raise ValueError(f"the node attribute {name!r} is missing or differs in length")
    adjacency = networkx.to_scipy_sparse_array(graph, weight=weight or "weight")
    return pa.table(columns | {"id": ids}), adjacency
