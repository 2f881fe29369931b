"""Messages that are made on each edge and used at once, so that none is stored.

    m[e] = leaky_relu(sources[column[e]] + targets[row[e]] + features[e] @ matrix, slope)

GINE sums them, GATv2 scores them, and with a slope of 1 they are a transformer's keys and values.
Both uses are derivatives of Σ_e Σ_h weights[e, h] · probes[row[e], h] · m[e, h], so one pass over
the edges serves both, and their gradients.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastgda_kernels.backends import select
from fastgda_kernels.messages.walk import Walk, Wanted
from fastgda_kernels.spmm import Pattern

MOST_FEATURES = 32


class Messages(NamedTuple):
    """Differentiable in all but `features`. A matrix of nodes may be one row, which all share."""

    pattern: Pattern
    sources: Tensor  # (columns, width)
    targets: Tensor | None = None  # (rows, width)
    features: Tensor | None = None  # (E, F), with F ≤ MOST_FEATURES
    matrix: Tensor | None = None  # (F, width)
    slope: float = 1.0

    def summed(self, weights: Tensor) -> Tensor:
        """(rows, width): Σ weights[e, h] · m[e, h], for H equal slices of the columns."""
        return self._apply(weights, None, weights.shape[1])

    def scored(self, probes: Tensor, heads: int) -> Tensor:
        """(E, heads): probes[row[e], h] · m[e, h]."""
        return self._apply(None, probes, heads)

    def _apply(self, weights: Tensor | None, probes: Tensor | None, heads: int) -> Tensor:
        pattern, sources, targets, features, matrix, slope = self
        edges, width = len(pattern.rows.owner), sources.shape[1]
        if features is None or matrix is None:
            features, matrix = sources.new_empty(edges, 0), sources.new_empty(0, width)
        targets = sources.new_zeros(1, width) if targets is None else targets
        rows, columns = (len(each.pointer) - 1 for each in pattern[:2])
        shapes = [
            (sources, {(columns, width)}),
            (targets, {(rows, width), (1, width)}),
            (probes, {(rows, width), (1, width)}),
            (features, {(edges, min(len(matrix), MOST_FEATURES))}),
            (matrix, {(len(matrix), width)}),
            (weights, {(edges, heads)}),
        ]
        if width % heads or any(x is not None and x.shape not in fits for x, fits in shapes):
            raise ValueError(
                f"the tensors do not fit a pattern of {edges} entries and {heads} heads"
            )
        wide = torch.promote_types(sources.dtype, torch.float32)
        tensors = [x if x is None else x.to(wide).contiguous() for x, _ in shapes]
        return _Messages.apply(pattern, slope, heads, *tensors).to(sources.dtype)


class _Messages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: Pattern, slope: float, heads: int, *tensors: Any) -> Tensor:
        ctx.given = pattern, slope, heads
        ctx.save_for_backward(*tensors)
        is_sum = tensors[2] is None
        found = _by_rows(pattern, slope, heads, tensors, Wanted(sums=is_sum, dots=not is_sum))
        return found[0] if is_sum else found[1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (pattern, slope, heads), needs = ctx.given, ctx.needs_input_grad[3:]
        sources, targets, probes, features, matrix, weights = ctx.saved_tensors
        grad = grad.contiguous()
        probes, weights = (grad, weights) if probes is None else (probes, grad)
        tensors = sources, targets, probes, features, matrix, weights
        wanted = Wanted(sums=needs[2], dots=needs[5], slopes=needs[1], matrix=needs[4])
        sums = dots = slopes = to_matrix = to_sources = None
        if any(wanted):
            sums, dots, slopes, to_matrix = _by_rows(pattern, slope, heads, tensors, wanted)
        if needs[0]:
            index = pattern.columns.pointer, pattern.columns.members, pattern.rows_by_column
            walk = Walk(*index, *tensors, slope=slope, heads=heads, probes_are_own=False)
            to_sources = select(__name__, sources).run(walk, Wanted(slopes=True))[2]
        to_targets = slopes.sum_to_size(targets.shape) if slopes is not None else None
        to_probes = sums.sum_to_size(probes.shape) if sums is not None else None
        return None, None, None, to_sources, to_targets, to_probes, None, to_matrix, dots


def _by_rows(pattern: Pattern, slope: float, heads: int, tensors: Any, wanted: Wanted) -> list[Any]:
    sources, targets, probes, features, matrix, weights = tensors
    probes = sources[:1] if probes is None else probes  # stand-ins that are not read
    weights = sources.new_empty(0, heads) if weights is None else weights
    index = pattern.rows.pointer, pattern.rows.members, pattern.columns_by_row
    walk = Walk(*index, targets, sources, probes, features, matrix, weights, slope, heads, True)
    found = select(__name__, sources).run(walk, wanted)
    return [each if want else None for each, want in zip(found, wanted, strict=True)]
