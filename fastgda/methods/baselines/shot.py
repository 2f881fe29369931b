"""SHOT (Liang et al., ICML 2020): information maximisation and clustered pseudo-labels."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.methods.base import Problem
from fastgda.methods.baselines.tuning import Tuning
from fastgda.methods.signals import mutual_information
from fastgda.models.scorer import Output
from fastgda_kernels.dense import class_sums, unit_rows


@dataclass(frozen=True)
class SHOT(Tuning):
    """The model's last layer stays fixed. `label_weight` is the paper's β.

    Examples:
        >>> result = fastgda.adapt(model, target, fastgda.SHOT(rounds=2))
    """

    name = "shot"
    keeps_head = True

    label_weight: float = 0.3

    def objective(self, problem: Problem) -> Callable[[Output], Tensor]:
        def loss(output: Output) -> Tensor:
            fit = F.cross_entropy(output.logits, clustered_labels(output))
            return self.label_weight * fit - mutual_information(output.logits)

        return loss


@torch.no_grad()
def clustered_labels(output: Output) -> Tensor:
    """The nearest centroid by cosine: first of centroids weighted by p, then of the result's."""
    z, classes = output.embedding, output.logits.shape[1]
    labels = (z @ unit_rows(output.logits.softmax(1).T @ z).T).argmax(1)
    return (z @ unit_rows(class_sums(z, labels, classes)).T).argmax(1)
