"""The two domains as the graph-aware loss sees them: structure scores on a graph."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.graph.graph import Graph, with_edges
from fastgda.graph.nearest import nearest_pairs
from fastgda.methods.gmmda.analyser import standardised
from fastgda.methods.gmmda.samples import sample_of
from fastgda.methods.gmmda.settings import Settings
from fastgda.scale import batches, nodes, ranks

_FULL_TRUST = 0.6  # the adjusted homophily from which real edges are trusted fully
_INSTANCE_TRUST = 0.7  # an instance graph repeats what the scores already say
_CLASS_PER_NEIGHBOURS = 6  # a sample's neighbours are a sixth of a mean class, or else 2
_MEASURED_EDGES = 20_000
_DIFFUSION_STEPS = 10


class Domain:
    """Real edges or an instance graph, with scores convolved as far as the edges are trusted."""

    def __init__(self, graph: Graph, scores: Tensor, trust: float, hops: int) -> None:
        self.graph, self.trust = graph, trust
        edges, weight = graph.adjacency, graph.edge_weight
        if weight is not None:
            weight = weight / nodes.mean(weight).clamp(min=1e-30)
        self._walk = edges.walking(edges.summing(weight, loop=1.0))
        for _ in range(hops if trust else 0):
            scores = batches.by_rows(
                partial(torch.lerp, weight=trust), scores, self._average(scores)
            )
        self.scores = scores

    def diffuse(self, logits: Tensor, spread: float) -> Tensor:
        """Personalised PageRank, scaled back up so that averaging does not flatten the logits."""
        if not (spread := spread * self.trust):
            return logits
        logits = logits.log_softmax(1).clamp(min=-20)
        logits = logits - logits.mean(1, True)
        mean = nodes.mean(logits)
        smooth = own = logits - mean
        for _ in range(_DIFFUSION_STEPS):
            smooth = own.lerp(self._average(smooth), spread)
        smooth = smooth - nodes.mean(smooth)
        scale = nodes.squares(own).sqrt() / nodes.squares(smooth).sqrt().clamp(min=1e-20)
        return mean + smooth * scale

    def sample_edges(self, count: int) -> Tensor:
        """(2, count). Without edges, a node is joined to itself."""
        graph = self.graph
        if not graph.total_edges:
            return torch.randint(graph.total_nodes, (count,)).to(graph.device).expand(2, -1)
        return graph.edges_at(torch.randint(graph.total_edges, (count,)))

    def mixing(self, classes: Tensor) -> float:
        """The share of the edges that join different classes; 1 without edges."""
        near, far = nodes.take(classes, _measured_edges(self.graph))
        return float((near != far).float().mean().nan_to_num(1))

    def _average(self, x: Tensor) -> Tensor:
        return self.graph.adjacency.aggregate(self._walk, x)


def prepare(
    graphs: list[Graph], scores: list[Tensor], classes: Tensor, settings: Settings
) -> tuple[list[Domain], float]:
    """The source and the target, given the source's `classes`, and their `feature_shift`."""
    shift = feature_shift(sample_of(scores[0]), sample_of(classes), sample_of(scores[1]))
    most, hops = 1.0, settings.hops
    if not all(graph.total_edges for graph in graphs):
        share = _CLASS_PER_NEIGHBOURS * len(ranks.all_gather(classes.unique()).unique())
        graphs = [
            instance_graph(z, min(settings.neighbours, max(2, round(ranks.all_count(z) / share))))
            for z in scores
        ]
        most, hops = _INSTANCE_TRUST, min(settings.hops, 1)

    # The target is centred on its own mean only as far as class shares cannot explain that mean.
    centre = nodes.mean(scores[0])
    centres = centre, centre.lerp(nodes.mean(scores[1]), shift)
    parts = standardised(*map(_moved, scores, centres))
    domains = [
        Domain(graph, parts.pop(0), most * trust, hops)
        for graph, trust in zip(graphs, _trusts(graphs, scores, classes), strict=True)
    ]
    squares = sum(float(nodes.squares(domain.scores)) for domain in domains)
    size = (squares / sum(graph.total_nodes for graph in graphs)) ** 0.5
    for domain in domains:
        for (rows,) in batches.views(domain.scores):
            rows /= size or 1
    return domains, shift


def instance_graph(scores: Tensor, neighbours: int) -> Graph:
    """Each sample joined both ways to its nearest others. A mutual pair counts twice."""
    (z,) = standardised(_moved(scores, nodes.mean(scores)))
    edges = nearest_pairs(z, neighbours + 1, exact=False)
    edges = edges if neighbours else edges[:, :0]  # a twin can outrank the sample itself
    both_ways = torch.stack([edges, edges.flip(0)], 2).flatten(1)
    return with_edges(edges.new_empty(len(scores), 0, dtype=scores.dtype), both_ways)


def gaussian_classes(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, float]:
    """In float64: the class means, their shared precision, and the dimensions it really spans."""
    members, scores = F.one_hot(labels.unique(return_inverse=True)[1]).double(), scores.double()
    means = members.T @ scores / members.sum(0)[:, None]
    within = scores - members @ means
    covariance = within.T @ within / len(within)
    ridge = (0.3 * covariance.diagonal().mean() + 1e-12) * torch.eye(len(covariance)).to(means)
    precision = (covariance + ridge).inverse()
    return means, precision, float((precision * covariance).sum())


def feature_shift(source: Tensor, labels: Tensor, target: Tensor) -> float:
    """From 0 to 1: how far the target's mean lies from every blend of the source's class means.

    A change of class shares alone moves it only among such blends.
    """
    means, precision, dimensions = gaussian_classes(source.cpu(), labels.cpu())
    offsets = means - target.cpu().double().mean(0)
    gram = offsets @ precision @ offsets.T
    gram.diagonal().add_(1e-4 + 1e-12 * gram.trace())
    by_chance = dimensions * (1 / len(source) + 1 / len(target))
    gap = (1 / gram.inverse().sum() - by_chance).clamp(min=0)  # min of wᵀ gram w with Σw = 1
    return float(gap / (1 + gap))


def _moved(z: Tensor, centre: Tensor) -> Tensor:
    return batches.by_rows(lambda rows: rows - centre, z)


def _measured_edges(graph: Graph) -> Tensor:
    total = graph.total_edges
    edges = graph.edges_at(torch.arange(0, total, max(1, total // _MEASURED_EDGES)))
    return edges[:, edges[0] != edges[1]]


def _trusts(graphs: list[Graph], scores: list[Tensor], classes: Tensor) -> list[float]:
    """From 0 to 1, with the adjusted homophily of the source's `classes`.

    The target's is taken to be lower in the measure that its edges join less similar scores.
    """
    edges = [_measured_edges(graph) for graph in graphs]
    if not all(ends.numel() for ends in edges):
        return [0.0, 0.0]
    near, far = nodes.take(classes, edges[0])
    chance = (torch.bincount(near) / len(near)).square().sum()
    homophily = ((near == far).float().mean() - chance) / (1 - chance).clamp(min=1e-6)
    source, target = (
        F.normalize(nodes.take(z, ends) - nodes.mean(z), dim=2).prod(0).sum(1).mean()
        for z, ends in zip(scores, edges, strict=True)
    )
    values = homophily, homophily * (target / source.clamp(min=1e-3)).clamp(0, 1)
    return [float((value / _FULL_TRUST).clamp(0, 1).square()) for value in values]
