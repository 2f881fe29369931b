"""Personalised PageRank as layers: over plain edges, where it can run as a hop, or relations."""

from collections.abc import Sequence

from torch import Tensor, nn

from fastgda.graph.fields import Fields
from fastgda.graph.neighbours import STEPS, Neighbours
from fastgda.graph.relations import Path, Relations, is_recording

RELATION_STEPS = 3


class Smoothing(nn.Module):
    def __init__(self, restart: float) -> None:
        super().__init__()
        self.restart = restart

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        if self.restart == 1:
            return x
        if is_recording():
            return _exportable(x, edge_index, edge_weight, self.restart)
        return Neighbours(edge_index, edge_weight, x).smooth(x, self.restart)


def smooth_along(
    relations: Relations,
    scores: Tensor,
    paths: Sequence[Path],
    weights: Sequence[float],
    restart: float,
) -> Tensor:
    """Each step is the mean over a node and, by `weights` that sum to 1, its paths' means."""
    smoothed = scores
    for _ in range(RELATION_STEPS if restart < 1 and paths else 0):
        means = sum(
            w * relations.mean(smoothed, path) for path, w in zip(paths, weights, strict=True)
        )
        smoothed = restart * scores + (1 - restart) * means
    return smoothed


def hops_of(paths: Sequence[Path]) -> int:
    return max((len(steps) * (1 + comes_back) for steps, comes_back in paths), default=0)


def _exportable(
    scores: Tensor, edge_index: Tensor, weight: Tensor | None, restart: float
) -> Tensor:
    """`Neighbours.smooth`, without its kernels."""
    link = Relations(edge_index, weight, Fields(), scores.shape[0]).link([None, False])
    smoothed = scores
    size = 1 + link.degree(scores, False)
    for _ in range(STEPS):
        total = smoothed + link.total(smoothed, False)
        smoothed = restart * scores + (1 - restart) * total / size
    return smoothed
