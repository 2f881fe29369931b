"""Independent labels: a method runs on each as a task with two classes."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.methods.base import Method, Outcome, Problem
from fastgda.models.adapted import Adapted, EachLabel, two_classes
from fastgda.models.foreign import Scores
from fastgda.models.predictor import Predictor
from fastgda.models.scorer import Noting, Output, Scorer
from fastgda.training.loop import Run


def adapt_each_label(method: Method, problem: Problem, run: Run, names: list[str]) -> Outcome:
    answers: list[Any] = []
    heads, columns, decisions = [], [], []
    kind = _OneLabel if isinstance(problem.scorer, Scorer) else _Unprobed
    for label, name in enumerate(names):
        before = Output(problem.before.embedding, two_classes(problem.before.logits, label))
        view = kind(problem.scorer, label, answers)
        outcome = method.adapt(replace(problem, scorer=view, before=before), run)
        head = outcome.model
        if not isinstance(head, Adapted):
            head = Adapted(view.export(), num_classes=2, weight=0.0).to(before.logits)
        heads.append(head)
        columns.append(outcome.after.logits[:, 1] - outcome.after.logits[:, 0])
        decisions += [replace(each, name=f"{each.name} for {name}") for each in outcome.decisions]
    model = EachLabel(problem.scorer.export(), *heads).eval()
    after = Output(problem.before.embedding, torch.stack(columns, 1))
    return Outcome(model, after, decisions=tuple(decisions))


class _Unprobed(Noting):
    """Its module stands for the label's scores, since the model is kept only once."""

    def __init__(self, scorer: Any, label: int, answers: list[Any]) -> None:
        Noting.__init__(self)
        self._predictor = Predictor(Scores())
        self._scorer, self._label, self._answers, self._asked = scorer, label, answers, 0


class _OneLabel(_Unprobed, Scorer):
    """Every label hides the same columns and so asks the same, and the model runs only once."""

    def score(self, graph: Graph, chosen: Tensor) -> Output:
        logits = self._answer(lambda: self._scorer.score(graph, chosen).logits)
        return Output(logits[:0], logits)

    def logits_alone(self, x: Tensor, is_weighted: bool) -> Tensor | None:
        return self._answer(lambda: self._scorer.logits_alone(x, is_weighted))

    def _answer(self, ask: Any) -> Any:
        if self._asked == len(self._answers):
            self._answers.append(ask())
        logits, self._asked = self._answers[self._asked], self._asked + 1
        return None if logits is None else two_classes(logits, self._label)
