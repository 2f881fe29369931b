"""Per-edge values: sums over groups of edges, XOR perturbation, and the budget projection."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastgda_kernels.backends import backend_for, select
from fastgda_kernels.checks import is_readable
from fastgda_kernels.edges import plain

_MANY = 1 << 12  # edges, from which counting repays compiling its kernel


def index_type(*sizes: int) -> torch.dtype:
    """The narrowest type that can count up to each size."""
    return torch.int32 if max(sizes) < 2**31 else torch.int64


class Groups(NamedTuple):
    """A fixed partition of E edges, such as by target node. Sums over it have a fixed order.

    Examples:
        >>> fastgda.ops.Groups.of(torch.tensor([1, 0, 1]), 2).sum(torch.ones(3, 1)).tolist()
        [[1.0], [2.0]]
    """

    owner: Tensor  # (E,) the group of each edge
    pointer: Tensor  # (G + 1,) group g is members[pointer[g] : pointer[g + 1]]
    members: Tensor  # (E,)

    @classmethod
    def of(cls, owner: Tensor, size: int) -> "Groups":
        index = (owner := cls.unsorted(owner, size).owner).dtype
        if len(owner) >= _MANY and is_readable(owner) and backend_for(owner) == "cpu":
            return cls(owner, *select(__name__, owner).group(owner, size))
        ordered, members = owner.sort(stable=True)
        groups = torch.arange(size + 1, dtype=index, device=owner.device)
        # Counting with bincount would make the host wait for a GPU.
        return cls(owner, torch.searchsorted(ordered, groups), members.to(index))

    @classmethod
    def unsorted(cls, owner: Tensor, size: int) -> "Groups":
        """Without members, which is enough for `broadcast` without a gradient."""
        if is_readable(owner) and len(owner) and not 0 <= owner.min() <= owner.max() < size:
            raise ValueError(f"an index is out of range: all must lie in [0, {size})")
        owner = owner.to(index_type(len(owner), size)).contiguous()
        return cls(owner, owner.new_zeros((), dtype=torch.int64).expand(size + 1), owner[:0])

    @property
    def is_sorted(self) -> bool:
        """An `unsorted` one's pointer takes no memory."""
        return self.pointer.stride(0) != 0

    def sum(self, values: Tensor) -> Tensor:
        """(E, H) → (G, H)."""
        _check("values", values, len(self.owner), 2)
        return _reduce(_widen(values), *self, False).to(values.dtype)

    def broadcast(self, values: Tensor) -> Tensor:
        """(G, H) → (E, H): each edge takes its group's row."""
        _check("values", values, len(self.pointer) - 1, 2)
        return _broadcast(_widen(values), *self).to(values.dtype)

    def softmax(self, scores: Tensor, weights: Tensor) -> Tensor:
        """w·exp(s) / Σ w·exp(s) within each group, so a weight of 0 is the same as no edge."""
        _check("scores", scores, len(self.owner), 2)
        scores = _widen(scores)
        with torch.no_grad():
            top = self.broadcast(_reduce(scores.masked_fill(weights == 0, -1e30), *self, True))
        # Only an absent edge can exceed the top; the cap keeps its weight's gradient finite.
        terms = weights * (scores - top).clamp(max=10).exp()
        sums = self.sum(terms)
        return terms / self.broadcast(sums + (sums == 0))


def perturb(flips: Tensor, pairs: Groups, existing: int) -> Tensor:
    """A ⊕ ΔA, relaxed: the (E,) probability that each edge is there. Differentiable in `flips`.

    `pairs` groups the edges that flip as one, and `flips` has a probability for each group. The
    first `existing` groups are in the graph, and the rest are candidates.

    Examples:
        >>> pairs = fastgda.ops.Groups.of(torch.tensor([0, 0, 1]), 2)
        >>> fastgda.ops.perturb(torch.tensor([0.25, 0.5]), pairs, existing=1)
        tensor([0.7500, 0.7500, 0.5000])
    """
    _check("flips", flips, len(pairs.pointer) - 1, 1)
    return _perturb(_widen(flips), *pairs, existing).to(flips.dtype)


def project_budget(x: Tensor, budget: float) -> Tensor:
    """The nearest point to `x` with entries in [0, 1] that sum to at most `budget` (Eq. 17).

    It is clamp(x − γ, 0, 1) for the least γ ≥ 0 that meets the budget. It has the shape and type
    of `x`, and no gradient.

    Examples:
        >>> fastgda.ops.project_budget(torch.tensor([1.0, 0.5]), 1)
        tensor([0.7500, 0.2500])
    """
    if not x.is_floating_point():
        raise ValueError(f"x must be floating-point, not {x.dtype}")
    if not budget >= 0:
        raise ValueError(f"budget must be at least 0, not {budget}")
    return _project(_widen(x.detach().reshape(-1)), float(budget)).view(x.shape).to(x.dtype)


def project_part(x: Tensor, budget: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    """This part of `project_budget` of a vector that several processes hold between them.

    `total` sums a small tensor over the processes, which all make this call together.
    """
    kernels = select(__name__, x) if backend_for(x) == "cpu" else plain
    return kernels.project_budget(x.contiguous(), budget, total) if budget else torch.zeros_like(x)


def _check(name: str, x: Tensor, rows: int, axes: int) -> None:
    if x.dim() != axes or len(x) != rows:
        raise ValueError(f"{name} must be {axes}-D with {rows} rows, not {tuple(x.shape)}")


def _widen(x: Tensor) -> Tensor:
    """The kernels have no 16-bit form."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


@torch.library.custom_op("fastgda::project_budget", mutates_args=())
def _project(x: Tensor, budget: float) -> Tensor:
    if len(x) == 0 or budget == 0:
        return torch.zeros_like(x)
    return select(__name__, x).project_budget(x.contiguous(), budget)


@torch.library.custom_op("fastgda::group_reduce", mutates_args=())
def _reduce(
    values: Tensor, owner: Tensor, pointer: Tensor, members: Tensor, largest: bool
) -> Tensor:
    """Each group's sum, or its largest value (−inf if it is empty)."""
    return select(__name__, values).reduce(values.contiguous(), pointer, members, largest)


@torch.library.custom_op("fastgda::group_broadcast", mutates_args=())
def _broadcast(values: Tensor, owner: Tensor, pointer: Tensor, members: Tensor) -> Tensor:
    return select(__name__, values).broadcast(values.contiguous(), owner)


@torch.library.custom_op("fastgda::perturb", mutates_args=())
def _perturb(
    flips: Tensor, owner: Tensor, pointer: Tensor, members: Tensor, existing: int
) -> Tensor:
    return select(__name__, flips).perturb(flips.contiguous(), owner, existing)


_project.register_fake(lambda x, budget: x.new_empty(x.shape))
_reduce.register_fake(lambda x, _, pointer, *__: x.new_empty(pointer.shape[0] - 1, x.shape[1]))
_broadcast.register_fake(lambda x, owner, *_: x.new_empty(owner.shape[0], x.shape[1]))
_perturb.register_fake(lambda flips, owner, *_: flips.new_empty(owner.shape))


def _save(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:4])
    ctx.settings = inputs[4:]


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _broadcast(grad, *ctx.saved_tensors), None, None, None, None


def _broadcast_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _reduce(grad, *ctx.saved_tensors, False), None, None, None


def _perturb_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (existing,) = ctx.settings
    sums = _reduce(grad[:, None], *ctx.saved_tensors, False)[:, 0]
    return torch.cat([-sums[:existing], sums[existing:]]), None, None, None, None


_reduce.register_autograd(_sum_backward, setup_context=_save)
_broadcast.register_autograd(_broadcast_backward, setup_context=_save)
_perturb.register_autograd(_perturb_backward, setup_context=_save)
