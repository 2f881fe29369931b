"""The default method's settings."""

from dataclasses import dataclass

import torch

from fastgda.methods.auto.search import Search
from fastgda.methods.base import Method, Outcome, Problem
from fastgda.models.corrected import Corrected
from fastgda.models.network import Output
from fastgda.training.loop import Run
from fastgda.training.state import copy_into


@dataclass(frozen=True)
class Auto(Method):
    """Everything else is decided from the graph, and `result.report.decisions` says how.

    Attributes:
        rounds: Of self-training.
        restart: PageRank's restart, from near 0 (far-reaching smoothing) to 1 (none). By default it
            follows from how predictions agree along edges.
    """

    name = "auto"
    reads_embedding = False

    rounds: int = 6
    restart: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("at least 1", {"rounds": self.rounds >= 1})
        self._require(
            "None or in (0, 1]", {"restart": self.restart is None or 0 < self.restart <= 1}
        )

    @property
    def is_divisible(self) -> bool:
        return True

    @torch.no_grad()
    def adapt(self, problem: Problem, run: Run) -> Outcome:
        search = Search(problem, run, self.rounds, self.restart)
        correction, base = search.best(), problem.network.export()
        if correction is None:
            return Outcome(base, problem.before, decisions=tuple(search.decisions))
        embedding, logits = problem.before
        weight, mix, bias, restart = correction
        model = Corrected(base, len(weight), len(bias), restart, search.trust).to(bias)
        copy_into(
            dict(model.named_buffers(recurse=False)), {"weight": weight, "mix": mix, "bias": bias}
        )
        after = Output(embedding, search.scores(correction).lerp_(logits, 1 - search.trust))
        return Outcome(model.eval(), after, decisions=tuple(search.decisions))
