"""Messages in chunked torch."""

import torch
from torch import Tensor

from fastgda_kernels.messages.walk import Walk, Wanted

_CHUNK = 1 << 22  # values of messages held at once


def run(walk: Walk, wanted: Wanted) -> tuple[Tensor, ...]:
    rows, count, like = len(walk.pointer) - 1, len(walk.entries), walk.other
    width = like.shape[1]
    sums, slopes = (like.new_zeros(rows * want, width) for want in (wanted.sums, wanted.slopes))
    dots, to_matrix = like.new_empty(count * wanted.dots, walk.heads), torch.zeros_like(walk.matrix)
    owners = torch.repeat_interleave(walk.pointer.diff(), output_size=count)
    pieces = (each.long().split(max(1, _CHUNK // width)) for each in (owners, *walk[1:3]))
    for own, edges, others in zip(*pieces, strict=True):
        features = walk.features[edges]
        z = features @ walk.matrix + _rows(walk.own, own) + _rows(walk.other, others)
        gate = torch.full_like(z, walk.slope).masked_fill_(z > 0, 1)
        probes = _rows(walk.probes, own if walk.probes_are_own else others)
        if wanted.dots:
            dots[edges] = (z * gate * probes).unflatten(1, (walk.heads, -1)).sum(2)
        if wanted.sums or wanted.slopes or wanted.matrix:
            gate.unflatten(1, (walk.heads, -1)).mul_(walk.weights[edges][:, :, None])
        if wanted.sums:
            sums.index_add_(0, own, gate * z)
        if wanted.slopes:
            slopes.index_add_(0, own, gate * probes)
        if wanted.matrix:
            to_matrix.addmm_(features.T, gate * probes)
    return sums, dots, slopes, to_matrix


def _rows(x: Tensor, rows: Tensor) -> Tensor:
    return x if len(x) == 1 else x[rows]
