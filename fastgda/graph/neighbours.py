"""Who is joined to whom, without direction, weights, loops or repeats."""

from typing import Any

import torch
from torch import Tensor

from fastgda.scale import ranks
from fastgda.scale.halo import Halo
from fastgda.scale.routing import routed
from fastgda_kernels.dense import empty
from fastgda_kernels.neighbours import Lists

STEPS = 10


class Neighbours:
    def __init__(self, edge_index: Tensor, edge_weight: Tensor | None, like: Tensor) -> None:
        """`like` has a row per node, and the type to compute in."""
        ends = edge_index if edge_weight is None else edge_index[:, edge_weight != 0]
        self._halo, ends = Halo.around(_with_outgoing(ends, len(like)), len(like))
        self._columns = len(like) + (self._halo.size if self._halo else 0)
        self._lists = Lists.of(ends[0], ends[1], len(like), self._columns)
        self._room = like.new_empty(0)
        self.degree = self._lists.pointer.diff().to(like)

    def sum(self, values: Tensor) -> Tensor:
        """Over each node's neighbours, without a gradient."""
        extended = self._halo.extend(values) if self._halo else values
        return self._lists.sum(extended.detach(), 0.0, empty(values.shape, values), None, None)

    def smooth(self, scores: Tensor, restart: float) -> Tensor:
        """Personalised PageRank, with the mean over a node and its neighbours as the step.

        Its rows sum to 1, so it commutes with any affine map of the scores.
        """
        if restart == 1:
            return scores
        wide = scores.to(torch.promote_types(scores.dtype, torch.float32))
        return _Smooth.apply(wide, self, restart).to(scores.dtype)

    def _walk(self, scores: Tensor, restart: float) -> Tensor:
        n, halo = len(scores), self._halo
        step_weight = (1 - restart) / (1 + self.degree.to(scores))
        result = empty(scores.shape, scores)
        size, outbox = self._columns * scores.shape[1], halo.outbox(scores) if halo else None
        if len(self._room) < 2 * size:  # kept between calls, as fresh memory is slow to write
            self._room = empty((2 * size,), scores)
        now, then = self._room[: 2 * size].view(2, self._columns, -1)
        now[:n], home = scores, torch.mul(scores, restart, out=result)
        for step in range(1, STEPS + 1):
            out = result if step == STEPS else then[:n]
            self._lists.sum(halo.fill(now, outbox) if halo else now, 1.0, out, step_weight, home)
            now, then = then, now
        return result


class _Smooth(torch.autograd.Function):
    """With D = 1 + degree, the smoothing S has a symmetric D·S, so Sᵀ = D·S·D⁻¹."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, neighbours: Neighbours, restart: float) -> Tensor:
        ctx.neighbours, ctx.restart = neighbours, restart
        return neighbours._walk(scores, restart)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        size = 1 + ctx.neighbours.degree[:, None].to(grad)
        return size * ctx.neighbours.smooth(grad / size, ctx.restart), None, None


def _with_outgoing(edge_index: Tensor, rows: int) -> Tensor:
    """A shard's edges, and those that other ranks hold because they lead out of it."""
    if ranks.world_size() == 1:
        return edge_index
    total, count = ranks.all_starts(rows)[-1], edge_index.shape[1]
    (outgoing,) = routed(total, edge_index[0], edge_index, keep_own=False)
    return torch.cat([edge_index, outgoing], 1, out=empty((2, count + outgoing.shape[1]), outgoing))
