"""What the baselines share: a trainer whose round is one function, and two settings."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from fastgda.methods.base import Method, Outcome, Problem
from fastgda.methods.variables import Variables
from fastgda.models.scorer import Output
from fastgda.training.cost import TRAINING
from fastgda.training.loop import Run
from fastgda.training.state import State


@dataclass(frozen=True)
class Steps:
    variables: Variables
    take: Callable[[], None]

    def step(self, index: int) -> dict[str, Tensor]:
        self.take()
        return self.variables.figures

    def state(self) -> State:
        return self.variables.state()


@dataclass(frozen=True)
class Tuning(Method):
    """A method that only fine-tunes the model, by one Adam step a round."""

    cost = TRAINING
    takes_shares = False
    keeps_head: ClassVar[bool] = False

    rounds: int = 30
    learning_rate: float = 1e-3

    @abstractmethod
    def objective(self, problem: Problem) -> Callable[[Output], Tensor]: ...

    def adapt(self, problem: Problem, run: Run) -> Outcome:
        variables, objective = Variables(problem), self.objective(problem)
        variables.free_model(self.learning_rate, 0, self.keeps_head)

        def take() -> None:
            variables.train_model(lambda x, edges: objective(problem.network.run(x, edges)), 1)

        run.train(self.name, Steps(variables, take), self.rounds)
        return variables.outcome()
