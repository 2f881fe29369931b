"""Node features that are multiplied by a weight without being built.

A model's first act on X is nearly always a linear map. A `LazyMatrix` passes for a tensor until
then, so sparse features stay sparse, ΔX stays in two thin factors, and an aggregation can run
after the map that narrows it. Any other use builds the dense matrix and carries on.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.graph.hops import Hop, Weighting
from fastgda.graph.matrix import FeatureMatrix
from fastgda.graph.relations import is_recording
from fastgda.torch_internals import hollow, plain_tensors, tree_map_only, writes_to
from fastgda_kernels import dense

Project = Callable[[Tensor, Tensor | None], Tensor]

_METADATA = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim", "layout")),
    *(getattr(Tensor, name).__get__ for name in ("is_cuda", "is_sparse")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point),
}


class LazyMatrix(Tensor):
    """`project(weight, bias)` is `F.linear` of it, and `dense()` is the matrix itself."""

    project: Project
    is_thin: bool  # sparse or in factors, so never worth building
    kept: dict[Any, Any] | None = None  # if its values never change: what was derived from them
    _build: Callable[[], Tensor]
    _built: Tensor | None

    @staticmethod
    def __new__(
        cls: Any, like: Tensor, project: Project, build: Callable[[], Tensor], is_thin: bool
    ) -> "LazyMatrix":
        self = hollow(cls, like)
        self.project, self.is_thin, self._build, self._built = project, is_thin, build, None
        return self

    @property
    def was_built(self) -> bool:
        return self._built is not None

    def dense(self) -> Tensor:
        if self._built is None:
            self._built = self._build()
        return self._built

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _METADATA:
            with plain_tensors():
                return func(*args, **kwargs)
        if func is F.linear and not kwargs and not any(isinstance(a, cls) for a in args[1:]):
            return linear(*args)
        if func is F.dropout and not (kwargs["training"] and kwargs["p"]):
            return args[0]
        if _changes_nothing(func, args):
            return args[0]
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, cls.dense, (args, kwargs or {}))
        return func(*args, **kwargs)


@dataclass(frozen=True, eq=False)
class Features:
    """X + ΔX, as a model gets it. ΔX is `factor @ basis`, or `factor` itself, or nothing."""

    matrix: FeatureMatrix
    factor: Tensor | None = None
    basis: Tensor | None = None

    @cached_property
    def whole(self) -> LazyMatrix:
        matrix = self.matrix
        x = LazyMatrix(matrix.x, matrix.project, matrix.x.to_dense, matrix.is_thin)
        x.kept = {}
        return x if self.factor is None else _shifted(x, self.factor, self.basis)

    @property
    def node_matrices(self) -> list[Tensor]:
        """Those of which `batch` needs the rows."""
        return [self.matrix.dense_part, *([] if self.factor is None else [self.factor])]

    def batch(self, rows: slice, dense_part: Tensor, factor: Tensor | None = None) -> LazyMatrix:
        return Features(self.matrix.batch(rows, dense_part), factor, self.basis).whole

    def dense(self, rows: slice, dense_part: Tensor) -> Tensor:
        return self.batch(rows, dense_part).dense()


def _changes_nothing(func: Any, args: Any) -> bool:
    if func is Tensor.to:
        return len(args) == 2 and args[1] is args[0].dtype
    return func is Tensor.contiguous or (func is Tensor.float and args[0].dtype == torch.float32)


def built(x: Tensor) -> Tensor:
    return x.dense() if isinstance(x, LazyMatrix) else x


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if isinstance(x, LazyMatrix) and weight.dim() == 2 and weight.shape[1] == x.shape[1]:
        return x.project(weight, bias)
    return (F.linear if is_recording() else dense.linear)(built(x), weight, bias)


def _shifted(x: LazyMatrix, factor: Tensor, basis: Tensor | None) -> LazyMatrix:
    if basis is None and not x.is_thin:
        total = x.dense() + factor
        return LazyMatrix(x, lambda w, b: dense.linear(total, w, b), lambda: total, False)

    def project(weight: Tensor, bias: Tensor | None) -> Tensor:
        through = weight if basis is None else dense.linear(weight, basis)
        return dense.linear(factor, through).add_(x.project(weight, bias))

    def build() -> Tensor:
        return x.dense() + factor if basis is None else torch.addmm(x.dense(), factor, basis)

    return LazyMatrix(x, project, build, True)


def standardised(x: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    """(X − centre) · scale, by columns. A lazy X stays lazy: the weight absorbs both."""
    if not isinstance(x, LazyMatrix):
        return (x - centre) * scale

    def project(weight: Tensor, bias: Tensor | None) -> Tensor:
        weight = weight * scale
        offset = weight @ -centre
        return x.project(weight, offset if bias is None else offset + bias)

    scaled = LazyMatrix(x, project, lambda: (x.dense() - centre) * scale, x.is_thin)
    if x.kept is not None:
        key = id(centre), writes_to(centre), id(scale), writes_to(scale)
        scaled.kept = x.kept.setdefault(key, {"units": (centre, scale)})
    return scaled


def reordered(x: LazyMatrix, order: Tensor) -> LazyMatrix:
    """X[order], for a permutation."""
    return LazyMatrix(x, lambda w, b: x.project(w, b)[order], lambda: x.dense()[order], x.is_thin)


def mixed(hop: Hop, weighting: Weighting, x: Tensor, rows: int | None = None) -> LazyMatrix:
    """The aggregation A·X, with that many rows. A linear map goes first if that is cheaper."""

    def build() -> Tensor:
        return hop.mix(weighting, lambda: built(x), None)

    is_thin = isinstance(x, LazyMatrix) and x.is_thin

    def project(weight: Tensor, bias: Tensor | None) -> Tensor:
        kept = getattr(x, "kept", None) if not is_thin and x.shape[1] <= 2 * len(weight) else None
        if kept is not None and (product := hop.kept_mix(weighting, kept, build)) is not None:
            return dense.linear(product, weight, bias)
        if is_thin or len(weight) <= x.shape[1]:
            return hop.mix(weighting, lambda: linear(x, weight), bias)
        return dense.linear(build(), weight, bias)

    like = x
    if rows is not None:
        like = torch.empty((), dtype=x.dtype, device=x.device).expand(rows, x.shape[1])
    return LazyMatrix(like, project, build, is_thin)
