"""GraphCTA under the judge."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fastgda.methods.base import Outcome, Problem
from fastgda.methods.graphcta.settings import Settings
from fastgda.methods.graphcta.trainer import Alternation
from fastgda.methods.judge import Judge
from fastgda.methods.shares import estimated_shares, sample_bias
from fastgda.methods.signals import are_finite, sampled, std
from fastgda.models.adapted import Retrained
from fastgda.models.scorer import Output
from fastgda.training.cost import Cost
from fastgda.training.loop import Run


@dataclass(frozen=True)
class GraphCTA(Settings):
    """The paper's symbols are in brackets. `GraphCTA.exact()` turns off every shortcut.

    Attributes:
        rounds: Rounds of the three kinds of step.
        model_steps: Per round; 0 turns off model adaptation.
        feature_steps: Per round; with `edge_steps`, 0 turns off graph adaptation.
        edge_steps: Per round.
        model_rate: Adam's learning rate.
        feature_rate: The length of a step of ΔX, as a share of the features' size.
        edge_rate: The root mean square of a step of ΔA.
        momentum: The share of new values in the memory banks (γ).
        temperature: Of the InfoNCE loss (τ).
        contrast_weight: The InfoNCE loss's share of the model loss (λ).
        confidence: The probability above which a node trains the graph (ω).
        neighbours: Positives per node in the graph loss (K).
        attraction: The weight of the positives (α·nK).
        repulsion: The weight of the negatives (β·n²).
        budget: The most edges to flip, as a share of the graph's edges.
        candidates: Nearest neighbours per node that may become edges.
        vote_hops: How far the vote for a pseudo-label reaches; the paper's is 1.
        negatives: Sampled InfoNCE negatives, or None for all.
        search_every: Rounds between searches for the positives; 0 searches in every step.
        exact_search: Whether to search a large bank exactly too.
        full_features: Whether ΔX is a full matrix even where two thin factors can stand for it.
        cuda_graphs: Whether to record a round once and replay it, on a GPU.
        guard: Whether the judge decides how much of the result to take. The paper takes all.
        warmup: Whether the first round's steps grow to `model_rate`. Adam's first steps move every
            weight at once, which can wreck a model that sums its neighbours.

    Examples:
        >>> result = fastgda.adapt(model, target, fastgda.GraphCTA(rounds=1, edge_steps=0))
    """

    name = "graphcta"
    cost = Cost(5.5, 100, 10, features=1)
    takes_shares = False
    is_divisible = True

    @property
    def is_judged(self) -> bool:
        return self.guard

    @classmethod
    def exact(cls, **settings: Any) -> "GraphCTA":
        """The paper's equations: all negatives, an exact search in every step, and a full ΔX."""
        exact = cls(
            vote_hops=1, negatives=None, search_every=0, exact_search=True, full_features=True
        )
        gradual = replace(
            exact, rounds=12, model_steps=3, model_rate=2e-3, momentum=0.05, warmup=False
        )
        return replace(gradual, **settings)

    def adapt(self, problem: Problem, run: Run) -> Outcome:
        if not self.guard:
            return self._train(problem, run)
        # The graph's steps change little beside the model's, so a rehearsal does without them.
        rehearsed = replace(self, feature_steps=0, edge_steps=0) if self.model_steps else self

        def propose(problem: Problem, own: Tensor, evidence: object) -> Outcome:
            return _uneven((rehearsed if evidence else self)._train(problem, run), own)

        return Judge("GraphCTA").decide(problem, run, propose)

    def _train(self, problem: Problem, run: Run) -> Outcome:
        trainer = Alternation(self, problem)
        run.train(self.name, trainer, self.rounds)
        return trainer.variables.outcome()


@torch.no_grad()
def _uneven(outcome: Outcome, own: Tensor) -> Outcome:
    """GraphCTA's sharpening makes the classes even. This gives them their estimated shares again,
    and the logits the deviation of the model's `own`."""
    (embedding, logits), own = outcome.after, sampled(own)
    proposal = Retrained(outcome.model, logits.shape[1]).to(logits)
    if are_finite(logits):
        scale = std(own) / std(sample := sampled(logits))
        proposal.calibration.scale.copy_(scale)
        proposal.calibration.bias.copy_(sample_bias(scale * sample, estimated_shares(own, sample)))
    return replace(outcome, model=proposal, after=Output(embedding, proposal.calibration(logits)))
