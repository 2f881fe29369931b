"""Smoothed predictions teach a linear model of the target's features, which teaches the next."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.graph.neighbours import Neighbours
from fastgda.methods.auto.correction import Correction, identity, share_bias
from fastgda.methods.auto.ridge import Ridge
from fastgda.methods.signals import mean_probabilities, spread, standard, standardising
from fastgda.scale import nodes, ranks
from fastgda.training.state import State
from fastgda_kernels.dense import softmax

PENALTY = 3.0
_SHARPNESS = 3.0  # the spread of the logits behind pseudo-labels


class SelfTraining:
    """Free class shares drift, so the pseudo-labels' are held.

    They are held at `shares`, moved by `doubt` towards what the scores give without any offset.
    """

    def __init__(
        self,
        smoothed: Tensor,
        ridge: Ridge,
        neighbours: Neighbours,
        restart: float,
        shares: Tensor,
        doubt: float,
        sample: Tensor | slice,
    ) -> None:
        """`smoothed` are the model's logits after smoothing. Statistics come from `sample`."""
        self.ridge, self.neighbours, self.restart = ridge, neighbours, restart
        self.shares, self.doubt, self.sample = shares, doubt, sample
        # The model stays in as an anchor. It weighs more where little smoothing brings back what
        # it had read from the edges, and where few nodes teach the linear model.
        self.smoothed, weight = smoothed, 0.3 + 0.7 * restart + 200 / ranks.size(smoothed)
        self.anchor_scale = weight / spread(smoothed[sample])
        self.scores = nodes.mapped(self.anchor_scale.mul, smoothed)
        self.weight = smoothed.new_zeros(len(ridge.scale), smoothed.shape[1])

    def step(self, index: int) -> dict[str, Tensor]:
        teacher = self.teacher()
        labels = nodes.mapped(lambda rows: softmax(teacher(rows)), self.scores)
        # Dividing by the root of its share gives a small class the same noise as a large one.
        noise = nodes.mean(labels).clamp(min=1e-12).sqrt()
        weight = self.ridge.solve(labels, PENALTY) / noise
        del labels
        # Only differences between classes matter, so the first stays 0 and need not be smoothed.
        weight = weight - weight[:, :1]
        learned = self.neighbours.smooth(self.ridge.predict(weight[:, 1:]), self.restart)
        scale = 1 / spread(F.pad(learned[self.sample], (1, 0))).clamp(min=1e-6)
        previous = standard(self.scores[self.sample])
        self.weight.copy_(scale * weight)
        torch.mul(self.smoothed, self.anchor_scale, out=self.scores)[:, 1:].addcmul_(learned, scale)
        return {"change_in_scores": spread(standard(self.scores[self.sample]) - previous)}

    def state(self) -> State:
        return {"weight": self.weight, "scores": self.scores}

    def should_stop(self) -> bool:
        return False

    def teacher(self) -> Callable[[Tensor], Tensor]:
        """From rows of `scores` to the logits of their pseudo-labels."""
        standardise = standardising(scores := self.scores[self.sample])
        sharp = _SHARPNESS * standardise(scores)
        wanted = self.shares.lerp(mean_probabilities(sharp), self.doubt)
        wanted = wanted.minimum(2 * self.shares)  # which keeps a rare class rare
        bias = share_bias(sharp, wanted / wanted.sum())
        return lambda rows: torch.add(bias, standardise(rows), alpha=_SHARPNESS)

    def correction(self) -> Correction:
        """The one that gives `scores`."""
        mix = self.anchor_scale * identity(self.scores)
        return Correction(self.weight, mix, torch.zeros_like(self.shares), self.restart)
