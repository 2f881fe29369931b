"""Edges from one set of nodes to another, with the weightings of `Adjacency` that suit them."""

from functools import cached_property

import torch
from torch import Tensor

from fastgda_kernels.spmm import Pattern, aggregate


class Bipartite:
    def __init__(self, edge_index: Tensor, sources: int, targets: int, dtype: torch.dtype) -> None:
        self._pattern = Pattern.forward_only(edge_index[1], edge_index[0], (targets, sources))
        self._ones = edge_index.new_ones(edge_index.shape[1], dtype=dtype)

    def aggregate(self, entries: Tensor, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if torch.is_grad_enabled():
            self._pattern = self._pattern.both_ways()
        return aggregate(self._pattern, entries, x, bias)

    def summing(self, weight: Tensor | None = None) -> Tensor:
        return self._ones if weight is None else weight

    def averaging(self, weight: Tensor | None = None) -> Tensor:
        return self._shares if weight is None else self._shares * weight

    @cached_property
    def _shares(self) -> Tensor:
        rows = self._pattern.rows
        return rows.broadcast(1 / rows.pointer.diff().to(self._ones)[:, None])[:, 0]
