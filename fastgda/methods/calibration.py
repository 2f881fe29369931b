"""Bias-corrected temperature scaling (Alexandari et al., ICML 2020), with a prior on no change."""

from typing import NamedTuple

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


@torch.enable_grad()
def fit_calibration(logits: Tensor, labels: Tensor, held_out: bool) -> Calibration:
    """It also undoes class weights and the flatness of a focal loss.

    A model is right too often on its training nodes, so unless these are `held_out`, it is never
    made surer.
    """
    logits, labels = logits.detach().cpu().double(), labels.cpu()

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = torch.tensor(point, requires_grad=True)  # log temperature, then the bias
        fit = F.cross_entropy(logits / values[0].exp() + values[1:], labels, reduction="sum")
        loss = (fit + _PRIOR * values.square().sum() / 2) / len(labels)
        return loss.item(), torch.autograd.grad(loss, values)[0].numpy()

    classes = logits.shape[1]
    bounds = [np.log([_LEAST_TEMPERATURE if held_out else 1, _MOST_TEMPERATURE])]
    bounds += [np.array([-np.inf, np.inf])] * classes
    best = minimize(loss_and_gradient, np.zeros(1 + classes), jac=True, bounds=bounds).x
    return Calibration(float(np.exp(best[0])), tuple(best[1:].tolist()))
