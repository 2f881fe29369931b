"""The default method's decisions. docs/auto.md gives the reason for each."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fastgda.graph.neighbours import Neighbours
from fastgda.methods import signals
from fastgda.methods.auto.correction import (
    Correction,
    clusters,
    exact_share_bias,
    identity,
    separation,
    share_bias,
)
from fastgda.methods.auto.ridge import Ridge
from fastgda.methods.auto.self_training import PENALTY, SelfTraining
from fastgda.methods.base import Decision, Problem
from fastgda.methods.signals import spread, standard
from fastgda.models.backbones import Backbone
from fastgda.scale import nodes
from fastgda.training.loop import Run
from fastgda_kernels.dense import softmax

_NODES_PER_CLASS = 10  # fewer than this support no estimate
_HALF_TRUST_NODES = 300
_SAMPLED_NODES = 1 << 18  # from which scales, thresholds and clusters are estimated
_LIGHT = 0.6  # the restart of the lightest smoothing
_UNSURE = 0.2  # nats in a prediction, below which it cannot teach
_SHIFTED = 1e-3  # the mean square change of the feature means, in variances
_CLEAR, _FAITHFUL = 0.5, 0.65  # the least clarity of clusters, and their kappa with pseudo-labels


class Trial(NamedTuple):
    """Self-training under one reading of the class shares, and the clusters in its scores."""

    trainer: SelfTraining
    matrix: Tensor
    bias: Tensor
    clustered: Tensor  # standard(scores) @ matrix + bias, for the sampled nodes
    taught: Tensor  # the logits of their pseudo-labels
    likelihood: float


class Search:
    def __init__(self, problem: Problem, run: Run, rounds: int, restart: float | None) -> None:
        self.problem, self.run, self.rounds, self.given_restart = problem, run, rounds, restart
        self.graph, self.logits = problem.graph, problem.before.logits
        self.nodes, self.classes = self.graph.total_nodes, self.logits.shape[1]
        self.sample = nodes.own_sample(len(self.logits), _SAMPLED_NODES, self.logits.device)
        self.sampled = self.logits[self.sample]
        # What few nodes show is partly chance, so the unadapted model keeps a share of the say.
        self.trust = self.nodes**2 / (self.nodes**2 + _HALF_TRUST_NODES**2)
        self.decisions: list[Decision] = []

    def best(self) -> Correction | None:
        """The correction to apply, or None to keep the unadapted model."""
        correction = self._search()
        if correction is None:  # then smoothing is not used either, however well it suited
            self.decisions = [replace(decision, chosen=False) for decision in self.decisions]
        return correction

    def _search(self) -> Correction | None:
        if self.nodes < _NODES_PER_CLASS * self.classes or not spread(self.logits) > 1e-6:
            self._say(
                "adaptation", False, "There are too few different nodes to estimate anything."
            )
            return None
        restart, given = self._choose_restart(), self.problem.class_shares
        predicted = signals.mean_probabilities(self.logits).clamp(min=1e-6)
        centred = signals.centring(self.sampled)(self.sampled)
        information = float(signals.mutual_information(centred))
        if information < _UNSURE and predicted.max() < 3 * predicted.min():
            reason = "The model is too unsure to teach itself, so its scores were only denoised."
            self._say("self-training", False, reason, information=information)
            return self._denoise(max(restart, _LIGHT) if self.given_restart is None else restart)
        if given is None:
            return self._self_train(restart, predicted)
        self._say("self-training", True, "A linear model learned from the smoothed predictions.")
        smoothed = self.neighbours.smooth(self.logits, restart)
        trainer = self._trial("self-training", smoothed, restart, given, 0).trainer
        return self._given_shares(trainer.correction(), given)

    def scores(self, correction: Correction) -> Tensor:
        scores = self.ridge.predict(correction.weight).addmm_(self.logits, correction.mix)
        return self.neighbours.smooth(scores, correction.restart).add_(correction.bias)

    @cached_property
    def ridge(self) -> Ridge:
        return Ridge(self.graph.matrix)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.graph.edge_index, self.graph.edge_weight, self.logits)

    @cached_property
    def own_logits(self) -> Tensor:
        """What the model makes of each node alone: with a loop, if it cannot do without edges."""
        for loops in False, True:
            with suppress(RuntimeError, IndexError, ValueError):
                logits = self.problem.network.logits_alone(self.graph, loops)
                if signals.are_finite(logits):
                    return logits
        self.problem.network.note("The model cannot score nodes alone, so nothing is smoothed.")
        return torch.zeros_like(self.logits)

    def _choose_restart(self) -> float:
        """If classes correlate by h along an edge and predictions have reliability r, they agree
        by r·h over one hop and r·h² over two. The ratio is h, however good the model is."""
        if self.given_restart is not None:
            return self.given_restart
        one_hop, two_hops = signals.edge_agreement(self.own_logits, self.neighbours)
        noise = 1 / math.sqrt(self.nodes)
        if one_hop < noise:
            reason = "Joined nodes look no more alike to the model than any two nodes."
            self._say("smoothing", False, reason, one_hop=one_hop, two_hops=two_hops)
            return 1.0
        persistence = max(0, min(one_hop, two_hops) / (max(one_hop, two_hops) + noise) - 4 * noise)
        restart = min(max((1 - persistence) ** 2, 0.05), _LIGHT)
        reason = f"Joined nodes look alike, and {persistence:.0%} of that lasts for another hop."
        self._say("smoothing", True, reason, one_hop=one_hop, two_hops=two_hops, restart=restart)
        return restart

    def _denoise(self, restart: float) -> Correction | None:
        """An unsure model's logits vary so little that a shift's offset decides most answers."""
        given, shift = self.problem.class_shares, self._feature_shift()
        if given is None and shift is not None and shift < _SHIFTED:
            reason = "The features are distributed as in training, so the model is left as it is."
            self._say("adaptation", False, reason, feature_shift=shift)
            return None
        weight = self.ridge.solve(standard(self.own_logits), 100 * PENALTY)
        weight *= 0.6 / spread(self.ridge.predict(weight))
        mix = identity(self.logits) / spread(self.logits)
        correction = Correction(weight, mix, self.logits.new_zeros(self.classes), restart)
        if given is not None:
            return self._given_shares(correction, given)
        reason = (
            "A shift can decide most of an unsure model's answers, so its lean was removed and the "
            "classes made even. If they are not, pass class_shares."
        )
        self._say("class shares", True, reason)
        even = torch.full_like(correction.bias, 1 / self.classes)
        return self._hold(correction, self.scores(correction), even)

    def _self_train(self, restart: float, shares: Tensor) -> Correction | None:
        answers = signals.answer_shares(self.logits)
        first, second = answers.topk(2).values
        if first > max(0.55, 2 * float(second)):
            # One class dominates, as in a single community. Mean probabilities lean to the source's
            # shares and would split it. A rare class that never wins keeps its own, up to 2%.
            shares = answers.maximum(shares.clamp(max=0.02))
            shares, doubt = shares / shares.sum(), 0.0
        else:
            # The mean prediction is part true shares and part bias, so try both readings.
            doubt = 0.6 * self.nodes / (self.nodes + 1000)
        start = self.neighbours.smooth(self.logits, restart), restart, shares
        trials = [self._trial("self-training", *start, 0)]
        if doubt:
            trials.append(self._trial("self-training, shares doubted", *start, doubt))
        best = max(trials, key=lambda trial: trial.likelihood)
        clarity = signals.clarity(best.clustered)
        agreement = signals.kappa(best.clustered, best.taught)
        if clarity < _CLEAR or agreement < _FAITHFUL:
            reason = "Its scores do not cluster by class, so nothing confirms a gain."
            self._say("self-training", False, reason, clarity=clarity, kappa=agreement)
            return None
        reason = "A linear model learned from the smoothed predictions, and its scores cluster."
        self._say("self-training", True, reason, clarity=clarity, kappa=agreement)
        scores = {f"likelihood_{i}": trial.likelihood for i, trial in enumerate(trials, 1)}
        reading = "real" if best is trials[0] else "partly bias"
        reason = f"The model's uneven shares look {reading}, and the clusters set the thresholds."
        self._say("class shares", True, reason, **scores)
        first_trainer = trials[0].trainer
        held = self._hold(first_trainer.correction(), first_trainer.scores, shares)
        return held.towards(self._by_clusters(best), clarity)

    def _trial(
        self, stage: str, smoothed: Tensor, restart: float, shares: Tensor, doubt: float
    ) -> Trial:
        trainer = SelfTraining(
            smoothed, self.ridge, self.neighbours, restart, shares, doubt, self.sample
        )
        self.run.train(stage, trainer, self.rounds)
        scores = trainer.scores[self.sample]
        z, taught = standard(scores), trainer.teacher()(scores)
        matrix, bias = clusters(z, softmax(taught))
        clustered = z @ matrix + bias
        # How well the classes explain the new scores and the model's own, less what they cost.
        labels = softmax(clustered)
        explained = separation(z, labels) + separation(standard(self.sampled), labels)
        likelihood = explained - float(signals.mutual_information(clustered))
        return Trial(trainer, matrix, bias, clustered, taught, likelihood)

    def _by_clusters(self, trial: Trial) -> Correction:
        """standard(s) = (s − mean) @ (I − 1/C) / spread(s), so the clusters' logits are linear."""
        scores = trial.trainer.scores[self.sample]
        scale = spread(self.sampled) / spread(trial.clustered)
        matrix = (identity(scores) - 1 / self.classes) @ trial.matrix * (scale / spread(scores))
        return trial.trainer.correction().then(
            matrix, scale * trial.bias - nodes.mean(scores) @ matrix
        )

    def _given_shares(self, correction: Correction, shares: Tensor) -> Correction:
        self._say("class shares", True, "The mean probabilities were set to the shares given.")
        held = self._hold(correction, self.scores(correction), shares)
        blended = self.logits.lerp(self.scores(held), self.trust)
        return held._replace(bias=held.bias + exact_share_bias(blended, shares) / self.trust)

    def _hold(self, correction: Correction, scores: Tensor, shares: Tensor) -> Correction:
        """Rescale its scores to the model's confidence, and shift them to these probabilities."""
        scores = scores[self.sample]
        scale = spread(self.sampled) / spread(scores)
        return correction.then(scale * identity(scores), share_bias(scale * scores, shares))

    def _feature_shift(self) -> float | None:
        """Against the training graph's feature means, which only `pretrain`'s models carry."""
        model = self.problem.network.module.model
        if not isinstance(model, Backbone) or not model.source_nodes:
            return None
        mean, variance, _ = self.ridge.moments
        change = (mean - model.source_mean).square().sum() / variance.sum().clamp(min=1e-30)
        return float(change - 1 / self.nodes - 1 / model.source_nodes)  # less what sampling gives

    def _say(self, name: str, chosen: bool, reason: str, **scores: float) -> None:
        self.decisions.append(Decision(name, chosen, reason, scores))
