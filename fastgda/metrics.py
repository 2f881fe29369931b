"""Scores of any probabilities against labels. A label's weight is how many nodes it stands for."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_BINS = 15


class Scores(NamedTuple):
    """Shares from 0 to 1. The ranking scores are NaN if the labels hold only one class."""

    accuracy: float
    macro_f1: float  # the mean over the classes that occur or are predicted
    auc: float  # of the positive class if there are two; else the mean of each against the rest
    auprc: float  # average precision, likewise
    calibration_error: float  # |confidence − accuracy| in 15 equal bins, weighted by their size


class ClassScores(NamedTuple):
    labelled: int
    precision: float  # NaN if no node is predicted in the class, as is recall if none is in it
    recall: float
    f1: float


def score(
    probabilities: Tensor,
    labels: Tensor | Sequence[int],
    positive: int | None = None,
    weights: Tensor | None = None,
) -> Scores:
    """Of (n, C) probabilities. Of two classes, the `positive` one is by default the rarer."""
    (n, classes), truth = probabilities.shape, torch.as_tensor(labels).cpu().reshape(-1)
    if len(truth) != n or not (truth == truth.long()).all() or not 0 <= truth.max() < classes:
        raise ValueError(
            f"labels must be {n} whole numbers below {classes}, and not all negative (unlabelled)"
        )
    known = truth >= 0
    probabilities, truth = probabilities.detach().cpu().double()[known], truth[known].long()
    weights = torch.ones(len(truth)).double() if weights is None else weights[known].double()
    confidence, predicted = probabilities.max(1)
    right = (predicted == truth).double()

    each_class = by_class(predicted, truth, classes, weights)
    f1 = torch.tensor([each.f1 for each in each_class], dtype=torch.float64)
    counts = truth.bincount(minlength=classes)
    ranked = counts.nonzero()[:, 0].tolist()
    if classes == 2:
        ranked = [int(counts[1] <= counts[0]) if positive is None else positive]
    areas = torch.stack([_areas(probabilities[:, c], truth == c, weights) for c in ranked]).mean(0)
    gaps = (confidence * _BINS).long().clamp(max=_BINS - 1).bincount(weights * (confidence - right))
    accuracy, gap = weights @ right / weights.sum(), gaps.abs().sum() / weights.sum()
    return Scores(*map(float, (accuracy, f1.nanmean(), *areas, gap)))


def by_class(predicted: Tensor, truth: Tensor, classes: int, weights: Tensor) -> list[ClassScores]:
    hits = truth.bincount(weights * (predicted == truth), classes)
    actual, claimed = (each.bincount(weights, classes) for each in (truth, predicted))
    shares = hits / claimed, hits / actual, 2 * hits / (actual + claimed)
    columns = (each.tolist() for each in (truth.bincount(minlength=classes), *shares))
    return [*map(ClassScores, *columns)]


def precision_influences(scores: Tensor, positive: Tensor, weights: Tensor) -> Tensor:
    """(m,) each label's weight times the slope of average precision in that weight."""
    level, true, false = _levels(scores, positive, weights)
    flagged = (true + false).cumsum(0)
    precision = true.cumsum(0) / flagged

    def below(values: Tensor) -> Tensor:
        return (values * true / flagged).flip(0).cumsum(0).flip(0)

    of_positive = precision - true @ precision / true.sum() + below(1 - precision)
    slopes = torch.where(positive, of_positive[level], -below(precision)[level])
    return weights * slopes / true.sum()


def _areas(scores: Tensor, positive: Tensor, weights: Tensor) -> Tensor:
    """Under the ROC and precision-recall curves."""
    if positive.all() or not positive.any():
        return scores.new_full((2,), torch.nan)
    _, true, false = _levels(scores, positive, weights)
    found, alarms = true.cumsum(0), false.cumsum(0)
    auc = (false * (found - true / 2)).sum() / (found[-1] * alarms[-1])
    return torch.stack([auc, (true * found / (found + alarms)).sum() / found[-1]])


def _levels(scores: Tensor, positive: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's rank among the distinct scores, highest first, and the weights at each rank."""
    level = (-scores).unique(return_inverse=True)[1]
    return level, level.bincount(weights * positive), level.bincount(weights * ~positive)
