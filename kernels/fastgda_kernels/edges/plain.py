"""Per-edge kernels in torch."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def reduce(values: Tensor, pointer: Tensor, members: Tensor, largest: bool) -> Tensor:
    grouped = values.index_select(0, members)
    return torch.segment_reduce(grouped, "max" if largest else "sum", offsets=pointer, unsafe=True)


def spread(values: Tensor, owner: Tensor) -> Tensor:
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
