"""Pseudo-labels teach a linear model of the target's features, which teaches the next ones."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.graph.neighbours import Neighbours
from fastgda.methods.auto.ridge import Ridge
from fastgda.methods.base import Problem
from fastgda.methods.judge import HiddenColumns
from fastgda.methods.shares import (
    SHARPNESS,
    clusters,
    estimated_shares,
    floored_softmax,
    sample_bias,
)
from fastgda.methods.signals import sampled, spread, standard
from fastgda.models.adapted import Correction, log_probabilities
from fastgda.scale import nodes, ranks
from fastgda.training.state import State, copy_into
from fastgda_kernels.dense import linear

OPINIONS = ("model", "linear_model", "smoothed_model", "smoothed_linear_model")
_PENALTY = 2.0


class SelfTraining:
    """A round's scores are a weighted sum of the four standardised `OPINIONS`.

    `weights` has a row for each round. In a rehearsal the evidence fills it in; otherwise it is
    replayed.
    """

    def __init__(
        self,
        problem: Problem,
        own: Tensor,
        neighbours: Neighbours,
        restart: float,
        weights: Tensor,
        evidence: HiddenColumns | None,
    ) -> None:
        self.neighbours, self.restart = neighbours, restart
        self.weights, self.evidence = weights, evidence
        self.ridge, self.given_shares = Ridge(problem.graph.matrix), problem.class_shares
        self.own = nodes.mapped(log_probabilities, own)
        self.smoothed, self.own_sample = neighbours.smooth(self.own, restart), sampled(self.own)
        self.logits = self.own.clone()  # of the pseudo-labels
        self.shares = self.own_sample.exp().mean(0)
        self.weight = own.new_zeros(problem.graph.x.shape[1], own.shape[1])
        self.gains, self.bias = own.new_zeros(len(OPINIONS)), torch.zeros_like(self.shares)

    def step(self, index: int) -> dict[str, Tensor]:
        learned = self._learn()
        smoothed = self.neighbours.smooth(learned, self.restart)
        samples = [self.own_sample, _padded(learned), sampled(self.smoothed), _padded(smoothed)]
        if self.evidence is not None:
            self.weights[index] = self.evidence.weigh([standard(each) for each in samples])
            self.weights[index, 0] += 1e-6  # if nothing predicts the evidence, the model stands
        gains = self.weights[index] / torch.stack([spread(each) for each in samples])
        scores = torch.tensordot(gains, torch.stack(samples), 1)
        scale = SHARPNESS / spread(scores)
        self.gains.copy_(scale * gains)
        given = self.given_shares
        self.shares.copy_(
            estimated_shares(self.own_sample, scores, self.shares) if given is None else given
        )
        self.bias.copy_(sample_bias(scale * scores, self.shares))
        a, b, c, d = self.gains
        torch.addcmul(self.bias, self.own, a, out=self.logits).addcmul_(self.smoothed, c)
        self.logits[:, 1:].addcmul_(learned, b).addcmul_(smoothed, d)
        changed = scores.mul_(scale).add_(self.bias).argmax(1) != self.own_sample.argmax(1)
        return {"changed_answers": changed.float().mean()}

    def state(self) -> State:
        names = "logits", "shares", "weight", "weights", "gains", "bias"
        return {name: getattr(self, name) for name in names}

    def should_stop(self) -> bool:
        return False

    def proposal(self) -> tuple[Correction, Tensor]:
        """The module, and its logits: half the last round's scores, and half the log-posterior of
        their clusters. They are as spread out as the model's own."""
        z = standard(scores := sampled(self.logits))
        slopes = clusters(z, floored_softmax(scores))[0].T
        identity = torch.eye(len(slopes)).to(z)
        mix = (identity - 1 / len(slopes)) @ (identity + slopes / spread(linear(z, slopes.T)))
        mix *= spread(self.own_sample) / spread(linear(scores, mix.T))
        shift = sample_bias(linear(scores, mix.T), self.shares)
        learned = self.ridge.predict(self.weight)
        extremes = ranks.gather(torch.stack([learned.amin(0), learned.amax(0)]))
        low, high = extremes.amin(0), extremes.amax(0)
        correction = Correction(*self.weight.shape, self.restart).to(self.weight)
        values = {"weight": self.weight, "low": 2 * low - high, "high": 2 * high - low}
        values |= {"gains": self.gains, "mix": mix, "bias": self.bias @ mix + shift}
        copy_into(correction.state_dict(), values)
        return correction, linear(self.logits, mix.T, shift)

    def _learn(self) -> Tensor:
        """The linear model's (n, C − 1) scores. Only differences matter, so the first is 0."""
        labels = nodes.mapped(floored_softmax, self.logits)
        # Dividing by the root of its share gives a small class the same noise as a large one.
        noise = nodes.mean(labels).clamp(min=1e-6).sqrt()
        weight = self.ridge.solve(labels, _PENALTY) / noise
        del labels
        self.weight.copy_(weight - weight[:, :1])
        return self.ridge.predict(self.weight[:, 1:])


def _padded(learned: Tensor) -> Tensor:
    return F.pad(sampled(learned), (1, 0))
