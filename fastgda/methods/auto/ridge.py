"""Ridge regression on centred, rescaled features, without a dense or centred copy of them."""

import torch
from torch import Tensor

from fastgda.graph.matrix import FeatureMatrix
from fastgda.scale import nodes, ranks

_STEPS = 4  # of conjugate gradients; stopping early shrinks the weak directions further
_NARROW = 1024  # the most dense features for which XᵀX is kept, to spare two passes a step


class Ridge:
    def __init__(self, matrix: FeatureMatrix) -> None:
        self.matrix, self.moments, n = matrix, matrix.moments(), ranks.all_count(matrix.x)
        (mean, variance, _), scale = self.moments, self.moments.scale(n)
        # Rows then have a mean square length of 1, so one penalty suits every graph.
        self.scale = (scale / (scale.square() @ variance).sqrt().clamp(min=1e-12))[:, None]
        is_narrow = matrix.pattern is None and len(mean) <= min(_NARROW, n / 4)
        self._scatter = matrix.scatter(mean, self.scale[:, 0]) if is_narrow else None

    def predict(self, weight: Tensor) -> Tensor:
        return self.matrix.project(weight.T)

    def solve(self, targets: Tensor, penalty: float) -> Tensor:
        """(d, C) weights for the raw features. It centres `targets` in place."""
        residual = direction = self._back(targets)
        weight, norm = torch.zeros_like(residual), residual.square().sum(0)
        for _ in range(_STEPS):
            product = self._times_scatter(direction) + penalty * direction
            # The curvature is at least the penalty's; rounding must not take it lower.
            curvature = (direction * product).sum(0).maximum(penalty * direction.square().sum(0))
            step = norm / curvature.clamp(min=1e-30)
            weight, residual = weight + step * direction, residual - step * product
            previous, norm = norm, residual.square().sum(0)
            direction = residual + norm / previous.clamp(min=1e-30) * direction
        return self.scale * weight

    def _times_scatter(self, direction: Tensor) -> Tensor:
        if self._scatter is not None:
            return self._scatter @ direction
        return self._back(self.predict(self.scale * direction))

    def _back(self, rows: Tensor) -> Tensor:
        """It centres `rows` in place."""
        rows -= nodes.mean(rows)
        # The last term is 0 but for rounding, which a large mean would magnify.
        rest = self.moments.mean[:, None] * nodes.summed(lambda part: part.sum(0), rows)
        return self.scale * (self.matrix.project_back(rows) - rest)
