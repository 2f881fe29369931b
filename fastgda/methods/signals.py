"""Scores of a set of predictions that need no labels. Logits and scores are (n, C)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.graph.neighbours import Neighbours
from fastgda.scale import nodes, ranks
from fastgda_kernels.dense import softmax


def centring(scores: Tensor) -> Callable[[Tensor], Tensor]:
    """Takes from rows of them the column means, which are the offset, and the row means, which
    softmax ignores."""
    mean, classes = nodes.mean(scores), scores.shape[1]
    mean = mean - mean.mean()
    return lambda rows: (rows - mean).sub_(rows.sum(1, True), alpha=1 / classes)


def spread(scores: Tensor) -> Tensor:
    """The deviation of the centred scores."""
    centred, count = centring(scores), ranks.size(scores) * scores.shape[1]
    squares = nodes.summed(lambda rows: centred(rows).square_().sum(), scores)
    return (squares / max(1, count - 1)).sqrt().clamp(min=1e-12)


def standardising(scores: Tensor) -> Callable[[Tensor], Tensor]:
    centred, size = centring(scores), spread(scores)
    return lambda rows: centred(rows).div_(size)


def standard(scores: Tensor) -> Tensor:
    return nodes.mapped(standardising(scores), scores)


def mean_probabilities(logits: Tensor) -> Tensor:
    return nodes.mean(logits, lambda rows: softmax(rows))


def answer_shares(logits: Tensor) -> Tensor:
    counts = nodes.summed(lambda rows: rows.argmax(1).bincount(minlength=rows.shape[1]), logits)
    return counts.to(logits) / ranks.size(logits)


def mutual_information(logits: Tensor) -> Tensor:
    """H(mean p) − mean H(p), in nats: high when each prediction is sure and the classes even."""

    def terms(rows: Tensor) -> Tensor:
        logs = rows.log_softmax(1)
        return torch.cat([(p := logs.exp()), p * logs], 1)

    mean, negative_entropy = nodes.mean(logits, terms).chunk(2)
    mean = mean.clamp(min=torch.finfo(mean.dtype).tiny)
    return negative_entropy.sum() - (mean * mean.log()).sum()


def clarity(logits: Tensor) -> float:
    """From 0 when every node has the same probabilities to 1 when each is certain."""
    mean = mean_probabilities(logits)
    variance = nodes.mean(logits, lambda rows: (softmax(rows) - mean).square_())
    return float(variance.sum() / (mean * (1 - mean)).sum().clamp(min=1e-12))


def kappa(first: Tensor, second: Tensor) -> float:
    """Cohen's kappa of the answers: 1 if they are the same, 0 if they agree only by chance."""
    alike = nodes.summed(lambda a, b: (a.argmax(1) == b.argmax(1)).sum(), first, second)
    same = int(alike) / ranks.size(first)
    chance = float(answer_shares(first) @ answer_shares(second))
    return 1.0 if same == 1 else (same - chance) / max(1 - chance, 1e-12)


def are_finite(logits: Tensor) -> bool:
    return not nodes.summed(lambda rows: (~rows.isfinite()).sum(), logits)


def edge_agreement(own_logits: Tensor, neighbours: Neighbours) -> tuple[float, float]:
    """How predictions made without edges correlate over one hop, and over two.

    Two hops join two neighbours of one node. Each node counts once, so hubs do not decide.
    """
    centred, degree = centring(own_logits), neighbours.degree[:, None]
    a = nodes.mapped(lambda rows: F.normalize(centred(rows)), own_logits)
    variance = nodes.squares(a.sub_(nodes.mean(a))) / ranks.size(a)
    linked, forks = (nodes.summed(lambda d, k=k: (d > k).sum(), degree) for k in (0, 1))
    if not forks or not variance > 0:
        return 0.0, 0.0
    sums = neighbours.sum(a)
    usual = nodes.summed(lambda s, d: (s / d.clamp(min=1)).sum(0), sums, degree) / linked

    def one_hop(own: Tensor, s: Tensor, d: Tensor) -> Tensor:
        return (own * (s / d.clamp(min=1) - usual) * (d > 0)).sum()

    near = nodes.summed(one_hop, a, sums, degree) / linked
    a -= nodes.mean(sums) / nodes.mean(degree)  # neighbours are drawn in proportion to degree

    def two_hops(s: Tensor, squares: Tensor, d: Tensor) -> Tensor:
        return ((s.square().sum(1, True) - squares) / (d * (d - 1)).clamp(min=1) * (d > 1)).sum()

    squares = neighbours.sum(nodes.mapped(lambda rows: rows.square().sum(1, True), a))
    far = nodes.summed(two_hops, neighbours.sum(a), squares, degree) / forks
    return float(near / variance), float(far / variance)
