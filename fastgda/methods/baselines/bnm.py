"""BNM (Cui et al., CVPR 2020): maximise the nuclear norm of the matrix of predictions."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fastgda.methods.base import Problem
from fastgda.methods.baselines.tuning import Tuning
from fastgda.models.scorer import Output


@dataclass(frozen=True)
class BNM(Tuning):
    """The batch is the whole graph. The paper's source loss is left out, as there is no source.

    Examples:
        >>> result = fastgda.adapt(model, target, fastgda.BNM(rounds=2))
    """

    name = "bnm"

    def objective(self, problem: Problem) -> Callable[[Output], Tensor]:
        def loss(output: Output) -> Tensor:
            nuclear_norm = torch.linalg.svdvals(output.logits.softmax(1)).sum()
            return -nuclear_norm / output.logits.numel() ** 0.5  # √(nC) is its largest value

        return loss
