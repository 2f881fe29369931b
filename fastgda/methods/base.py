"""What a method is given, and what it gives back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from fastgda.graph.edits import GraphEdits
from fastgda.graph.features import Features
from fastgda.graph.graph import Graph
from fastgda.methods.decision import Decision
from fastgda.models.network import Network
from fastgda.models.profile import Profile
from fastgda.models.scorer import Noting, Output, Scorer
from fastgda.scale import ranks
from fastgda.training.loop import Run


class Source(NamedTuple):
    graph: Graph
    labels: Tensor  # (n,), negative where unlabelled

    def share(self) -> "Source":
        return Source(self.graph.share(), self.labels[ranks.share(len(self.labels))])

    def to(self, device: torch.device, dtype: torch.dtype) -> "Source":
        return Source(self.graph.to(device, dtype), self.labels.to(device))


@dataclass(frozen=True, eq=False)
class Problem:
    """Under ranks, node matrices here and in an `Outcome` have the rows of one share."""

    scorer: Noting
    graph: Graph
    before: Output  # the unadapted model on the graph
    source: Source | None = None
    class_shares: Tensor | None = None  # (C,) what the user expects of the target
    profile: Profile | None = None

    @property
    def prober(self) -> Scorer:
        """The scorer, where it can run on other features and edges."""
        assert isinstance(self.scorer, Scorer)
        return self.scorer

    @property
    def network(self) -> Network:
        """The scorer, for a method that `trains_model`."""
        assert isinstance(self.scorer, Network)
        return self.scorer


@dataclass(frozen=True, eq=False)
class Outcome:
    model: nn.Module  # called as model(x, edge_index, edge_weight=None)
    after: Output  # that model on the edited graph
    edits: GraphEdits = field(default_factory=GraphEdits)
    decisions: tuple[Decision, ...] = ()
    measures: dict[str, float] = field(default_factory=dict)  # the method's own figures


@dataclass(frozen=True)
class Method(ABC):
    """A method's settings, and the means to run it."""

    name: ClassVar[str]
    needs_source: ClassVar[bool] = False
    takes_shares: ClassVar[bool] = True
    trains_model: ClassVar[bool] = True  # if not, the embedding in `problem.before` has no columns

    @property
    def is_judged(self) -> bool:
        """Whether its result is a proposal for the judge, which can use a profile."""
        return False

    @property
    def is_divisible(self) -> bool:
        """Whether it reads node matrices only through `fastgda.scale`."""
        return False

    @abstractmethod
    def adapt(self, problem: Problem, run: Run) -> Outcome: ...

    def _require(self, rule: str, holds: dict[str, bool]) -> None:
        """Refuse the first setting for which `rule` does not hold."""
        for name, good in holds.items():
            if not good:
                value = getattr(self, name)
                raise ValueError(f"{type(self).__name__}: {name} must be {rule}, not {value!r}")

    def __post_init__(self) -> None:
        """No setting is a negative number or NaN, and counts are whole."""
        for setting in fields(self):
            value = getattr(self, setting.name)
            if isinstance(value, int | float):
                self._require("at least 0", {setting.name: value >= 0})
            if setting.type is int:
                self._require("a whole number", {setting.name: isinstance(value, int)})


@torch.no_grad()
def scored(scorer: Scorer, graph: Graph, with_embedding: bool) -> Output:
    if with_embedding:
        return scorer(graph)
    logits = scorer.score(graph, torch.arange(0)).logits
    return Output(logits[:, :0], logits)


@torch.no_grad()
def logits_after(model: nn.Module, graph: Graph, edits: GraphEdits) -> Tensor:
    """Of an adapted model on an edited graph, without building its features."""
    edited = edits.with_edges(graph)
    features = Features(graph.matrix, edits.factor, edits.basis)
    return Scorer(model, graph, device=graph.device).run(features, edited.adjacency).logits
