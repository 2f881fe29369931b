"""Time and memory of each kind of call, as a table: python -m benchmarks.interfaces [NAME].

Each size runs in a process of its own: the first call is cold, and the best of the others warm.
"""

import argparse
import logging
import multiprocessing
import resource
import time
from functools import partial

import torch
import torch_geometric.nn as pyg
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.transforms import ToUndirected

import fastgda
from benchmarks import family_models
from benchmarks.markdown import header, line

SIZES = (5_000, 250_000, 1_000_000)


def plain(nodes):
    return fastgda.datasets.shifted_pair(nodes, num_features=32, num_classes=3)


def fitted(model, inputs, y):
    adam = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        torch.nn.functional.cross_entropy(model(*inputs), y).backward()
        adam.step()
        adam.zero_grad()
    return model.eval()


def typed_graph(graph):
    """Half the nodes are devices, each mostly of one class. One hub is joined to a tenth of all."""
    typed, count = HeteroData(), graph.num_nodes
    classes = graph.y.where(torch.rand(3, count) < 0.7, torch.randint(3, (3, count)))
    own = torch.randint(count // 3, (3, count)) * 3 + classes
    uses = torch.stack([torch.arange(count).repeat(3), own.flatten()])
    hub = torch.stack([torch.arange(count // 5), torch.zeros(count // 5, dtype=torch.long)])
    typed["account"].update({"x": graph.x, "y": graph.y})
    typed["device"].x = torch.ones(count, 1)
    typed["account", "uses", "device"].edge_index = torch.cat([uses, hub], 1)
    return ToUndirected()(typed)


def typed(nodes):
    source, target = typed_graph(plain(2_000)[0]), typed_graph(plain(nodes // 2)[1])
    model = family_models.Typed("to_hetero", source, 3)
    fitted(model, (source.x_dict, source.edge_index_dict), source["account"].y)
    return partial(fastgda.adapt, model, target, node_type="account")


def edge_features(nodes):
    source, target = plain(2_000)[0], plain(nodes)[1]
    for graph in source, target:
        graph.edge_attr = torch.randn(graph.num_edges, 4)
    model = family_models.WithEdgeFeatures(32, 3, partial(family_models.EDGE_LAYERS["gine"], 4))
    fitted(model, (source.x, source.edge_index, source.edge_attr), source.y)
    return partial(fastgda.adapt, model, target)


def bare_scores(nodes):
    graph = plain(nodes)[1]
    scores = (torch.randn(nodes, 3) + torch.eye(3)[graph.y]).softmax(1)
    return partial(fastgda.adapt, scores, Data(edge_index=graph.edge_index))


def three_labels(nodes):
    source = plain(2_000)[0]
    model = fitted(pyg.GraphSAGE(32, 32, 2, 3), (source.x, source.edge_index), source.y)
    return partial(fastgda.adapt, model, plain(nodes)[1], output="multilabel")


def whole_graphs(nodes):
    one = Data(torch.randn(25, 32), torch.randint(25, (2, 50)))
    batch = Batch.from_data_list([one] * (nodes // 25))
    model = family_models.Pooled(32, 2, lambda: pyg.GINConv(pyg.MLP([32] * 3)))
    return partial(fastgda.adapt, model.eval(), batch.update({"x": torch.randn_like(batch.x)}))


CALLS = {
    "HeteroData with a hub": typed,
    "GINE": edge_features,
    "Bare scores": bare_scores,
    "Three independent labels": three_labels,
    "A batch of graphs": whole_graphs,
}


def measure(name, nodes):
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    call, seconds = CALLS[name](nodes), []
    for _ in range(4 if nodes < 100_000 else 2):
        started = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - started)
    assert result.report.decisions[0].chosen, result.report.decisions[0].reason
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{seconds[0]:.2f} s, {min(seconds[1:]):.2f} s, {peak:.1f} GiB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {[*CALLS]}")
    header("Cold, warm, peak memory", *(f"{nodes:,} nodes" for nodes in SIZES))
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in parser.parse_args().names or CALLS:
            line(name, *(pool.apply(measure, (name, nodes)) for nodes in SIZES))
