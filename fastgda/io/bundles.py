"""Sources that hold a whole graph: .npz, .mat, a folder of .npy, PyGDA's files and NetworkX."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fastgda.io.formats import is_graph_folder
from fastgda.io.mapped import map_folder
from fastgda.io.names import listed, loose
from fastgda.io.node_table import LABEL_NAMES
from fastgda.io.options import Options

# part of the graph -> the names it has in .npz and .mat files
ARRAY_NAMES = {
    "x": ["x", "attrb", "features"],
    "edges": ["edge_index", "network", "adj"],
    "edge_weight": ["edge_weight"],
    "y": ["y", "group", "labels"],
    "node_ids": ["node_ids"],
}


def load_bundle(path: Path, options: Options) -> dict[str, Any]:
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

                found = loadmat(file, spmatrix=False)
                arrays = {name: array for name, array in found.items() if name[:2] != "__"}
        except Exception as error:  # each decoder has its own errors for a damaged file
            raise ValueError(f"damaged, or not a plain {path.suffix} file ({error})") from None
    return _named_parts(arrays, options)


def _named_parts(arrays: dict[str, Any], options: Options) -> dict[str, Any]:
    """The options that name columns name arrays here. None that may be the edges is passed over."""

    def take(name: str) -> Any:
        if name not in arrays:
            raise ValueError(f"no array is called {name!r} among {listed(list(arrays))}")
        unused.discard(name)
        return arrays[name]

    def part(role: str, given: Any = None, before: Any = None) -> Any:
        usual = (name for name in (before, *ARRAY_NAMES[role]) if name in arrays)
        name = next(usual, None) if given is None else given
        return take(name) if name else None

    unused, before = set(arrays) - set(options.ignore_columns), options.before
    label = None if options.labelled is False else options.label_column
    parts = {
        "x": part("x"),
        "y": part("y", label, before.label_column),
        "edge_weight": part("edge_weight", options.weights),
        "node_ids": part("node_ids", options.id_column),
    }
    if parts["x"] is None:
        raise ValueError(f"found no features, called 'x', among {listed(list(arrays))}")
    ends = options.edge_columns or [name for name in before.edge_columns or () if name in arrays]
    if len(ends) == 2:
        parts["edges"] = np.stack([np.ravel(take(name)) for name in ends])
    else:
        parts["edges"] = part("edges", *ends[:1])

    rest = sorted(n for n in unused if arrays[n].dtype.kind in "iuf" or arrays[n].ndim == 2)
    rest = [n for n in rest if np.prod(arrays[n].shape) > 1 and n != options.label_column]
    if parts["edges"] is None and rest:
        raise ValueError(
            f"no array is called edge_index, network or adj, and {listed(rest)} would be lost; set "
            "edge_columns to the one with the edges, or set ignore_columns to those not needed"
        )
    labels = [name for name in rest if loose(name) in LABEL_NAMES]
    if parts["y"] is None and labels and options.labelled is not False and not options.has_like:
        raise ValueError(
            f"no array is called y; set label_column to {labels[0]} if that holds the labels"
        )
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


def unpack_networkx(graph: Any, weight: str | bool | None) -> tuple[pa.Table, Any]:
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
    adjacency = networkx.to_scipy_sparse_array(
        graph, weight=None if weight is False else weight or "weight"
    )
    return pa.table(columns | {"id": ids}), adjacency
