"""GMM-DA's settings and their limits. `GMMDA` explains each."""

from dataclasses import dataclass
from typing import Literal

from fastgda.methods.base import Method


@dataclass(frozen=True)
class Settings(Method):
    rounds: int = 8
    steps: int = 5
    learning_rate: float = 3e-3
    weight_decay: float = 1e-4
    source_weight: float = 1.0
    domain_weight: float = 0.5
    graph_weight: float = 1.0
    label_weight: float = 2.0
    prior: Literal["mixture", "gaussian"] = "mixture"
    analyser: bool = True
    latent: int = 256
    neighbours: int = 10
    hops: int = 3
    spread: float = 0.97
    anchor: float = 0.5
    balance: float = 3.0
    finetune_steps: int = 0
    finetune_rate: float = 1e-5
    batch_size: int = 16
    guard: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require('"mixture" or "gaussian"', {"prior": self.prior in ("mixture", "gaussian")})
        self._require("at most 1", {"spread": self.spread <= 1, "anchor": self.anchor <= 1})
        self._require("at least 2", {"latent": self.latent > 1, "batch_size": self.batch_size > 1})
        others = self.domain_weight + self.graph_weight + self.label_weight
        self._require(
            "positive if the other weights are 0",
            {"source_weight": self.source_weight + others > 0},
        )
