"""Sparse aggregation over a fixed pattern, with gradients for the features and the weights."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastgda_kernels.backends import select
from fastgda_kernels.checks import is_readable
from fastgda_kernels.dense import empty
from fastgda_kernels.edges import Groups


class Pattern(NamedTuple):
    """Where a sparse matrix has entries, indexed both ways. Entries may repeat.

    Examples:
        >>> pattern = fastgda.ops.Pattern.of(torch.tensor([0]), torch.tensor([1]), shape=(1, 2))
    """

    rows: Groups
    columns: Groups
    columns_by_row: Tensor  # the entries' columns, in the order of rows.members
    rows_by_column: Tensor  # the entries' rows, in the order of columns.members

    @classmethod
    def of(cls, row: Tensor, column: Tensor, shape: tuple[int, int]) -> "Pattern":
        return cls.forward_only(row, column, shape).both_ways()

    @classmethod
    def forward_only(cls, row: Tensor, column: Tensor, shape: tuple[int, int]) -> "Pattern":
        """Not yet indexed by columns, which only gradients and sums over columns need."""
        if row.dim() != 1 or row.shape != column.shape:
            raise ValueError("row and column must be vectors of one length")
        rows, columns = Groups.of(row, shape[0]), Groups.unsorted(column, shape[1])
        return cls(rows, columns, _picked(columns.owner, rows.members), columns.members)

    def both_ways(self) -> "Pattern":
        if self.columns.is_sorted:
            return self
        columns = Groups.of(self.columns.owner, len(self.columns.pointer) - 1)
        return self._replace(
            columns=columns, rows_by_column=_picked(self.rows.owner, columns.members)
        )

    def transposed(self) -> "Pattern":
        return Pattern(self.columns, self.rows, self.rows_by_column, self.columns_by_row)


def aggregate(pattern: Pattern, weights: Tensor, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """out[i] = bias + Σ weights[e] · x[column[e]] over the entries e of row i.

    `weights` is (E,), in the order the entries were given, or (E, H) to weight H equal slices of
    x's columns separately. No (E, width) array is formed in either direction.

    Examples:
        >>> pattern = fastgda.ops.Pattern.of(torch.tensor([0, 0]), torch.tensor([0, 1]), (1, 2))
        >>> fastgda.ops.aggregate(pattern, torch.tensor([2.0, 3.0]), torch.eye(2))
        tensor([[2., 3.]])
    """
    weights = weights[:, None] if weights.dim() == 1 else weights
    entries, columns = len(pattern.rows.owner), len(pattern.columns.pointer) - 1
    if (
        len(weights) != entries
        or x.dim() != 2
        or len(x) != columns
        or x.shape[1] % weights.shape[1]
    ):
        raise ValueError(
            f"a pattern with {entries} entries and {columns} columns cannot take weights of shape "
            f"{tuple(weights.shape)} and x of shape {tuple(x.shape)}"
        )
    if bias is not None and bias.shape != x.shape[1:]:
        raise ValueError(f"bias must have {x.shape[1]} entries, not shape {tuple(bias.shape)}")
    wide = torch.promote_types(x.dtype, torch.float32)
    return _aggregate(
        weights.to(wide),
        x.to(wide),
        None if bias is None else bias.to(wide),
        *(pattern.rows.pointer, pattern.rows.members, pattern.columns_by_row),
        *(pattern.columns.pointer, pattern.columns.members, pattern.rows_by_column),
    ).to(x.dtype)


def aggregate_gradients(
    pattern: Pattern, weights: Tensor, grad: Tensor, x: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `aggregate` for (E, H) `weights` and for `x`, given that of its result."""
    columns = pattern.columns
    return _gradients(weights, grad, x, columns.pointer, columns.members, pattern.rows_by_column)


def aggregate_rows(pattern: Pattern, weights: Tensor, x: Tensor, rows: slice) -> Tensor:
    """Those rows of `aggregate`, for (E, H) `weights`, without a gradient."""
    pointer = pattern.rows.pointer[rows.start : rows.stop + 1]
    own = slice(*pointer[[0, -1]].tolist())
    index = pointer - own.start, pattern.rows.members[own], pattern.columns_by_row[own]
    return select(__name__, x).aggregate(weights.contiguous(), x.contiguous(), None, *index)


def aggregate_lists(pointer: Tensor, others: Tensor, x: Tensor) -> Tensor:
    """out[i] = Σ x[j] over j in others[pointer[i] : pointer[i + 1]], without a gradient."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32)).contiguous()
    one, entries = wide.new_ones(1, 1), torch.zeros_like(others)
    return select(__name__, wide).aggregate(one, wide, None, pointer, entries, others).to(x.dtype)


def _picked(values: Tensor, places: Tensor) -> Tensor:
    if not is_readable(values):
        return values.index_select(0, places)
    return torch.index_select(values, 0, places, out=empty(places.shape, values))


@torch.library.custom_op("fastgda::aggregate", mutates_args=())
def _aggregate(
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None,
    pointer: Tensor,
    entries: Tensor,
    others: Tensor,
    back_pointer: Tensor,
    back_entries: Tensor,
    back_others: Tensor,
) -> Tensor:
    """Row i sums weights[entries[a]] · x[others[a]] for a in pointer[i] : pointer[i + 1]."""
    kernels = select(__name__, x)
    return kernels.aggregate(weights.contiguous(), x.contiguous(), bias, pointer, entries, others)


@torch.library.custom_op("fastgda::aggregate_gradients", mutates_args=())
def _gradients(
    weights: Tensor, grad: Tensor, x: Tensor, pointer: Tensor, entries: Tensor, others: Tensor
) -> tuple[Tensor, Tensor]:
    """Both gradients from one read of `grad`, walking the transposed pattern."""
    dense = weights.contiguous(), grad.contiguous(), x.contiguous()
    return select(__name__, x).gradients(*dense, pointer, entries, others)


_aggregate.register_fake(lambda w, x, b, pointer, *_: x.new_empty(pointer.shape[0] - 1, x.shape[1]))
_gradients.register_fake(lambda w, grad, x, *_: (w.new_empty(w.shape), x.new_empty(x.shape)))


def _save(ctx: Any, inputs: Any, output: Tensor) -> None:
    weights, x = inputs[:2]
    ctx.save_for_backward(weights, x if weights.requires_grad else None, *inputs[3:])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    weights, x, *index = ctx.saved_tensors
    to_weights = to_x = None
    if ctx.needs_input_grad[0]:
        to_weights, to_x = _gradients(weights, grad, x, *index[3:])
    elif ctx.needs_input_grad[1]:
        to_x = _aggregate(weights, grad, None, *index[3:], *index[:3])
    return to_weights, to_x, grad.sum(0) if ctx.needs_input_grad[2] else None, *[None] * 6


_aggregate.register_autograd(_backward, setup_context=_save)
