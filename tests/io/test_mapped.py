import errno

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import fastgda
from fastgda.io import read_graph, read_labels, write_graph
from tests.examples import MODELS, messy_graph


def named_graph():
    graph = messy_graph(weighted=True, directed=True)
    graph.x, graph.edge_weight = graph.x.float(), graph.edge_weight.float()
    graph.y, graph.class_names = torch.arange(90) % 3 - 1, ["ok", "fraud"]
    graph.node_ids = [f"né {i:03}" for i in range(90)]
    graph.feature_names = [f"f{i}" for i in range(graph.x.shape[1])]
    return graph


def test_a_folder_gives_back_the_whole_graph(tmp_path):
    write_graph(tmp_path / "g", graph := named_graph())
    found = read_graph(tmp_path / "g")
    for name in "x", "edge_index", "edge_weight", "y":
        assert torch.equal(found[name], graph[name])
    assert (found.feature_names, found.class_names) == (graph.feature_names, graph.class_names)
    assert found.node_ids.to_pylist() == graph.node_ids
    assert read_graph(tmp_path / "g", labelled=False).y is None
    swapped = read_labels(tmp_path / "g", found.node_ids, ["fraud", "ok"])
    assert torch.equal(swapped, torch.tensor([-1, 1, 0]).repeat(30))


def test_writing_to_a_mapped_graph_leaves_its_file_alone(tmp_path):
    write_graph(tmp_path / "g", graph := named_graph())
    read_graph(tmp_path / "g").x.zero_()
    assert torch.equal(read_graph(tmp_path / "g").x, graph.x)


def test_a_file_larger_than_the_memory_is_mapped_read_only(tmp_path, monkeypatch):
    def load(path, mode, load=np.load):
        if mode == "c":
            raise OSError(errno.ENOMEM, "Cannot allocate memory")
        return load(path, mode)

    write_graph(tmp_path / "g", graph := messy_graph(weighted=True))
    monkeypatch.setattr(np, "load", load)
    model, method = MODELS["writes to its input"](), fastgda.GraphCTA(rounds=1)
    mapped, held = (
        fastgda.adapt(model, each, method, batch_size=50)
        for each in (read_graph(tmp_path / "g"), graph)
    )
    torch.testing.assert_close(mapped.probabilities, held.probabilities)


@pytest.mark.parametrize("directed", [None, False])
@pytest.mark.parametrize("dtype", ["int64", "int32", "float64"])
@pytest.mark.parametrize("transposed", [False, True])
def test_files_of_arrays_read_like_the_arrays(tmp_path, directed, dtype, transposed):
    graph = named_graph()
    edges = graph.edge_index.numpy().astype(dtype)
    np.save(tmp_path / "x.npy", graph.x.numpy())
    np.save(tmp_path / "e.npy", edges.T if transposed else edges)
    found = read_graph(tmp_path / "x.npy", tmp_path / "e.npy", directed=directed)
    assert torch.equal(found.x, graph.x)
    assert torch.equal(found.edge_index, read_graph(graph.x, edges, directed=directed).edge_index)


def test_bad_files_are_named(tmp_path):
    write_graph(tmp_path / "g", graph := messy_graph())
    np.save(tmp_path / "g/edge_index.npy", np.array([[0, 1], [1, -5]]))
    with pytest.raises(ValueError, match="edge 1 is"):
        fastgda.adapt(MODELS["GCN"](), read_graph(tmp_path / "g"))
    with pytest.raises(ValueError, match="edge 1 names node -5"):
        read_graph(tmp_path / "g", directed=False)
    (x := tmp_path / "g/x.npy").write_bytes(x.read_bytes()[:-8])
    with pytest.raises(ValueError, match=r"x\.npy is damaged"):
        read_graph(tmp_path / "g")
    np.save(x, graph.x.numpy().astype(object))
    with pytest.raises(ValueError, match="holds Python objects"):
        read_graph(x)
    (tmp_path / "g/edge_index.npy").rename(tmp_path / "g/edges.npy")
    with pytest.raises(ValueError, match=r"edges in edge_index\.npy, but .*edges\.npy"):
        read_graph(tmp_path / "g")


def test_only_a_graph_is_ever_replaced(tmp_path):
    write_graph(tmp_path / "g", named_graph())
    with pytest.raises(FileExistsError):
        write_graph(tmp_path / "g", messy_graph())
    old = read_graph(tmp_path / "g")
    write_graph(tmp_path / "g", Data(old.x[:5]), overwrite=True)  # from the files that it replaces
    assert torch.equal(read_graph(tmp_path / "g").x, old.x[:5])
    assert [file.name for file in (tmp_path / "g").glob("[!e]*")] == ["x.npy"]
    (tmp_path / "g/notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="something other than a graph"):
        write_graph(tmp_path / "g", old, overwrite=True)


def test_parts_keep_the_graph_and_cut_few_edges(tmp_path):
    pytest.importorskip("pymetis")
    ring = torch.randperm(1000)
    edges = torch.stack([ring, ring.roll(1)])
    graph = Data(torch.randn(1000, 3), edges, y=ring % 4, edge_weight=torch.rand(1000))
    write_graph(tmp_path / "g", graph, parts=4)
    found = read_graph(tmp_path / "g")
    ids = torch.tensor(found.node_ids.to_pylist())
    assert torch.equal(found.x, graph.x[ids]) and torch.equal(found.y, graph.y[ids])
    assert torch.equal(ids[found.edge_index], edges)
    assert torch.equal(found.edge_weight, graph.edge_weight)
    assert (found.edge_index // 250).diff(dim=0).count_nonzero() < 20  # of 750 without METIS
