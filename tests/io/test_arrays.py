import subprocess
import sys

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import io, sparse
from torch_geometric.utils import to_undirected

from fastgda.io import read_graph, read_labels

X = np.array([[1.0, 0], [0, 2], [3, 0], [0, 0]])
EDGE_INDEX = np.array([[0, 1, 3], [1, 2, 0]])
WEIGHTS = [0.5, 2, 4]
ADJACENCY = sparse.csr_array((WEIGHTS, tuple(EDGE_INDEX)), (4, 4))
BOTH_WAYS = [[0, 0, 1, 1, 2, 3], [1, 3, 0, 2, 1, 0]]


def assert_weighted(graph):
    dense = torch.zeros(4, 4).index_put_(tuple(graph.edge_index), graph.edge_weight)
    assert np.array_equal(dense, ADJACENCY.toarray())
    assert graph.x.dtype == torch.float32 and np.array_equal(graph.x.to_dense(), X)


@pytest.mark.parametrize("edges", [EDGE_INDEX, EDGE_INDEX.T.tolist(), ADJACENCY > 0])
def test_arrays_keep_their_direction(edges):
    graph = read_graph(X, edges)
    assert np.array_equal(graph.edge_index, EDGE_INDEX) and graph.edge_weight is None
    assert read_graph(X, edges, directed=False).edge_index.tolist() == BOTH_WAYS


def test_adjacency_matrices():
    assert_weighted(read_graph(X, ADJACENCY.toarray()))
    assert_weighted(graph := read_graph(sparse.csc_matrix(X), ADJACENCY))
    assert graph.x.is_sparse
    assert_weighted(read_graph(torch.tensor(X), torch.tensor(ADJACENCY.toarray()).T.to_sparse()))


def test_sparse_tensor_is_read_as_pyg_makes_it():
    torch_sparse = pytest.importorskip("torch_sparse")
    from torch_geometric.transforms import ToSparseTensor

    adj_t = ToSparseTensor()(read_graph(X, ADJACENCY)).adj_t
    assert isinstance(adj_t, torch_sparse.SparseTensor)
    assert_weighted(read_graph(X, adj_t))
    assert read_graph(X, adj_t.set_value(None), directed=False).edge_index.tolist() == BOTH_WAYS


def test_networkx():
    network = nx.DiGraph()
    for name, row, label in zip("dcba", X, ["ok", "bad", "ok", None], strict=True):
        network.add_node(name, x=row, label=label)
    network.add_weighted_edges_from([("d", "c", 0.5), ("c", "b", 2), ("a", "d", 4)])
    assert_weighted(graph := read_graph(network))
    assert graph.node_ids.to_pylist() == list("dcba") and graph.y.tolist() == [1, 0, 1, -1]
    assert read_graph(network.to_undirected()).edge_index.tolist() == BOTH_WAYS


def test_npz(tmp_path):
    path = tmp_path / "graph.npz"
    ids, y = ["07", "7", "a", "b"], [1, 0, np.nan, -1]
    np.savez(path, x=X, edge_index=EDGE_INDEX, edge_weight=WEIGHTS, y=y, node_ids=ids)
    assert_weighted(graph := read_graph(path))
    assert graph.node_ids.to_pylist() == ids and graph.y.tolist() == [1, 0, -1, -1]
    assert read_labels(path, ["7", "07"], ["ok", "bad"]).tolist() == [0, 1]


def test_mat(tmp_path):
    group = [[0, 1, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0]]
    io.savemat(tmp_path / "g.mat", {"attrb": X, "network": ADJACENCY, "group": group})
    assert_weighted(graph := read_graph(tmp_path / "g.mat"))
    assert graph.y.tolist() == [1, 0, 2, -1]


def test_arrays_under_other_names_are_refused_until_they_are_named(tmp_path):
    io.savemat(mat := tmp_path / "g.mat", {"features": X, "label": [1, 0, 0, 1], "homo": ADJACENCY})
    with pytest.raises(ValueError, match="'homo', 'label' would be lost; set edge_columns"):
        read_graph(mat)
    with pytest.raises(ValueError, match="set label_column to label"):
        read_graph(mat, edge_columns=["homo"])
    assert_weighted(graph := read_graph(mat, edge_columns=["homo"], label_column="label"))
    assert graph.y.tolist() == [1, 0, 0, 1]
    assert_weighted(read_graph(mat, like=graph))
    assert read_graph(mat, ignore_columns=["homo", "label"]).edge_index is None

    np.savez(npz := tmp_path / "g.npz", x=X, a=EDGE_INDEX[0], b=EDGE_INDEX[1], amount=WEIGHTS)
    with pytest.raises(ValueError, match="would be lost"):
        read_graph(npz)
    assert_weighted(read_graph(npz, edge_columns=["a", "b"], weight_column="amount"))


def test_pygda_text(tmp_path):
    for part, values in {"docs": X, "edgelist": EDGE_INDEX.T, "labels": [1, 0, 0, 1]}.items():
        np.savetxt(tmp_path / f"Toy_{part}.txt", values, "%d", ",")
    for source in (tmp_path, tmp_path / "Toy_docs.txt"):
        graph = read_graph(source)
        assert np.array_equal(graph.x, X) and graph.y.tolist() == [1, 0, 0, 1]
        assert graph.edge_index.tolist() == BOTH_WAYS
    (tmp_path / "Toy_edgelist.txt").write_text("0,1\n1,x\n")
    with pytest.raises(ValueError, match=r"Toy_edgelist\.txt.*'x'"):
        read_graph(tmp_path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"z": X}, "no features"),
        ({"x": X[0]}, r"shape \(nodes, features\)"),
        ({"x": X, "edge_index": EDGE_INDEX + 1}, "edge 2 names node 4"),
        ({"x": X, "edge_index": EDGE_INDEX / 2}, "whole numbers"),
        ({"x": X, "edge_index": EDGE_INDEX, "edge_weight": [1]}, "1 weights for 3 edges"),
        ({"x": X, "y": [0, 1]}, "2 labels for 4 nodes"),
        ({"x": X, "node_ids": [1, 1, 2, 3]}, "4 different ids"),
        ({"x": np.array([{}])}, "not a plain .npz"),  # would need pickle
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    np.savez(tmp_path / "graph.npz", **arrays)
    with pytest.raises(ValueError, match=rf"graph\.npz: .*{message}"):
        read_graph(tmp_path / "graph.npz")


def test_readers_are_imported_only_when_used():
    code = (
        "import sys, torch_geometric; before = set(sys.modules)\n"
        "import fastgda.datasets, fastgda.io\n"
        "print(*{'duckdb', 'networkx', 'pandas', 'pooch', 'scipy'} & set(sys.modules) - before)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_a_long_list_of_edges_is_mirrored_like_pygs(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    edges = torch.randint(500, (2, 100_000))
    graph = read_graph(torch.ones(500, 1), edges, directed=False)
    assert torch.equal(graph.edge_index, to_undirected(edges))
