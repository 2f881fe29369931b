"""The feature matrix X as it is stored: sparse if it is mostly zeros, however it came."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastgda.scale import batches, nodes, ranks
from fastgda_kernels.dense import linear, nonzeros
from fastgda_kernels.spmm import Pattern, aggregate

_SPARSE_DENSITY = 0.08  # below this share of non-zeros, the sparse product is the faster


class Moments(NamedTuple):
    """Of each column."""

    mean: Tensor
    variance: Tensor
    used: Tensor  # how many rows are not 0

    def scale(self, rows: int) -> Tensor:
        """Inverse document frequency for a column of words, and 1 / deviation for a dense one."""
        mean, variance, used = self
        scale = (1 + rows / used).log() * (used / rows / variance).sqrt()
        return torch.where(variance > 1e-12 * mean.square(), scale, 0)


def is_mostly_zeros(x: Tensor) -> bool:
    if x.is_sparse:
        return True
    sample = x[:: max(1, len(x) // 256)]
    return bool(sample.count_nonzero() <= _SPARSE_DENSITY * sample.numel())


class FeatureMatrix:
    """Sums over its rows span all ranks."""

    def __init__(self, x: Tensor, is_thin: bool | None = None) -> None:
        self.x = x
        self._batches: dict[tuple[int, int], FeatureMatrix] = {}
        self._pattern: Pattern | None = None
        if is_mostly_zeros(x) if is_thin is None else is_thin:
            row, column, self.values = (*x.indices(), x.values()) if x.is_sparse else nonzeros(x)
            self._pattern = Pattern.forward_only(row, column, (x.shape[0], x.shape[1]))

    @property
    def is_thin(self) -> bool:
        return self._pattern is not None

    @property
    def pattern(self) -> Pattern | None:
        """Of the non-zeros, if X is thin. It is indexed by columns on first use."""
        self._pattern = self._pattern and self._pattern.both_ways()
        return self._pattern

    @property
    def dense_part(self) -> Tensor:
        """The node matrix to load for a batch: X, or no columns if X is sparse."""
        return self.x if not self.is_thin else self.values.new_empty(len(self.x), 0)

    def batch(self, rows: slice, dense_part: Tensor) -> "FeatureMatrix":
        if self.is_thin and rows == slice(0, len(self.x)):
            return self
        if self.pattern is None:
            return FeatureMatrix(dense_part, False)
        if (key := (rows.start, rows.stop)) not in self._batches:
            own = slice(*self.pattern.rows.pointer[list(key)].tolist())  # entries are in row order
            indices = [self.pattern.rows.owner[own] - rows.start, self.pattern.columns.owner[own]]
            x = torch.sparse_coo_tensor(
                torch.stack(indices),
                self.values[own],
                (len(dense_part), self.x.shape[1]),
                check_invariants=False,
                is_coalesced=True,
            )
            self._batches[key] = FeatureMatrix(x)
        return self._batches[key]

    def project(self, weight: Tensor, bias: Tensor | None = None, narrow: bool = True) -> Tensor:
        """X weightᵀ + bias."""

        def product(rows: slice, dense_part: Tensor) -> Tensor:
            part = self.batch(rows, dense_part)
            if (pattern := part.pattern if torch.is_grad_enabled() else part._pattern) is None:
                return linear(part.x, weight, bias)
            return aggregate(pattern, part.values, weight.T, bias)

        shared = weight, bias
        return batches.by_rows(
            product, self.dense_part, shared=shared, narrow=narrow, numbered=True
        )

    def project_back(self, rows: Tensor) -> Tensor:
        """Xᵀ rows."""
        if self.pattern is not None:
            return ranks.all_sum(aggregate(self.pattern.transposed(), self.values, rows))
        return nodes.summed(lambda x, part: linear(part.T, x.T).T, self.x, rows, cached=False)

    def scatter(self, mean: Tensor, scale: Tensor) -> Tensor:
        """ZᵀZ, where Z = (X − mean) · scale and X is dense."""
        return nodes.summed(lambda x: linear((z := (x - mean).mul_(scale)).T, z.T), self.x)

    def overwritten(self, columns: Tensor, values: Tensor) -> Tensor:
        """A copy of X in which the `columns`, a (d,) mask, hold the (d,) `values` in every row."""
        if self.pattern is None:
            return batches.by_rows(lambda part: values.where(columns, part), self.x)
        entries = torch.stack([self.pattern.rows.owner, self.pattern.columns.owner]).long()
        kept, filled = ~columns[entries[1]], (columns & (values != 0)).nonzero()[:, 0]
        new = torch.cartesian_prod(torch.arange(len(self.x), device=filled.device), filled).T
        return torch.sparse_coo_tensor(
            torch.cat([entries[:, kept], new], 1),
            torch.cat([self.values[kept], values[new[1]]]),
            self.x.shape,
            check_invariants=False,
            is_coalesced=not len(filled),
        ).coalesce()

    def moments(self) -> Moments:
        n = ranks.all_count(self.x)
        if self.pattern is None:
            mean = nodes.mean(self.x)
            squares = nodes.summed(lambda x: (x - mean).square_().sum(0), self.x)
            used = nodes.summed(lambda x: x.sign().abs_().sum(0), self.x)
            return Moments(mean, squares / n, used)
        columns, values = self.pattern.columns, self.values[:, None]
        mean, used = ranks.all_sum(columns.sum(values)) / n, columns.sum((values != 0).to(values))
        zeros = len(self.x) - columns.pointer.diff()[:, None]
        squares = columns.sum((values - columns.broadcast(mean)).square()) + zeros * mean.square()
        return Moments(mean[:, 0], ranks.all_sum(squares)[:, 0] / n, ranks.all_sum(used)[:, 0])
