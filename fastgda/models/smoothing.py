"""Personalised PageRank as layers: over plain edges, where it can run as a hop, or relations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fastgda.graph.neighbours import STEPS, Neighbours
from fastgda.graph.relations import Path, Relations, is_recording, summed

RELATION_STEPS = 3


class Smoothing(nn.Module):
    def __init__(self, restart: float) -> None:
        super().__init__()
        self.restart = restart

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        if is_recording() and self.restart < 1:
            return _exportable(x, edge_index, edge_weight, self.restart)
        return (
            x
            if self.restart == 1
            else Neighbours(edge_index, edge_weight, x).smooth(x, self.restart)
        )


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
    """`Neighbours.smooth`. A loop, a repeat or an edge of weight 0 leads to a spare row."""
    count = scores.shape[0]
    source, target = (
        torch.cat([edge_index[0], edge_index[1]]),
        torch.cat([edge_index[1], edge_index[0]]),
    )
    if weight is not None:
        source = source.where(torch.cat([weight, weight]) != 0, target)
    keys, order = (target * count + source).sort()
    source, target = source[order], target[order]
    is_new = keys != torch.cat([keys.new_full((1,), -1), keys])[:-1]
    target = (
        target.masked_fill(~is_new | (source == target), 0) + (~is_new | (source == target)) * count
    )
    degree = summed(torch.ones_like(scores[:, :1]), source, target, count + 1)[:-1]
    smoothed = scores
    for _ in range(STEPS):
        sums = smoothed + summed(smoothed, source, target, count + 1)[:-1]
        smoothed = restart * scores + (1 - restart) * sums / (1 + degree)
    return smoothed
