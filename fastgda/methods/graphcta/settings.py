"""GraphCTA's settings and their limits. `GraphCTA` explains each."""

from dataclasses import dataclass

from fastgda.methods.base import Method


@dataclass(frozen=True)
class Settings(Method):
    rounds: int = 2
    model_steps: int = 5
    feature_steps: int = 1
    edge_steps: int = 1
    model_rate: float = 5e-3
    weight_decay: float = 0.02
    feature_rate: float = 0.01
    edge_rate: float = 0.003
    momentum: float = 0.15
    temperature: float = 0.2
    contrast_weight: float = 0.1
    confidence: float = 0.9
    neighbours: int = 5
    attraction: float = 0.5
    repulsion: float = 0.5
    budget: float = 0.2
    candidates: int = 1
    vote_hops: int = 10
    negatives: int | None = 32
    search_every: int = 5
    exact_search: bool = False
    full_features: bool = False
    cuda_graphs: bool = True
    guard: bool = True
    warmup: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = ("momentum", "contrast_weight", "confidence", "budget")
        self._require("at most 1", {name: getattr(self, name) <= 1 for name in shares})
        positive = ("temperature", "neighbours", "vote_hops")
        self._require("positive", {name: getattr(self, name) > 0 for name in positive})
        has_negatives = self.negatives is None or self.negatives > 1
        self._require("None or at least 2", {"negatives": has_negatives})
