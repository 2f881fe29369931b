"""The structure analyser: scores whose distances say which samples are alike, in either domain.

It is one linear layer, fitted in closed form to keep the variance within the domains.
"""

from functools import partial

import torch
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.graph.matrix import FeatureMatrix
from fastgda.methods.gmmda.samples import sample_of
from fastgda.scale import batches, nodes, ranks

_POWER_STEPS = 5


def structure_scores(graphs: list[Graph], width: int) -> list[Tensor]:
    """(n, ≤ width) for each graph: its leading principal components, after scaling."""
    is_thin = all(graph.matrix.pattern is not None for graph in graphs)
    are_counts = not any(map(_has_negatives, graphs))
    samples = [sample_of(graph.x) for graph in graphs]
    with batches.undivided():
        analyser = _Analyser(samples, is_thin, are_counts, width)

    def scores(graph: Graph, rows: slice, dense_part: Tensor) -> Tensor:
        return analyser(graph.matrix.batch(rows, dense_part).x)

    return [batches.by_rows(partial(scores, g), g.matrix.dense_part, numbered=True) for g in graphs]


def standardised(*parts: Tensor) -> list[Tensor]:
    """Rows of about unit length: exactly in many dimensions, and on average in few."""
    count, width = sum(map(ranks.all_count, parts)), parts[0].shape[1]
    floor = _floor(torch.stack([nodes.squares(z) for z in parts]).sum() / count, width)

    def scaled(rows: Tensor) -> Tensor:
        return rows * _row_scales(rows.square().sum(1, True), floor)

    squares = [nodes.summed(lambda rows: scaled(rows).square_().sum(), z) for z in parts]
    size = (torch.stack(squares).sum() / count).sqrt().clamp(min=1e-20)
    return [batches.by_rows(lambda rows: scaled(rows).div_(size), z) for z in parts]


class _Analyser:
    def __init__(self, samples: list[Tensor], is_thin: bool, are_counts: bool, width: int) -> None:
        self.is_thin, self.are_counts = is_thin, are_counts
        x = torch.cat([self._prepared(sample) for sample in samples])
        matrix = FeatureMatrix(x := x.coalesce() if is_thin else x)
        mean, variance, used = matrix.moments()
        varies = variance > (1e-6 * mean).square()  # by more than rounding
        # Inverse deviations for dense columns, which turn into inverse frequencies for rare ones.
        rarity = len(x) / used.clamp(min=1)
        variance = variance * rarity
        variance += variance.median()  # so that a nearly constant column stays small
        self.columns = torch.where(varies, rarity.log1p() * variance.rsqrt(), 0)
        lengths = self._lengths(x)
        self.floor, self.basis = _floor(lengths.mean(), x.shape[1] / 2), None
        if x.shape[1] <= width:
            return
        rows, sizes = _row_scales(lengths, self.floor), [len(sample) for sample in samples]
        basis = torch.randn(min(width, len(x)), x.shape[1]).to(mean)
        for _ in range(_POWER_STEPS):
            scores = (matrix.project(basis * self.columns) * rows).split(sizes)
            centred = torch.cat([part - part.mean(0) for part in scores])
            stretched = matrix.project_back(centred * rows) * self.columns[:, None]
            basis = torch.linalg.qr(stretched).Q.T.contiguous()
        self.basis = basis * self.columns

    def __call__(self, x: Tensor) -> Tensor:
        rows = _row_scales(self._lengths(x := self._prepared(x)), self.floor)
        if self.basis is None:
            return (x.to_dense() * self.columns).mul_(rows)
        return FeatureMatrix(x).project(self.basis).mul_(rows)

    def _prepared(self, x: Tensor) -> Tensor:
        x = x.to_sparse_coo().coalesce() if self.is_thin else x.to_dense()
        return x.sqrt() if self.are_counts else x  # counts and histograms: the Hellinger distance

    def _lengths(self, x: Tensor) -> Tensor:
        return FeatureMatrix(x.square()).project(self.columns.square()[None])


def _has_negatives(graph: Graph) -> bool:
    values = graph.x if graph.matrix.pattern is None else graph.matrix.values
    return bool(nodes.summed(lambda part: (part < 0).any().long(), values))


def _floor(mean_square: Tensor, width: float) -> Tensor:
    # In many dimensions a row's length is mostly noise, and in few it is information.
    return mean_square * (16 / width) ** 2


def _row_scales(squared_lengths: Tensor, floor: Tensor) -> Tensor:
    return (squared_lengths + floor).clamp(min=1e-30).rsqrt()
