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
from fastgda.models.adapted import Retrained
from fastgda.models.network import Network
from fastgda.models.predictor import Inputs
from fastgda.models.profile import Profile
from fastgda.models.scorer import Noting, Output, Scorer
from fastgda.scale import ranks
from fastgda.training.cost import FORWARD, Cost
from fastgda.training.loop import Run


class Source(NamedTuple):
    graph: Graph
    labels: Tensor  # (n,), negative where unlabelled

    def shard(self) -> "Source":
        return Source(self.graph.shard(), self.labels[ranks.shard(len(self.labels))])

    def to(self, device: torch.device, dtype: torch.dtype) -> "Source":
        return Source(self.graph.to(device, dtype), self.labels.to(device))


@dataclass(frozen=True, eq=False)
class Problem:
    """What a method is given. Under ranks, node matrices have the rows of one shard.

    Attributes:
        graph: With `x` (n, d), `edge_index` (2, E) and `edge_weight`, and without labels.
        before: The unadapted model's `embedding` (n, h) and `logits` (n, C) on it.
        source: The source's `graph` and `labels`, for a method that `needs_source`.
        class_shares: (C,) if the user has given them.

    Examples:
        >>> def mean_probabilities(problem: fastgda.Problem):
        ...     return problem.before.logits.softmax(1).mean(0)
    """

    scorer: Noting
    graph: Graph
    before: Output
    source: Source | None = None
    class_shares: Tensor | None = None
    profile: Profile | None = None

    @property
    def prober(self) -> Scorer:
        """The scorer, where it can run on other features and edges."""
        if not isinstance(self.scorer, Scorer):
            raise ValueError("this method must run the model, which scores only the whole graph")
        return self.scorer

    @property
    def network(self) -> Network:
        """A private copy of the model, for a method that `trains_model`.

        `network(graph)` gives its output with gradients, and `export()` a module for the result.
        """
        assert isinstance(self.scorer, Network)
        return self.scorer


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a method gives back.

    Attributes:
        model: The adapted model, or for the judge a proposal: a module that is called as
            `proposal(logits, graph)` and gives (n, C) logits.
        after: Its output on the graph, with any `edits`.

    Examples:
        >>> def propose(problem, logits, evidence):
        ...     return fastgda.Outcome.retrained(problem)
    """

    model: nn.Module
    after: Output
    edits: GraphEdits = field(default_factory=GraphEdits)
    decisions: tuple[Decision, ...] = ()
    measures: dict[str, float] = field(default_factory=dict)  # the method's own figures
    is_proposal: bool = False  # if so, its model means nothing without the judge

    @classmethod
    @torch.no_grad()
    def proposing(cls, proposal: nn.Module, problem: Problem, logits: Tensor) -> "Outcome":
        """The outcome of a module that corrects the model's `logits`."""
        graph = problem.graph
        inputs = Inputs(graph.x, graph.edge_index, graph.edge_weight, graph.fields)
        after = Output(problem.before.embedding, proposal.eval()(logits, inputs))
        return cls(proposal, after, is_proposal=True)

    @classmethod
    @torch.no_grad()
    def retrained(cls, problem: Problem) -> "Outcome":
        """The outcome of `problem.network` as it now is, as a proposal."""
        after = problem.network(problem.graph)
        proposal = Retrained(problem.network.export(), after.logits.shape[1]).to(after.logits)
        return cls(proposal, after, is_proposal=True)


@dataclass(frozen=True)
class Method(ABC):
    """A method's settings, and the means to run it. Subclass it as a frozen dataclass.

    The manual's page on adding a method has a whole example.

    Attributes:
        name: For the report.
        trains_model: Whether it needs `problem.network` and the embedding.
        needs_source: Whether it needs `problem.source`.
        takes_shares: Whether it can use `problem.class_shares`, as the judge does.
        cost: Its memory, for the plan.

    Examples:
        >>> class Nothing(fastgda.Method):
        ...     name = "nothing"
        ...     def adapt(self, problem, run):
        ...         return fastgda.Outcome(problem.scorer.export(), problem.before)
        >>> fastgda.adapt(model, target, Nothing()).report.predictions_changed
        0
    """

    name: ClassVar[str]
    needs_source: ClassVar[bool] = False
    cost: ClassVar[Cost] = FORWARD
    takes_shares: ClassVar[bool] = True
    trains_model: ClassVar[bool] = True

    @property
    def is_judged(self) -> bool:
        """Whether its result is a proposal for the judge, which can use a profile."""
        return False

    @property
    def is_divisible(self) -> bool:
        """Whether it reads node matrices only through `fastgda.scale`."""
        return False

    @abstractmethod
    def adapt(self, problem: Problem, run: Run) -> Outcome:
        """Torch's random state is seeded, and autograd is on."""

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
