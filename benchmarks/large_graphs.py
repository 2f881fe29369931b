"""Generated graphs for the scaling tables, and their model. They are kept in build/graphs."""

from pathlib import Path

import numpy as np
import torch

import fastgda

GRAPHS = Path("build/graphs")
GENERATOR = {"num_features": 128}


def model_path():
    if not (path := GRAPHS / "model").exists():
        source = fastgda.datasets.shifted_pair(50_000, degree=10, **GENERATOR)[0]
        fastgda.save_model(fastgda.pretrain(source, "gcn"), path)
    return path


def with_hub(graph):
    """Node 0 is also joined to every tenth node."""
    spokes = torch.arange(1, graph.num_nodes, 10)
    edges = torch.stack([spokes, torch.zeros_like(spokes)])
    return torch.cat([graph.edge_index, edges, edges.flip(0)], 1)


def in_regions(graph):
    """Nodes are in 16 regions by number. 99% of the edges move one end to a node of the same class
    in the other end's region, so that degrees and homophily stay about the same."""
    generator, classes = torch.Generator().manual_seed(0), int(graph.y.max()) + 1
    one_way, back = graph.edge_index.chunk(2, 1)
    near, far = torch.cat([one_way[:, ::2], back[:, 1::2]], 1)
    region = torch.arange(graph.num_nodes) * 16 // graph.num_nodes
    groups, members = (region * classes + graph.y).sort()
    sizes, wanted = groups.bincount(), region[near] * classes + graph.y[far]
    draws = torch.randint(1 << 40, near.shape, generator=generator)
    moved = members[(sizes.cumsum(0) - sizes)[wanted] + draws // 100 % sizes[wanted]]
    edges = torch.stack([near, far.where(draws % 100 == 0, moved)])
    return torch.cat([edges, edges.flip(0)], 1)


EDGES = {"random": lambda graph: graph.edge_index, "hub": with_hub, "regions": in_regions}


def graph_path(nodes, degree=10, edges="random", side="target"):
    if not (path := GRAPHS / f"{side} {nodes} {degree} {edges}").exists():
        graph = fastgda.datasets.shifted_pair(nodes, degree=degree, **GENERATOR)[side == "target"]
        graph.edge_index = EDGES[edges](graph)
        fastgda.io.write_graph(path, graph)
    return path


def doubled_path(nodes, degree):
    """Two separate copies of a graph, written without holding them in memory."""
    if not (path := GRAPHS / f"doubled {nodes} {degree}").exists():
        graph = fastgda.io.read_graph(graph_path(nodes, degree))
        (staged := GRAPHS / "staged").mkdir(exist_ok=True)
        edges = torch.cat([graph.edge_index, graph.edge_index + nodes], 1)
        np.save(staged / "edge_index.npy", edges.numpy())
        np.save(staged / "y.npy", graph.y.repeat(2).numpy())
        shape = 2 * nodes, graph.num_features
        x = np.lib.format.open_memmap(staged / "x.npy", "w+", np.float32, shape)
        x[:nodes] = x[nodes:] = graph.x.numpy()
        staged.rename(path)
    return path
