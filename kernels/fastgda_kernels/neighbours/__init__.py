"""Unweighted neighbour lists and sums over them, at 4 bytes an entry on a CPU."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastgda_kernels.backends import backend_for, select
from fastgda_kernels.edges import index_type
from fastgda_kernels.spmm import aggregate_lists


class Lists(NamedTuple):
    """Row i's neighbours are others[pointer[i] : pointer[i + 1]], in rising order."""

    pointer: Tensor
    others: Tensor

    @classmethod
    def of(cls, first: Tensor, second: Tensor, rows: int, columns: int) -> "Lists":
        """Each edge in both directions, less loops and repeats. Ends are in [0, columns), and only
        those below `rows` get a list."""
        if len(first) and not all(0 <= end.min() <= end.max() < columns for end in (first, second)):
            raise ValueError(f"an index is out of range: all must lie in [0, {columns})")
        index = index_type(columns)
        if backend_for(first) == "cpu":
            return cls(*select(__name__, first).lists(first, second, rows, index))
        row, column = torch.cat([first, second]).long(), torch.cat([second, first])
        keys = (row * columns + column)[(row != column) & (row < rows)].unique()
        starts = torch.arange(rows + 1, device=keys.device) * columns
        return cls(torch.searchsorted(keys, starts), (keys % columns).to(index))

    def sum(
        self, x: Tensor, loop: float, out: Tensor, scale: Tensor | None, base: Tensor | None
    ) -> Tensor:
        """out[i] = base[i] + scale[i] · (loop · x[i] + Σ x[j] over i's neighbours), without a
        gradient. `out` may be `base`, but not `x`."""
        if backend_for(x) == "cpu" and x.dtype == torch.float32:
            select(__name__, x).sums(*self, x.contiguous(), loop, scale, base, out)
            return out
        sums = aggregate_lists(*self, x).add_(x[: len(out)], alpha=loop)
        sums = sums if scale is None else sums.mul_(scale[:, None])
        return out.copy_(sums) if base is None else torch.add(base, sums, out=out)
