"""Scoring a finished run, for those who have labels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

if TYPE_CHECKING:
    from fastgda.result import Result

_BINS = 15


class Scores(NamedTuple):
    """Shares from 0 to 1. The ranking scores are NaN if the labels hold only one class."""

    accuracy: float
    macro_f1: float  # the mean over the classes that occur or are predicted
    auc: float  # of the rarer class if there are two; else the mean of each against the rest
    auprc: float  # average precision, likewise
    calibration_error: float  # |confidence − accuracy| in 15 equal bins, weighted by their size


class Evaluation(NamedTuple):
    before: Scores
    after: Scores

    def __str__(self) -> str:
        rows = zip(Scores._fields, self.before, self.after, strict=True)
        lines = [f"{name:<18}{before:>8.4f}{after:>8.4f}" for name, before, after in rows]
        return "\n".join([f"{'':<18}{'before':>8}{'after':>8}", *lines])


def evaluate(result: "Result", labels: Tensor | Sequence[int]) -> Evaluation:
    """Score the unadapted and the adapted model. A negative label means unlabelled.

    For independent labels, they are (n, K) zeros and ones, and each score is the mean over labels.
    """
    if result.report.is_multilabel:
        pair = result.probabilities_before, result.probabilities
        return Evaluation(*(_score_each_label(each, torch.as_tensor(labels)) for each in pair))
    return Evaluation(
        score(result.probabilities_before, labels), score(result.probabilities, labels)
    )


def score(
    probabilities: Tensor, labels: Tensor | Sequence[int], positive: int | None = None
) -> Scores:
    """Score any (n, C) probabilities on the nodes that have a label."""
    (n, classes), truth = probabilities.shape, torch.as_tensor(labels).cpu().reshape(-1)
    if len(truth) != n or not (truth == truth.long()).all() or not 0 <= truth.max() < classes:
        raise ValueError(
            f"labels must be {n} whole numbers below {classes}, and not all negative (unlabelled)"
        )
    known = truth >= 0
    probabilities, truth = probabilities.detach().cpu().double()[known], truth[known].long()
    confidence, predicted = probabilities.max(1)
    right = predicted == truth

    hits, actual, claimed = (
        x.bincount(minlength=classes) for x in (truth[right], truth, predicted)
    )
    f1 = (2 * hits.double() / (actual + claimed)).nanmean()
    ranked = (
        [positive_class(truth) if positive is None else positive]
        if classes == 2
        else actual.nonzero()[:, 0].tolist()
    )
    auc, auprc = torch.stack([_ranking(probabilities[:, c], truth == c) for c in ranked]).mean(0)
    gaps = (confidence * _BINS).long().clamp(max=_BINS - 1).bincount(confidence - right.double())
    return Scores(
        *map(float, (right.double().mean(), f1, auc, auprc, gaps.abs().sum() / len(truth)))
    )


def _score_each_label(probabilities: Tensor, labels: Tensor) -> Scores:
    if labels.shape != probabilities.shape:
        raise ValueError(f"labels must be zeros and ones of shape {tuple(probabilities.shape)}")
    pairs = zip(probabilities.T, labels.T, strict=True)
    found = [score(torch.stack([1 - p, p], 1), y, positive=1) for p, y in pairs]
    return Scores(*torch.tensor(found, dtype=torch.float64).nanmean(0).tolist())


def positive_class(labels: Tensor) -> int:
    """Of two classes, the one to find: the rarer, wherever its name happens to sort."""
    return int((labels == 1).sum() <= (labels == 0).sum())


def _ranking(scores: Tensor, positive: Tensor) -> Tensor:
    """The areas under the ROC and precision-recall curves. Equal scores are one threshold."""
    if positive.all() or not positive.any():
        return scores.new_full((2,), torch.nan)
    level = (-scores).unique(return_inverse=True)[1]
    true, false = level.bincount(positive.double()), level.bincount((~positive).double())
    found, alarms = true.cumsum(0), false.cumsum(0)
    auc = (false * (found - true / 2)).sum() / (found[-1] * alarms[-1])
    return torch.stack([auc, (true * found / (found + alarms)).sum() / found[-1]])
