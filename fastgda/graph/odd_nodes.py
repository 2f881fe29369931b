"""Nodes that must not steer a fit: dormant ones, and those with outlying features."""

import torch
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.scale import nodes, ranks

_SAMPLED_ROWS = 256  # from which each column's centre and scale are taken
_BULK, _OUTLYING = 0.9, 10  # an outlier is ten times as far out as nine in ten nodes


def usual_nodes(whole: Graph, share: Graph) -> Tensor | None:
    """An (n,) mask of the nodes of `whole` that are neither, or None if that is all or none.

    `share` is this rank's part of it, ready to be worked on. A dormant node has only zeros, and no
    edge to another node.
    """
    lengths = _lengths(share)
    is_active = ranks.gather(lengths > 0).to(whole.device)
    if not is_active.any():
        return None
    if share.matrix.pattern is None:
        lengths = _standardised_lengths(share.x, lengths > 0)
    lengths = ranks.gather(lengths).to(whole.device)
    counted = lengths[is_active & (lengths > 0)]
    if not is_active.all():
        source, target = whole.edge_index
        is_link = source != target
        is_active[source[is_link]] = is_active[target[is_link]] = True
    if len(counted):
        is_active &= lengths <= _OUTLYING * _quantile(counted, _BULK)
    return is_active if ranks.count() <= is_active.sum() < len(is_active) else None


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


def _quantile(x: Tensor, share: float) -> Tensor:
    """Along the first axis. `torch.quantile` refuses large inputs."""
    return torch.kthvalue(x, max(1, int(share * len(x))), 0).values
