"""The default method's settings."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from fastgda.graph.neighbours import Neighbours
from fastgda.methods.auto.self_training import OPINIONS, SelfTraining
from fastgda.methods.base import Method, Outcome, Problem
from fastgda.methods.judge import HiddenColumns, Judge
from fastgda.models.scorer import Output
from fastgda.training.loop import Run

_RESTART = 0.05


@dataclass(frozen=True)
class Auto(Method):
    """Correct the scores of a frozen model, as far as hidden feature columns confirm a gain.

    Attributes:
        rounds: Of self-training.
        restart: PageRank's restart, from near 0 (far-reaching smoothing) to 1 (none). None is 0.05.
            How much weight the smoothed scores get is decided from the graph.
    """

    name = "auto"
    trains_model = False

    rounds: int = 5
    restart: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("at least 1", {"rounds": self.rounds >= 1})
        self._require(
            "None or in (0, 1]", {"restart": self.restart is None or 0 < self.restart <= 1}
        )

    @property
    def is_judged(self) -> bool:
        return True

    @property
    def is_divisible(self) -> bool:
        return True

    @torch.no_grad()
    def adapt(self, problem: Problem, run: Run) -> Outcome:
        graph, logits = problem.graph, problem.before.logits
        neighbours = cache(lambda: Neighbours(graph.edge_index, graph.edge_weight, logits))
        weights, restart = logits.new_zeros(self.rounds, len(OPINIONS)), self.restart or _RESTART

        def propose(problem: Problem, own: Tensor, evidence: HiddenColumns | None) -> Outcome:
            trainer = SelfTraining(problem, own, neighbours(), restart, weights, evidence)
            run.train("self-training", trainer, self.rounds)
            correction, proposed = trainer.proposal()
            parts = zip(OPINIONS, (weights[-1] / weights[-1].sum()).tolist(), strict=True)
            measures = {f"weight_of_{name}": part for name, part in parts}
            after = Output(problem.before.embedding, proposed)
            return Outcome(correction, after, measures=measures)

        limit = problem.profile.rehearsal_limit if problem.profile else 1.0
        return Judge("self-training", limit).decide(problem, run, propose)
