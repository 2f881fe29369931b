"""Accuracy, precision, recall and class shares with 90% intervals, from labels or a profile."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.labels.given import Labels
from fastgda.methods.shares import share_bias
from fastgda.models.profile import Profile

Z = 1.645  # standard errors in a 90% interval

# Without labels: the standard error that any shift brings, and how it grows with the signs of one.
_LEAST_ERROR, _PER_SIGN = 0.02, 0.4
_LEAST_ODDS_ERROR = 0.35  # likewise, in the log-odds of precision, recall and a class's share
_CROSS_VALIDATED = 1.6  # on the variance; with it, 90% intervals hold on the field test


class Estimate(NamedTuple):
    """A share from 0 to 1, and the ends of its 90% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"

    def among(self, count: float) -> "Estimate":
        """With ends that so few nodes can give."""
        count = max(round(count), 1)
        low, high = math.floor(self.low * count) / count, math.ceil(self.high * count) / count
        return Estimate(self.value, low, high)

    def in_points(self) -> str:
        """For a difference."""
        value, low, high = (f"{100 * each:+.1f}" for each in self)
        return f"{value} points (90% interval: {low} to {high})"


class Estimates(NamedTuple):
    accuracy: Estimate | None
    precision: Estimate | None
    recall: Estimate | None
    shares: list[Estimate]


class Answers(NamedTuple):
    """Of some nodes."""

    classes: Tensor  # (n,) as predicted
    flagged: Tensor  # (n,) as the positive class
    belief: Tensor  # (n, C) calibrated probabilities


def from_labels(every: Answers, labelled: Answers, labels: Labels, positive: int) -> Estimates:
    """Prediction-powered inference (Angelopoulos et al., 2023): what the beliefs expect of all
    nodes, plus the mean error that they make on the labelled ones."""
    classes = every.belief.shape[1]
    weights = labels.weights.to(every.belief)
    count = len(labels.rows)
    # The beliefs were fitted to these labels: either by cross-validation, whose variance is larger
    # than it looks (Nadeau and Bengio, 2003), or with a sharpness and a bias for each class.
    optimism = _CROSS_VALIDATED if labels.held_out is not None else 1 + (1 + classes) / count
    truth = F.one_hot(labels.classes, classes).to(every.belief)

    def mean_of(chance: Tensor, own_chance: Tensor, happened: Tensor) -> float:
        return float(chance.mean() + (weights * (happened - own_chance)).mean())

    def variance(
        chance: Tensor,
        own_chance: Tensor,
        happened: Tensor,
        size: Tensor | float = 1.0,
        own_size: Tensor | float = 1.0,
    ) -> float:
        """Half as measured and half as believed, since few labels may hold no rare event."""
        measured = (weights * own_size * (happened - own_chance)).square().mean()
        believed = (size**2 * chance * (1 - chance)).mean() * weights.square().mean()
        return optimism * float(measured + believed) / (2 * count)

    def share(*parts: Tensor) -> Estimate:
        return _wilson(mean_of(*parts), variance(*parts), count)

    pairs = [(each.belief, each.classes[:, None]) for each in (every, labelled)]
    right = [matrix.gather(1, answers)[:, 0] for matrix, answers in (*pairs, (truth, pairs[1][1]))]
    shares = [share(every.belief[:, c], labelled.belief[:, c], truth[:, c]) for c in range(classes)]
    parts = every.belief[:, positive], labelled.belief[:, positive], truth[:, positive]
    flags = every.flagged.to(truth), labelled.flagged.to(truth)
    found = mean_of(parts[0] * flags[0], parts[1] * flags[1], parts[2] * flags[1])
    precision = recall = None
    if (flagged := float(flags[0].mean())) > 0:
        noise = variance(*parts, flags[0], flags[1]) / flagged**2
        precision = _wilson(found / flagged, noise, count * flagged)
    if (positives := shares[positive].value) > 0:
        value = min(max(found / positives, 0), 1)
        noise = variance(*parts, flags[0] - value, flags[1] - value) / positives**2
        recall = _wilson(value, noise, count * positives)
    return Estimates(share(*right), precision, recall, shares)


def from_profile(own: Answers, final: Answers, profile: Profile, positive: int) -> Estimates:
    """`own` are the model's answers, and `final` those that are assessed.

    Predicted class shares that have moved may be real, or an offset of the logits. The two readings
    are averaged. Confidence then moves about twice as far as accuracy does.
    """
    assert profile.accuracy is not None and profile.confidence is not None
    source = torch.tensor(profile.class_shares).to(own.belief).clamp(min=1e-4)

    def readings(belief: Tensor) -> list[Tensor]:
        logs = belief.clamp(min=1e-9).log()
        return [belief, (logs + share_bias(logs, source / source.sum(), 5)).softmax(1)]

    def sureness(belief: Tensor, answers: Answers) -> float:
        return float(belief.gather(1, answers.classes[:, None]).mean())

    own_readings = readings(own.belief)
    changes = [sureness(each, own) - profile.confidence for each in own_readings]
    gain = sureness(final.belief, final) - sureness(final.belief, own)
    moved = float((own.belief.mean(0) - source).abs().sum()) / 2
    sampling = 2 * profile.accuracy * (1 - profile.accuracy) / profile.held_out
    signs = changes[0] ** 2 + moved**2 + gain**2
    error = (sampling + _LEAST_ERROR**2 + _PER_SIGN**2 * signs) ** 0.5
    value = profile.accuracy + sum(changes) / 4 + gain
    accuracy = Estimate(*(min(max(value + side * Z * error, 0), 1) for side in (0, -1, 1)))
    beliefs = own_readings if final.belief is own.belief else readings(final.belief)

    def between(values: list[Tensor], count: float) -> Estimate:
        """Both readings, and the errors of a source with `count` such nodes and of any shift."""
        low, high = sorted(float(each.clamp(1e-4, 1 - 1e-4).logit()) for each in values)
        middle = float(sum(values)) / 2
        noise = 1 / (count * middle * (1 - middle) + 1) + _LEAST_ODDS_ERROR**2 + (4 * error) ** 2
        ends = torch.tensor([low - Z * noise**0.5, high + Z * noise**0.5]).sigmoid().tolist()
        return Estimate(middle, min(ends[0], middle), max(ends[1], middle))

    held, flags = profile.held_out, final.flagged
    shares = [between([each[:, c].mean() for each in beliefs], held) for c in range(len(source))]
    chances = [each[:, positive] for each in beliefs]
    precision = None
    if count := held * float(flags.sum()) / len(flags):
        precision = between([each[flags].mean() for each in chances], count)
    recalls = [each[flags].sum() / each.sum().clamp(min=1e-9) for each in chances]
    recall = between(recalls, held * float(source[positive]))
    return Estimates(accuracy, precision, recall, shares)


def gain_on(before: Tensor, after: Tensor, weights: Tensor) -> Estimate:
    """In accuracy, from whether each labelled node was right `before` and is `after`."""
    change, weights = after.float() - before.float(), weights.float() / len(weights)
    value = float(weights @ change)
    return gain_of(value, weights * (change - value), len(change))


def gain_of(value: float, influences: Tensor, count: int) -> Estimate:
    """One more node of `count` might have changed, so that few labels never seem certain."""
    error = (float(influences.square().sum()) + count**-2) ** 0.5
    return Estimate(value, max(value - Z * error, -1), min(value + Z * error, 1))


def _wilson(value: float, variance: float, count: float) -> Estimate:
    """For as many plain labels as would give that variance, or `count` if the value is 0 or 1."""
    value = min(max(value, 0.0), 1.0)
    count = value * (1 - value) / variance if 0 < value < 1 and variance else count
    middle = (value * count + Z**2 / 2) / (count + Z**2)
    reach = Z * (value * (1 - value) * count + Z**2 / 4) ** 0.5 / (count + Z**2)
    return Estimate(value, min(max(middle - reach, 0), value), max(min(middle + reach, 1), value))
