"""Bias-corrected temperature scaling (Alexandari et al., ICML 2020), with a prior on no change."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from torch import Tensor

# The prior's precision. It takes many labels to move the bias, since what they show is partly the
# source's class shares, which may not carry over.
_PRIOR = 30.0
_LEAST_TEMPERATURE, _MOST_TEMPERATURE = 0.1, 1000.0


class Calibration(NamedTuple):
    """logits / temperature + bias."""

    temperature: float
    bias: tuple[float, ...]


def fit_calibration(logits: Tensor, labels: Tensor, held_out: bool) -> Calibration:
    """It also undoes class weights and the flatness of a focal loss.

    A model is right too often on its training nodes, so unless these are `held_out`, it is never
    made surer.
    """
    logits, labels = logits.detach().cpu().double(), labels.cpu()

    def loss(values: Tensor) -> Tensor:  # log temperature, then the bias
        fit = F.cross_entropy(logits / values[0].exp() + values[1:], labels, reduction="sum")
        return (fit + _PRIOR * values.square().sum() / 2) / len(labels)

    classes = logits.shape[1]
    bounds = [np.log([_LEAST_TEMPERATURE if held_out else 1, _MOST_TEMPERATURE])]
    bounds += [np.array([-np.inf, np.inf])] * classes
    best = minimised(loss, bounds)
    return Calibration(float(np.exp(best[0])), tuple(best[1:].tolist()))


@torch.enable_grad()
def minimised(loss: Callable[[Tensor], Tensor], bounds: Sequence[Any]) -> np.ndarray:
    """The float64 vector within `bounds` with the least `loss`, by L-BFGS-B from zeros."""

    def with_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        value = loss(values := torch.tensor(point, requires_grad=True))
        return value.item(), torch.autograd.grad(value, values)[0].numpy()

    return minimize(with_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds).x
