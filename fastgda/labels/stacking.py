"""Logistic regression with one weight for each opinion, and a bias for each class."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_BIAS_PRECISION = 1.0
_STEPS, _FOLDS = 25, 5


class Stack(NamedTuple):
    """logits = base + Σ weights[k] · opinions[k] + bias."""

    weights: Tensor
    bias: Tensor

    def logits(self, base: Tensor, opinions: Tensor) -> Tensor:
        weighted = torch.einsum("k,kmc->mc", self.weights.to(base), opinions)
        return base + weighted + self.bias.to(base)


def fit_stack(
    base: Tensor, opinions: Tensor, classes: Tensor, precisions: Tensor, start: Stack | None = None
) -> Stack:
    """By Newton's method, for (m, C) `base` and (K, m, C) `opinions`, with a prior on no change."""
    base, opinions, count = base.cpu().double(), opinions.cpu().double(), len(opinions)
    truth = F.one_hot(classes := classes.cpu(), base.shape[1])
    prior = torch.cat([precisions.double(), base.new_full([base.shape[1]], _BIAS_PRECISION)])

    def logits(point: Tensor) -> Tensor:
        return Stack(point[:count], point[count:]).logits(base, opinions)

    def loss(point: Tensor) -> float:
        fit = F.cross_entropy(logits(point), classes, reduction="sum")
        return float(fit + prior @ point.square() / 2)

    point = torch.zeros_like(prior) if start is None else torch.cat(start)
    for _ in range(_STEPS):
        p = logits(point).softmax(1)
        centred = opinions - (opinions * p).sum(2, True)
        weighted = centred * p
        between = weighted.sum(1)
        curvature = prior.diag()
        curvature[:count, :count] += weighted.flatten(1) @ centred.flatten(1).T
        curvature[:count, count:] += between
        curvature[count:, :count] += between.T
        curvature[count:, count:] += p.sum(0).diag() - p.T @ p
        errors = p - truth
        slope = torch.cat([opinions.flatten(1) @ errors.flatten(), errors.sum(0)]) + prior * point
        step, before = torch.linalg.solve(curvature, slope), loss(point)
        while loss(point - step) > before and step.abs().max() > 1e-6:
            step /= 2
        point = point - step
        if slope @ step < 1e-2:
            break
    return Stack(point[:count], point[count:])


def fit_sharpness(logits: Tensor, classes: Tensor) -> float:
    """The likeliest factor on the logits, which changes no answer. Its log has a prior of ±0.5."""
    logs = torch.linspace(-1.5, 1.5, 31).tolist()

    def loss(log: float) -> float:
        return float(F.cross_entropy(math.exp(log) * logits, classes, reduction="sum")) + 2 * log**2

    return math.exp(min(logs, key=loss))


def held_out_logits(
    base: Tensor, opinions: Tensor, classes: Tensor, precisions: Tensor, start: Stack
) -> Tensor:
    """Each row's, from a stack that was fitted without it."""
    logits, folds = torch.empty_like(base), torch.arange(len(base), device=base.device) % _FOLDS
    for fold in range(_FOLDS):
        out, rest = folds == fold, folds != fold
        stack = fit_stack(base[rest], opinions[:, rest], classes[rest], precisions, start)
        logits[out] = stack.logits(base[out], opinions[:, out])
    return logits
