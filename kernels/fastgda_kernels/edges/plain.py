"""Per-edge kernels in torch."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def reduce(values: Tensor, pointer: Tensor, members: Tensor, largest: bool) -> Tensor:
    """As bags, which need no gathered copy and which Apple's GPUs have. An empty bag gives 0."""
    starts, mode = pointer[:-1].to(members.dtype), "max" if largest else "sum"
    found = F.embedding_bag(members, values, starts, mode=mode)
    return found.masked_fill_((pointer.diff() == 0)[:, None], -torch.inf) if largest else found


def broadcast(values: Tensor, owner: Tensor) -> Tensor:
    return values.index_select(0, owner)


def perturb(flips: Tensor, owner: Tensor, existing: int) -> Tensor:
    return torch.cat([1 - flips[:existing], flips[existing:]]).index_select(0, owner)


def project_budget(
    x: Tensor, budget: float, total: Callable[[Tensor], Tensor] = lambda sums: sums
) -> Tensor:
    """Bisection for a fixed number of steps, so that the host never waits for the device."""
    low, high = x.new_zeros(()), total(F.pad(x, (0, 1)).max())
    high = high * (total(x.clamp(0, 1).sum()) > budget)
    for _ in range(torch.finfo(x.dtype).bits):
        middle = (low + high) / 2
        over = total((x - middle).clamp_(0, 1).sum()) > budget
        low, high = torch.where(over, middle, low), torch.where(over, high, middle)
    return (x - high).clamp_(0, 1)
