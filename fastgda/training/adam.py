"""Adam whose state exists from the start and changes only in place."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from fastgda.scale import ranks

_USUAL: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


class Adam:
    def __init__(self, parameters: Sequence[Tensor], rate: float, weight_decay: float = 0) -> None:
        self.parameters, self.rate, self.weight_decay = list(parameters), rate, weight_decay
        self.means = [_as_stored(p, torch.zeros_like(p)) for p in parameters]
        self.squares = [torch.zeros_like(mean) for mean in self.means]
        self.steps = [p.new_zeros((), dtype=torch.float32) for p in parameters]

    def minimise(self, loss: Tensor, pace: float = 1.0) -> None:
        """Take one step down the sum of each rank's `loss`. Parameters that it lacks stay put."""
        gradients = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        columns = self.parameters, gradients, self.means, self.squares, self.steps
        used = [
            (_as_stored(p, p.detach()), ranks.all_sum(_as_stored(p, gradient).contiguous()), *state)
            for p, gradient, *state in zip(*columns, strict=True)
            if gradient is not None
        ]
        values, slopes, means, squares, steps = map(list, zip(*used, strict=True))
        rates: Any = {"lr": pace * self.rate, "weight_decay": self.weight_decay}
        adam(values, slopes, means, squares, [], steps, fused=True, **rates, **_USUAL)

    def state(self) -> dict[str, Tensor]:
        groups = {"mean": self.means, "square": self.squares, "step": self.steps}
        return {f"adam.{k}.{i}": t for k, group in groups.items() for i, t in enumerate(group)}


def _as_stored(parameter: Tensor, tensor: Tensor) -> Tensor:
    """`tensor` with its axes in the parameter's memory order, which the fused step walks."""
    return tensor.permute(parameter.dim_order())
