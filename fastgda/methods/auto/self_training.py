"""Pseudo-labels teach a linear model of the target's features, which teaches the next ones."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.methods.auto.ridge import Ridge
from fastgda.methods.auto.walks import Walk
from fastgda.methods.base import Problem
from fastgda.methods.judge import HiddenColumns
from fastgda.methods.shares import (
    SHARPNESS,
    clusters,
    estimated_shares,
    floored_softmax,
    sample_bias,
)
from fastgda.methods.signals import sampled, standard, standardised, std
from fastgda.models.adapted import Correction
from fastgda.models.logits import log_probabilities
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
        walk: Walk,
        weights: Tensor,
        evidence: HiddenColumns | None,
    ) -> None:
        self.walk, self.weights, self.evidence = walk, weights, evidence
        self.ridge, self.given_shares = Ridge(problem.graph.matrix), problem.class_shares
        self.own = nodes.mapped(log_probabilities, own)
        if evidence is not None:
            walk.weigh(self.own, evidence)
        self.smoothed, self.own_sample = walk.smooth(self.own), sampled(self.own)
        self.logits = self.own.clone()  # of the pseudo-labels
        self.standard_own = standardised(self.own_sample), standardised(sampled(self.smoothed))
        given = self.given_shares
        self.shares = self.own_sample.exp().mean(0) if given is None else given.clone()
        self.weight = own.new_zeros(problem.graph.x.shape[1], own.shape[1])
        self.gains, self.bias = own.new_zeros(len(OPINIONS)), torch.zeros_like(self.shares)

    def step(self, index: int) -> dict[str, Tensor]:
        learned = self._learn()
        smoothed = self.walk.smooth(learned)
        (own, smoothed_own), pair = self.standard_own, (learned, smoothed)
        first, second = (standardised(F.pad(sampled(each), (1, 0))) for each in pair)
        opinions, stds = zip(own, first, smoothed_own, second, strict=True)
        weights = self.weights[index]
        if self.evidence is not None:
            weights.copy_(self.evidence.weigh(list(opinions)))
            weights[0] += 1e-6  # if nothing predicts the evidence, the model stands
        scores = torch.zeros_like(opinions[0])
        for weight, opinion in zip(weights, opinions, strict=True):
            scores.addcmul_(opinion, weight)
        self.gains.copy_(weights / torch.stack(stds) * SHARPNESS / std(scores))
        a, b, c, d = self.gains
        torch.mul(self.own, a, out=self.logits).addcmul_(self.smoothed, c)
        self.logits[:, 1:].addcmul_(learned, b).addcmul_(smoothed, d)
        if self.given_shares is None:
            self.shares.copy_(estimated_shares(self.own_sample, scores, self.shares))
        self.bias.copy_(sample_bias(sampled(self.logits), self.shares))
        changed = sampled(self.logits.add_(self.bias)).argmax(1) != self.own_sample.argmax(1)
        return {"changed_answers": changed.to(scores).mean()}

    def state(self) -> State:
        names = "logits", "shares", "weight", "weights", "gains", "bias"
        return {name: getattr(self, name) for name in names}

    def proposal(self) -> tuple[Correction, Tensor]:
        """The module, and its logits: half the last round's scores, and half the log-posterior of
        their clusters. They are as spread out as the model's own."""
        z = standard(scores := sampled(self.logits))
        slopes = clusters(z, floored_softmax(scores))[0].T
        identity = torch.eye(len(slopes)).to(z)
        mix = (identity - 1 / len(slopes)) @ (identity + slopes / std(linear(z, slopes.T)))
        logits = linear(self.logits, mix.T)
        scale = std(self.own_sample) / std(sampled(logits))
        mix, shift = scale * mix, sample_bias(sampled(logits.mul_(scale)), self.shares)
        learned = self.ridge.predict(self.weight)
        extremes = ranks.all_gather(torch.stack([learned.amin(0), learned.amax(0)]))
        low, high = extremes.amin(0), extremes.amax(0)
        correction = Correction(len(self.weight), len(mix), **self.walk.config()).to(self.weight)
        values = {"weight": self.weight, "low": 2 * low - high, "high": 2 * high - low}
        values |= {"gains": self.gains, "mix": mix, "bias": self.bias @ mix + shift}
        copy_into(correction.state_dict(), values)
        return correction, logits.add_(shift)

    def _learn(self) -> Tensor:
        """The linear model's (n, C − 1) scores. Only differences matter, so the first is 0."""
        labels = nodes.mapped(floored_softmax, self.logits)
        # Dividing by the root of its share gives a small class the same noise as a large one.
        noise = nodes.mean(labels).clamp(min=1e-6).sqrt()
        weight = self.ridge.solve(labels, _PENALTY) / noise
        del labels
        self.weight.copy_(weight - weight[:, :1])
        return self.ridge.predict(self.weight[:, 1:])
