"""The geometry of the page's charts, in a box from 0 to 100 with y downwards."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from fastgda.training.round import Round

_BINS, FEWEST_IN_BIN = 10, 15


class Curve(NamedTuple):
    stage: str
    name: str
    points: str  # as SVG's polyline takes them
    low: float
    high: float
    last: float
    rounds: int


class Bin(NamedTuple):
    claimed: float  # the mean probability
    found: float  # the share that was right


def curves(history: Sequence[Round]) -> list[Curve]:
    """One for each figure of each stage. A stage that is run twice gets two."""
    starts = [place for place, each in enumerate(history) if each.number == 1]
    found = []
    for stage in (history[start:end] for start, end in pairwise([*starts, len(history)])):
        for name in dict.fromkeys(name for each in stage for name in each.figures):
            values = {each.number: each.figures.get(name, math.nan) for each in stage}
            if finite := {number: v for number, v in values.items() if math.isfinite(v)}:
                found.append(_curve(stage[0].stage, name, finite, len(stage)))
    return found


def reliability(probabilities: Tensor, happened: Tensor, weights: Tensor) -> list[Bin]:
    """In equal steps of probability, which are joined until each holds enough labels."""
    order = probabilities.argsort()
    ends = torch.searchsorted(probabilities[order], torch.arange(1, _BINS) / _BINS).tolist()
    starts = [0]
    for end in ends:
        starts += [end] * (min(end - starts[-1], len(order) - end) >= FEWEST_IN_BIN)

    def mean(values: Tensor, rows: Tensor) -> float:
        return float(values[rows].double() @ weights[rows] / weights[rows].sum())

    bins = order.tensor_split(starts[1:])
    return [Bin(mean(probabilities, rows), mean(happened, rows)) for rows in bins]


def dots(points: Tensor) -> str:
    """An SVG path of one dot for each row in [−1, 1]², given round line caps."""
    return "".join(f"M{50 + 47 * x:.1f} {50 - 47 * y:.1f}h0" for x, y in points.tolist())


def _curve(stage: str, name: str, values: dict[int, float], rounds: int) -> Curve:
    low, high = min(values.values()), max(values.values())
    heights = {n: (high - v) / (high - low) if high > low else 0.5 for n, v in values.items()}
    points = [f"{100 * (n - 1) / max(rounds - 1, 1):.1f},{100 * y:.1f}" for n, y in heights.items()]
    points.append(points[-1])  # so that a single point shows
    return Curve(stage, name, " ".join(points), low, high, values[max(values)], rounds)
