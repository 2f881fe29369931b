"""Stopping a run that has lost touch with the model it started from."""

import torch
from torch import Tensor

from fastgda.methods.base import Decision
from fastgda.methods.signals import are_finite, kappa

_LEAST_AGREEMENT = 0.5
_PATIENCE = 3  # rounds: Adam's first steps can overshoot and come back


class Guard:
    """Self-training that helps keeps most answers; one that collapses rewrites them for good."""

    def __init__(self, before: Tensor) -> None:
        self.before = before
        self.low_rounds = torch.tensor(0)  # in a row; a tensor, so that it is saved as state

    def watch(self, logits: Tensor) -> float:
        """Call after each round. Returns the agreement."""
        agreement = self._agreement(logits)
        self.low_rounds.add_(1).mul_(agreement < _LEAST_AGREEMENT)
        if not are_finite(logits):
            self.low_rounds.fill_(_PATIENCE)
        return agreement

    @property
    def fired(self) -> bool:
        return bool(self.low_rounds >= _PATIENCE)

    def decide(self, name: str, logits: Tensor) -> Decision:
        """Whether to keep the run that ended with `logits`."""
        agreement = self._agreement(logits)
        kept = agreement >= _LEAST_AGREEMENT and not self.fired
        verdict = "so it was kept" if kept else "after a collapse, so it was rolled back"
        reason = f"Its answers' agreement with the unadapted model is {agreement:.2f}, {verdict}."
        return Decision(name, kept, reason, {"kappa": agreement})

    def _agreement(self, logits: Tensor) -> float:
        return kappa(self.before, logits) if are_finite(logits) else 0.0
