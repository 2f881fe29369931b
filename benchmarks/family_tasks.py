"""Tasks with edge features, edge types, several types of node, whole graphs, or several labels."""

from functools import cache
from itertools import permutations

import numpy as np
import torch
from scipy import io, sparse
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import degree, to_undirected

from benchmarks.field_tasks import FOLDER


@cache
def _arrays(name):
    with np.load(FOLDER / f"{name}.npz") as file:
        arrays = dict(file)
    for key in [key for key in arrays if key.startswith("x_data")]:
        stored = [arrays.pop(key.replace("data", part)) for part in ("data", "indices", "indptr")]
        shape = arrays.pop(key.replace("data", "shape"))
        arrays[key.replace("_data", "")] = sparse.csr_array(tuple(stored), shape).toarray()
    numbers = {key: torch.as_tensor(a) for key, a in arrays.items() if a.dtype.kind in "if"}
    return {key: a.float() if a.is_floating_point() else a.long() for key, a in numbers.items()}


def payments(*names):
    """Each payment runs both ways, with its amount, its day and its direction as features."""
    graphs = []
    for arrays in (_arrays(f"amlsim_{name}200") for name in names):
        edges, attributes = arrays["edge_index"], arrays["edge_attr"]
        way = torch.tensor([1.0, -1]).repeat_interleave(len(attributes))[:, None]
        edge_attr = torch.cat([attributes.repeat(2, 1), way], 1)
        graphs.append(
            Data(arrays["x"], torch.cat([edges, edges.flip(0)], 1), edge_attr, arrays["y"])
        )
    for key in "x", "edge_attr":
        centre, unit = graphs[0][key].mean(0), graphs[0][key].std(0).clamp(min=1e-6)
        for graph in graphs:
            graph[key] = (graph[key] - centre) / unit
    return graphs


def papers(*names):
    return [Data(**_arrays(f"musdac_acm_{name}")) for name in names]


def _typed(name):
    """A type without features gets a column of ones."""
    graph = HeteroData()
    for key, values in _arrays(name).items():
        field, *store = key.split(".")
        if field == "num_nodes":
            field, values = "x", torch.ones(int(values), 1)
        graph[store[0] if len(store) == 1 else tuple(store)][field] = values
    return ToUndirected()(graph)


def movies(cut):
    graph = _typed("hetero_imdb")
    year, country = graph["movie"].pop("time").float(), graph["movie"].pop("domain")
    early = year <= year.median()
    masks = {"year": (early, ~early), "country": (country == 0, country != 0)}[cut]
    return [graph.subgraph({"movie": mask}) for mask in masks]


def authors(cut):
    """Each part has its authors' papers."""
    graph = _typed("hetero_dblp")
    paper, author = graph["paper", "by", "author"].edge_index
    lots = torch.rand(graph["author"].num_nodes, generator=torch.Generator().manual_seed(0))
    order = lots + (degree(author, len(lots)) if cut == "degree" else 0)
    in_source = order > order.quantile(0.65 if cut == "degree" else 0.5)
    return [
        graph.subgraph({"author": mask, "paper": paper[mask[author]].unique()})
        for mask in (in_source, ~in_source)
    ]


@cache
def _molecules(name):
    arrays = _arrays(name)
    owner, edges = arrays["graph"], arrays["edge_index"]
    edges = edges[:, owner[edges[0]].argsort(stable=True)]
    sizes, links = owner.bincount(), owner[edges[0]].bincount(minlength=len(arrays["y"]))
    parts = arrays["x"].split(sizes.tolist()), edges.split(links.tolist(), 1)
    starts = sizes.cumsum(0) - sizes
    return [
        Data(x, edge_index - start, y=y[None])
        for x, edge_index, start, y in zip(*parts, starts, arrays["y"], strict=True)
    ]


def by_density(source, target):
    """Two of the four quarters of Mutagenicity, from the sparsest molecules to the densest."""
    graphs = sorted(_molecules("tu_mutagenicity"), key=lambda g: g.num_edges / g.num_nodes**2)
    quarters = np.array_split(np.arange(len(graphs)), 4)
    return [Batch.from_data_list([graphs[i] for i in quarters[part]]) for part in (source, target)]


def toxins():
    return [Batch.from_data_list(_molecules(f"tox21_mmp_{part}")) for part in ("train", "test")]


def topics(*names):
    """Citation, with every topic of each paper."""
    graphs = []
    for file in (io.loadmat(FOLDER.parent / "citation" / f"{name}.mat") for name in names):
        x, y = (torch.tensor(sparse.csr_array(file[key]).toarray()) for key in ("attrb", "group"))
        edges = torch.tensor(np.stack(sparse.coo_array(file["network"]).coords)).long()
        graphs.append(Data(x.float(), to_undirected(edges), y=y.long()))
    return graphs


# family -> the models, the function that gives a source and a target, and its arguments
FAMILIES = {
    "AMLSim": (["gine", "gatv2", "transformer"], payments, [*permutations(["cycle", "fanin"])]),
    "MuSDAC": (["rgcn"], papers, [*permutations("ab")]),
    "IMDB": (["to_hetero", "hgt"], movies, [("year",), ("country",)]),
    "DBLP": (["to_hetero", "hgt"], authors, [("random",), ("degree",)]),
    "Mutagenicity": (["pooled"], by_density, [*permutations(range(4), 2)]),
    "Tox21": (["pooled"], toxins, [()]),
    "Citation topics": (["multilabel"], topics, [*permutations(["citationv1", "dblpv7"])]),
}
