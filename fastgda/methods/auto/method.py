"""The default method: self-training on a frozen model, under the judge."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastgda.methods.auto.self_training import OPINIONS, SelfTraining
from fastgda.methods.auto.voting import NAME, Voting
from fastgda.methods.auto.walks import walk_on
from fastgda.methods.base import Method, Outcome, Problem
from fastgda.methods.judge import HiddenColumns, Judge
from fastgda.models.scorer import Output, Scorer
from fastgda.training.cost import Cost
from fastgda.training.loop import Run

_RESTART = 0.05


@dataclass(frozen=True)
class Auto(Method):
    """Correct the scores of a frozen model, as far as hidden feature columns confirm a gain.

    Attributes:
        rounds: Of self-training.
        restart: PageRank's restart, from near 0 (far-reaching smoothing) to 1 (none). None is 0.05.
            How much weight the smoothed scores get is decided from the graph.

    Examples:
        >>> result = fastgda.adapt(model, target, fastgda.Auto(restart=0.2))
    """

    name = "auto"
    cost = Cost(1.8, 32, 7, backward=False, features=1, sorting=78)
    trains_model = False
    is_judged = is_divisible = True

    rounds: int = 5
    restart: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("at least 1", {"rounds": self.rounds >= 1})
        self._require(
            "None or in (0, 1]", {"restart": self.restart is None or 0 < self.restart <= 1}
        )

    @torch.no_grad()
    def adapt(self, problem: Problem, run: Run) -> Outcome:
        if not isinstance(problem.scorer, Scorer):
            voting = Voting()
            return Judge(NAME).decide(problem, run, voting.propose, voting.weigh)
        walk = walk_on(problem.graph, self.restart or _RESTART)
        weights = problem.before.logits.new_zeros(self.rounds, len(OPINIONS))

        def propose(problem: Problem, own: Tensor, evidence: HiddenColumns | None) -> Outcome:
            trainer = SelfTraining(problem, own, walk, weights, evidence)
            run.train("self-training", trainer, self.rounds)
            correction, proposed = trainer.proposal()
            parts = zip(OPINIONS, (weights[-1] / weights[-1].sum()).tolist(), strict=True)
            measures = {f"weight_of_{name}": part for name, part in parts} | walk.measures()
            after = Output(problem.before.embedding, proposed)
            return Outcome(correction, after, measures=measures)

        limit = problem.profile.rehearsal_limit if problem.profile else 1.0
        return Judge("self-training", limit).decide(problem, run, propose)
