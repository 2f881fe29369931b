"""The rows of other ranks that a rank reads, such as those of its nodes' neighbours."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fastgda.scale import ranks
from fastgda_kernels.dense import empty
from fastgda_kernels.edges import index_type

_NEARLY_ALL = 0.9  # of another rank's rows, from which sending all is quicker than picking them
_PIECE = 1 << 20


class Halo:
    """An extended matrix has this rank's `rows` rows, and then the `size` rows of the halo."""

    def __init__(
        self, rows: int, wanted: Tensor, bounds: Sequence[int], locate: Callable[[Tensor], Tensor]
    ) -> None:
        """Rank r has the sorted keys `wanted` from bounds[r] on, and `locate` gives their rows."""
        self.rows, self.size, self._group = rows, len(wanted), ranks.group()
        self.device = wanted.device
        self._received = torch.searchsorted(wanted, wanted.new_tensor(bounds)).diff().tolist()
        self._sent = ranks.all_to_all_counts(self._received)
        self._asked = locate(ranks.all_to_all(wanted, self._received, self._sent))
        # The most that any rank's matrix grows by, so that all cut it into the same panels.
        self.growth = max(ranks.all_gather_objects(1 + self.size / max(rows, 1)))
        self._sends_all = torch.equal(self._asked, torch.arange(rows).to(self._asked))

    @classmethod
    def around(cls, nodes: Tensor, rows: int) -> tuple["Halo | None", Tensor]:
        """The halo that `nodes` need beside a shard of `rows` nodes, and their extended rows."""
        if ranks.world_size() == 1:
            return None, nodes
        bounds = ranks.all_starts(rows)
        first, index = bounds[ranks.rank()], index_type(bounds[-1] + rows)
        needed = nodes.new_zeros(bounds[-1], dtype=torch.bool)
        for part in nodes.flatten().split(_PIECE):
            needed.index_fill_(0, part.long(), True)
        for shard in needed.tensor_split(bounds[1:-1]):
            shard |= shard.count_nonzero() > _NEARLY_ALL * len(shard)
        needed[first : first + rows] = False
        places = needed.cumsum(0, dtype=index).add_(rows - 1)
        places[first : first + rows] = torch.arange(rows, device=nodes.device)
        halo = cls(rows, needed.nonzero()[:, 0].to(index), bounds, lambda asked: asked - first)
        found = torch.index_select(places, 0, nodes.flatten(), out=empty((nodes.numel(),), places))
        return halo, found.view(nodes.shape)

    def extend(self, x: Tensor) -> Tensor:
        """Differentiable: a halo row's gradient goes home to its rank."""
        return _Extend.apply(x, self)

    def fill(self, extended: Tensor, room: Tensor | None = None) -> Tensor:
        """Fetch the halo into a matrix that has this rank's rows. `room` is from `outbox`."""
        sent = extended[: self.rows]
        if not self._sends_all:
            room = self.outbox(extended) if room is None else room
            sent = torch.index_select(sent, 0, self._asked, out=room)
        with ranks.joined(self._group):
            ranks.all_to_all(sent, self._sent, self._received, extended[self.rows :])
        return extended

    def outbox(self, like: Tensor) -> Tensor:
        return empty((len(self._asked), *like.shape[1:]), like)

    def fold(self, extended: Tensor) -> Tensor:
        """The transpose of `extend`: each of this rank's rows plus its copies in others' halos."""
        with ranks.joined(self._group):
            room = self.outbox(extended)
            returned = ranks.all_to_all(extended[self.rows :], self._received, self._sent, room)
        own = empty((self.rows, *extended.shape[1:]), extended).copy_(extended[: self.rows])
        # A rank asks for a row once, so adding rank by rank keeps the order fixed on a GPU.
        by_rank = self._asked.split(self._sent), returned.split(self._sent)
        for rows, part in zip(*by_rank, strict=True):
            own.index_add_(0, rows.long(), part)
        return own


class _Extend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, halo: Halo) -> Tensor:
        ctx.halo, extended = halo, empty((halo.rows + halo.size, *x.shape[1:]), x)
        extended[: halo.rows] = x
        return halo.fill(extended)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.halo.fold(grad), None
