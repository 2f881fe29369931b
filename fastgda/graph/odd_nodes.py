"""Nodes that must not steer a fit: dormant ones, and those with outlying features."""

import torch
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.scale import nodes, ranks

_SAMPLED_ROWS = 256  # from which each column's centre and scale are taken
_BULK, _OUTLYING = 0.9, 10  # an outlier is ten times as far out as nine in ten nodes


def usual_nodes(whole: Graph, shard: Graph, labels: Tensor | None = None) -> Tensor | None:
    """An (n,) mask of the nodes of `whole` that are neither, or None if that is all or too few.

    `shard` is this rank's part of it, ready to be worked on. With `labels`, outliers stay if they
    are common in their class, as huge amounts may be in fraud.
    """
    lengths = _lengths(shard)
    if ranks.all_true(not lengths.any()):
        return None
    is_outlying = _outlying(shard, lengths).to(whole.device)
    if labels is not None:
        classes = labels.to(whole.device).clamp(min=-1) + 1
        sizes = classes.bincount()
        outliers = classes[is_outlying].bincount(minlength=len(sizes))
        is_outlying &= (classes == 0) | (outliers <= 1 + (1 - _BULK) * sizes)[classes]
    kept = ~(is_outlying | dormant_nodes(whole, shard, lengths))
    return kept if ranks.world_size() <= kept.sum() < len(kept) else None


def dormant_nodes(whole: Graph, shard: Graph, lengths: Tensor | None = None) -> Tensor:
    """An (n,) mask of those that have only zeros, and no edge to another node."""
    lengths = _lengths(shard) if lengths is None else lengths
    if (is_dormant := ranks.all_gather(lengths == 0).to(whole.device)).any():
        source, target = whole.edge_index
        is_link = source != target
        is_dormant[source[is_link]] = is_dormant[target[is_link]] = False
    return is_dormant


def _outlying(shard: Graph, lengths: Tensor) -> Tensor:
    if shard.matrix.pattern is None:
        lengths = _standardised_lengths(shard.x, lengths > 0) * (lengths > 0)
    lengths = ranks.all_gather(lengths)
    counted = lengths[lengths > 0]
    return lengths > (_OUTLYING * _quantile(counted, _BULK) if len(counted) else 0)


def _lengths(graph: Graph) -> Tensor:
    matrix = graph.matrix
    if matrix.pattern is None:
        return nodes.mapped(lambda rows: rows.norm(dim=1), graph.x)
    return matrix.pattern.rows.sum(matrix.values[:, None].square())[:, 0].sqrt()


def _standardised_lengths(x: Tensor, among: Tensor) -> Tensor:
    """Each column has its median as the centre, and its bulk's distance from that as the unit."""
    sample = nodes.sample(x, _SAMPLED_ROWS, among)
    centre = _quantile(sample, 0.5)
    unit = _quantile((sample - centre).abs(), _BULK)
    unit = unit.where(unit > 0, unit[unit > 0].median().nan_to_num(1))
    return nodes.mapped(lambda rows: (rows - centre).div_(unit).norm(dim=1), x)


def _quantile(x: Tensor, level: float) -> Tensor:
    """Along the first axis. `torch.quantile` refuses large inputs."""
    return torch.kthvalue(x, max(1, int(level * len(x))), 0).values
