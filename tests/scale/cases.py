"""Seeded jobs whose answers must not depend on how they are divided. Most are in float64."""

from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch_geometric.data import Data

import fastgda
from fastgda import GMMDA, GraphCTA
from fastgda.graph.graph import Graph
from fastgda.graph.nearest import nearest
from fastgda.scale import ranks
from fastgda_kernels.edges import project_part
from tests.examples import CLASSES, MODELS, WIDTH, messy_graph

BRIEF = GraphCTA(rounds=3, model_steps=2, edge_rate=0.2, guard=False, negatives=16, search_every=2)


def pair(edges=True):
    graphs = fastgda.datasets.shifted_pair(
        601, num_features=WIDTH, num_classes=CLASSES, separation=3
    )
    return [Data(g.x.double(), g.edge_index if edges else None, y=g.y) for g in graphs]


def trained(method, edges=True, change=lambda target: target, **options):
    source, target = pair(edges)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as on a rank, so that the weights agree to the last bit
    model = fastgda.pretrain(
        source, "gcn" if edges else "mlp", hidden=8, epochs=40, learning_rate=0.02
    )
    torch.set_num_threads(threads)
    if getattr(method, "needs_source", False):
        source.y[::3] = -1
        options["source"] = change(source)
    return partial(fastgda.adapt, model.double(), change(target), method, **options)


def sparse(graph):
    return graph.update({"x": graph.x.to_sparse()})


def directed(graph):
    edges = graph.edge_index[:, torch.arange(graph.num_edges) % 5 > 0]
    return graph.update({"edge_index": edges, "edge_weight": 1 + edges[0].double() % 3})


def with_odd_nodes(graph):
    """Dormant ones in the first rank's share, and a wild one in the last's."""
    x, y = F.pad(graph.x, (0, 0, 40, 0)), F.pad(graph.y, (40, 0))
    x[300, 2] = 1e6
    return Data(x, graph.edge_index + 40, y=y)


def messy(model, method=BRIEF, sparse=False, **graph):
    torch.manual_seed(1)
    module, data = MODELS[model]().double(), messy_graph(91, **graph)
    data.x = data.x.to_sparse() if sparse else data.x
    return partial(fastgda.adapt, module, data, method)


JOBS = {
    "auto": partial(trained, "auto"),
    "auto with shares": partial(trained, "auto", class_shares=[0.5, 0.3, 0.2]),
    "auto, sparse": partial(trained, "auto", change=sparse),
    "auto, directed": partial(trained, "auto", change=directed),
    "auto, odd nodes": partial(trained, "auto", change=with_odd_nodes),
    "graphcta, judged": partial(trained, replace(BRIEF, guard=True, model_rate=0.02)),
    "graphcta, odd nodes": partial(trained, BRIEF, change=with_odd_nodes),
    "graphcta": partial(trained, BRIEF),
    "graphcta, exact": partial(trained, GraphCTA.exact(rounds=1, edge_rate=0.2, guard=False)),
    "graphcta, weighted": partial(messy, "improved", weighted=True),
    "graphcta, directed": partial(messy, "GraphConv", weighted=True, directed=True),
    "graphcta, attention": partial(messy, "GAT"),
    "graphcta, other layers": partial(messy, "ResGatedGraphConv"),
    "gmmda": partial(trained, GMMDA(rounds=2, steps=1, latent=6)),
    "gmmda, odd nodes": partial(trained, GMMDA(rounds=1, steps=1), change=with_odd_nodes),
    "gmmda, vectors": partial(trained, GMMDA(rounds=2, steps=1), edges=False),
}


NARROWED = ["auto", "auto, sparse", "graphcta, judged", "graphcta, attention", "gmmda"]


def narrowed(name):
    """The job in float32, which runs on the kernels."""
    (model, *rest), options = (job := JOBS[name]()).args, dict(job.keywords)
    for graph in rest[0], options.get("source", rest[0]):
        graph.x = graph.x.float()
    return partial(job.func, model.float(), *rest, **options)


def answer(result):
    """All of a result that a division could change."""
    graph, report = result.graph, result.report
    weight = graph.edge_weight
    weight = torch.ones(graph.num_edges) if weight is None else weight
    edges = torch.sparse_coo_tensor(graph.edge_index, weight.double(), check_invariants=True)
    return {
        "before": result.probabilities_before,
        "after": result.probabilities,
        "x": graph.x.to_dense().double(),
        "edges": edges.to_dense(),
        "sample": result.sample,
        "weights": result.model.state_dict(),
        "history": [each.figures for each in report.history],
        "decisions": [(each.chosen, each.scores) for each in report.decisions],
        "counts": [report.nodes, report.edges, report.edges_added, report.edges_removed],
        "measures": report.measures,
    }


def kernels():
    """EM, the projection and the search, each on this rank's share of one input."""
    torch.manual_seed(2)
    x = torch.randn(901, 4, dtype=torch.float64) + 3 * torch.randint(2, (901, 1))
    weight, flips, own = torch.rand(901), 2 * torch.rand(901) - 0.5, ranks.shard(901)
    domains, found = (torch.arange(901) > 600).long(), {}
    for kind in "full", "diag", "tied", "spherical":
        start = fastgda.GaussianMixture(3, covariance_type=kind, max_iter=0, random_state=0)
        with ranks.joined(None):
            start.fit(x)
        mixture = fastgda.GaussianMixture(
            3,
            covariance_type=kind,
            max_iter=5,
            tol=0,
            weights_init=start.weights_,
            means_init=start.means_.index_fill(0, torch.tensor(2), 1e3),  # it starts out empty
            precisions_init=start.precisions_,
        ).fit(x[own], sample_weight=weight[own], domains=domains[own])
        found[kind] = mixture.domain_weights_, mixture.means_, mixture.covariances_
    for dtype in torch.float32, torch.float64:
        for budget in 0, 40, 2000:
            part = project_part(flips[own].to(dtype), budget, ranks.all_sum)
            found[f"projection {dtype} {budget}"] = ranks.all_gather(part)
    found["search"] = ranks.all_gather(nearest(x[own], x[own], 5, exact=True))
    return found, flips


def share_of_a_ring():
    nodes = torch.arange(600)
    edge_index = torch.stack([nodes, nodes.roll(1)])
    return Graph(torch.ones(600, 1), torch.cat([edge_index, edge_index.flip(0)], 1)).shard()
