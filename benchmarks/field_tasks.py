"""The field test's tasks: pairs of a source and a target, cut from real graphs.

They are read from FASTGDA_DATA/field. docs/accuracy.md describes the files and credits the graphs.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import Data
from torch_geometric.utils import degree, remove_self_loops, to_undirected

from benchmarks.runs import ROOT

FOLDER = Path(ROOT, "field")
_CUT = [
    *("cora", "citeseer", "dblp_citation", "amazon_photo", "coauthor_cs", "blogcatalog"),
    *("actor", "tolokers", "reddit", "minesweeper", "county_2016"),
]
_PAIRED = {
    "county_2012": ["county_2016"],
    "wisconsin": ["texas", "cornell"],
    "amlsim_cycle200": ["amlsim_fanin200"],
    "credit_c0": ["credit_c1", "credit_c3"],
    "musdac_acm_a": ["musdac_acm_b"],
    "musdac_acm_b": ["musdac_acm_a"],
}
# These graphs were first run after the judge and the default method had their rules and constants.
LEFT_OUT = ("citeseer", "coauthor_cs", "reddit", "credit", "pubmed")


@lru_cache(maxsize=2)
def read(name):
    with np.load(FOLDER / f"{name}.npz") as file:
        arrays = dict(file)
    if "x" not in arrays:
        stored = tuple(arrays[f"x_{part}"] for part in ("data", "indices", "indptr"))
        arrays["x"] = sparse.csr_array(stored, arrays["x_shape"]).toarray()
    graph = Data(
        **{key: torch.as_tensor(arrays[key]) for key in ("x", "y", "time") if key in arrays}
    )
    links, _ = remove_self_loops(torch.as_tensor(arrays["edge_index"], dtype=torch.int64))
    return graph.update(
        {"x": graph.x.float(), "edge_index": to_undirected(links, num_nodes=len(graph.x))}
    )


def is_text(graph):
    return graph.num_features >= 100 and (graph.x != 0).float().mean() < 0.4


# Each cut gives the mask of the source's nodes. `ties` is a little noise that breaks ties.
def at_random(graph, rng, ties):
    return rng.random(graph.num_nodes) < 0.5


def by_degree(graph, rng, ties):
    links = degree(graph.edge_index[0], graph.num_nodes, torch.int64).numpy() + ties
    return links > np.quantile(links, 0.65)


def by_features(graph, rng, ties):
    x = graph.x.numpy()
    if is_text(graph):
        position = np.count_nonzero(x, axis=1) + ties
    else:
        standard = np.clip((x - x.mean(0)) / (x.std(0) + 1e-9), -4, 4)
        direction = np.linalg.svd(standard, full_matrices=False).Vh[0]
        position = standard @ direction * np.sign(max(direction, key=abs)) + ties
    return position > np.median(position)


def by_region(graph, rng, ties):
    from pymetis import CSRAdjacency, part_graph

    starts = np.searchsorted(graph.edge_index[0], np.arange(graph.num_nodes + 1))
    _, region = part_graph(40, adjacency=CSRAdjacency(starts, graph.edge_index[1].numpy()))
    return rng.permutation(40)[region] < 20


CUTS = {"same": at_random, "degree": by_degree, "feature": by_features, "region": by_region}
TASKS = [
    *(f"{name}/{cut}" for name in _CUT for cut in CUTS),
    *(f"{source}>{target}/natural" for source in _PAIRED for target in _PAIRED[source]),
    "pubmed_temporal/natural",
]


def task(name):
    """The source, the target, and a mask of the source's labelled nodes that are held out."""
    source, target = _pair(*name.split("/"))
    if not is_text(source):
        centre, unit = source.x.mean(0), source.x.std(0)
        for graph in source, target:
            graph.x = (graph.x - centre) / unit.masked_fill(unit == 0, 1)
    target.y = target.y.masked_fill(target.y > source.y.max(), -1)
    lots = torch.rand(source.num_nodes, generator=torch.Generator().manual_seed(1))
    return source, target, (source.y >= 0) & (lots < 0.2)


def _pair(graphs, cut):
    if ">" in graphs:
        return [read(name).clone() for name in graphs.split(">")]
    graph = read(graphs)
    if cut == "natural":
        year = graph.time.float()
        masks = year <= year.quantile(0.35), year > year.quantile(0.6)
    else:
        rng = np.random.default_rng(0)
        in_source = torch.as_tensor(CUTS[cut](graph, rng, rng.random(graph.num_nodes) / 1000))
        masks = in_source, ~in_source
    return [graph.subgraph(mask) for mask in masks]
