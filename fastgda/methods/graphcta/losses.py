"""GraphCTA's memory banks and its two losses. Equation numbers are the paper's.

Under ranks, each gives its own nodes' part of a loss.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.graph.adjacency import Adjacency
from fastgda.models.scorer import Output
from fastgda.scale import batches, nodes, ranks
from fastgda.scale.products import weighted_rows
from fastgda_kernels.dense import class_sums, cross_entropy, inner, linear, softmax, unit_rows
from fastgda_kernels.infonce import contrast, invert, log_negatives, log_sampled


class Banks:
    """The memories 𝓕 of embeddings and 𝓟 of sharpened predictions. They start from the model."""

    def __init__(self, output: Output) -> None:
        self.embeddings = batches.stacked(output.embedding)
        self.predictions = sharpen(output.logits.detach())

    @torch.no_grad()
    def update(self, output: Output, momentum: float) -> None:
        """Eq. 2."""
        for memories, latest in batches.views(self.embeddings, output.embedding):
            memories.lerp_(latest, momentum)
        self.predictions.lerp_(sharpen(output.logits), momentum)

    def pseudo_labels(self, edges: Adjacency, hops: int) -> Tensor:
        """Eq. 3: the neighbours' vote. A node without neighbours follows its own memory.

        Before it, each further hop moves every memory half-way to the mean of its neighbours'.
        """
        weights, votes = edges.summing(edges.edge_weight), self.predictions
        alone = edges.pattern.rows.sum(weights[:, None])[:, 0] == 0
        shares = edges.walking(edges.summing(edges.edge_weight, alone))
        for _ in range(hops - 1):
            votes = votes.lerp(edges.aggregate(shares, votes), 0.5)
        return edges.aggregate(shares, votes).argmax(1)

    def directions(self) -> Tensor:
        return batches.by_rows(unit_rows, self.embeddings)

    def prototypes(self, labels: Tensor) -> Tensor:
        """Eq. 4, at length 1 since only cosines are taken. A class that no node takes gets 0."""
        return unit_rows(_by_class(self.embeddings, labels, self.predictions.shape[1]))


def sharpen(logits: Tensor) -> Tensor:
    """p² over its sum across nodes, which gives each class the same total."""
    squares = softmax(logits).square()
    return squares / ranks.all_sum(squares.sum(0)).clamp(min=torch.finfo(squares.dtype).tiny)


def model_loss(
    output: Output,
    banks: Banks,
    labels: Tensor,
    temperature: float,
    contrast_weight: float,
    negatives: Tensor | None,
) -> Tensor:
    """Eq. 8: the cross-entropy of Eq. 6, with the weights of Eq. 5, and the InfoNCE of Eq. 7."""
    similarity, instances = _similarities(
        output.embedding, banks.prototypes(labels), negatives, temperature
    )
    # A negative cosine would reward a wrong answer without limit.
    weights = similarity.detach().gather(1, labels[:, None])[:, 0].clamp(min=0)
    fit = (weights * cross_entropy(output.logits, labels)).mean()
    info_nce = contrast(similarity / temperature, labels, instances)
    loss = (1 - contrast_weight) * fit + contrast_weight * info_nce
    return loss * (len(labels) / ranks.all_count(labels))


def graph_loss(
    output: Output,
    banks: Banks,
    positives: Tensor,
    confidence: float,
    attraction: float,
    repulsion: float,
) -> Tensor:
    """Eq. 12, given each node's (n, K) nearest memories of Eq. 10.

    Both sums of cosines are linear in the memories, so node i meets one vector: its negatives
    (Eq. 11) are all memories, less those of its own class, less its positives of other classes.
    """
    top, labels = output.logits.log_softmax(1).max(1)
    confident = top.exp() > confidence  # Eq. 9
    fit = -(top * confident).sum() / ranks.all_sum(confident.sum()).clamp(min=1)

    n, k, memories = ranks.all_count(positives), positives.shape[1], banks.directions()
    alpha, beta = attraction / (n * k), repulsion / (n * n)
    remembered = banks.predictions.argmax(1)
    sums = _by_class(memories, remembered, output.logits.shape[1])
    differs = ranks.all_gather(remembered)[positives] != labels[:, None]
    near = weighted_rows(positives, -alpha - beta * differs.to(sums.dtype), memories)
    far = beta * (sums.sum(0) - sums)

    def cosines(z: Tensor, near: Tensor, labels: Tensor) -> Tensor:
        """Their sum, spread evenly over the rows: one long product is quicker than many short."""
        opposite = F.embedding(labels, far).add_(near)
        return (inner(unit_rows(z), opposite) / len(z)).expand(len(z))

    return fit + batches.by_rows(cosines, output.embedding, near, labels, narrow=True).sum()


def _similarities(
    embedding: Tensor, prototypes: Tensor, negatives: Tensor | None, temperature: float
) -> tuple[Tensor, Tensor]:
    """Each node's cosines with the prototypes, and its log-sum over the other nodes."""
    if not batches.is_divided():
        unit = unit_rows(embedding)
        instances = log_negatives(unit, None, negatives, temperature, unit.dtype)
        return linear(unit, prototypes), instances
    starts = ranks.all_starts(len(embedding))
    if negatives is None:
        negatives = torch.arange(starts[-1], device=prototypes.device)
    keys, rows = unit_rows(nodes.take(embedding, negatives)), negatives - starts[ranks.rank()]
    places = invert(rows.where((rows >= 0) & (rows < len(embedding)), -1), len(embedding))

    def compare(z: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        unit = unit_rows(z)
        instances = log_sampled(unit, keys, own, starts[-1] - 1, temperature, unit.dtype)
        return linear(unit, prototypes), instances

    return batches.by_rows(compare, embedding, places, shared=[keys], narrow=True)


def _by_class(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    return nodes.summed(partial(class_sums, classes=classes), x, labels, cached=False)
