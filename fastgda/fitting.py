"""Running a method on a job: on its usual nodes, or on the scores of a model that is only run."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from fastgda import arguments
from fastgda.graph.graph import Graph
from fastgda.graph.odd_nodes import dormant_nodes
from fastgda.io.schema import Schema
from fastgda.methods.base import Method, Outcome, Problem, Source, scored
from fastgda.methods.labels import adapt_each_label
from fastgda.methods.signals import are_finite
from fastgda.methods.usual import logits_of_all, shares_of_usual, usual_source, without_odd_nodes
from fastgda.models.profile import Profile
from fastgda.models.scorer import Output, Scorer
from fastgda.models.whole import WholeScorer
from fastgda.report import Sample
from fastgda.scale import nodes
from fastgda.training.loop import Run


class Request(NamedTuple):
    """What the user asks for."""

    method: Method
    schemas: tuple[Schema, Schema]  # the model's and the graph's
    profile: Profile | None
    class_shares: Tensor | None


class Fitted(NamedTuple):
    """Logits are of this rank's share, and the outcome's edits of the whole graph."""

    before: Tensor
    after: Tensor
    outcome: Outcome
    sample: Sample
    schema: Schema


def fit_nodes(
    request: Request,
    scorer: Scorer,
    run: Run,
    whole: Graph,
    own: Graph,
    source: tuple[Source, Source] | None,
) -> Fitted:
    """`own` is this rank's share, ready to be worked on, and `source` the whole and its share."""
    usual, kept = without_odd_nodes(whole, own)
    chosen, trains = Sample.choose(usual.total_nodes), request.method.trains_model
    output, first = _scored_with_sample(scorer, usual, chosen, trains)
    before = output.logits if kept is None else scored(scorer, own, False).logits
    schema, shares = _checked(request, before, whole.x.shape[1])
    if source:
        arguments.check_labels(source[0].labels, before.shape[1])
    if shares is not None and kept is not None:
        shares = shares_of_usual(shares, before, ~dormant_nodes(whole, own), kept)

    problem = Problem(
        scorer, usual, output, source and usual_source(*source), shares, request.profile
    )
    outcome = _outcome(request.method, problem, run, schema)
    last = nodes.take(outcome.after.embedding, chosen) if trains else first
    edits, after = outcome.edits.joined(usual), outcome.after.logits
    if kept is not None:
        edits, chosen = edits.lifted(whole, kept), kept.nonzero()[:, 0].cpu()[chosen]
        after = logits_of_all(outcome, whole, own, edits)
        scorer.note(
            f"{int((~kept).sum()):,} dormant or outlying nodes were scored, "
            "but took no part in the fit."
        )
    return Fitted(
        before, after, replace(outcome, edits=edits), Sample.of(chosen, first, last), schema
    )


def fit_scores(request: Request, scorer: WholeScorer, run: Run) -> Fitted:
    before = scorer.logits
    schema, shares = _checked(request, before, scorer.graph.x.shape[1])
    problem = Problem(
        scorer, scorer.scored, Output(before[:, :0], before), None, shares, request.profile
    )
    outcome, chosen = _outcome(request.method, problem, run, schema), Sample.choose(len(before))
    pair = before, outcome.after.logits
    sample = Sample.of(chosen, *(logits[chosen].softmax(1) for logits in pair))
    return Fitted(*pair, outcome, sample, schema)


def _checked(request: Request, logits: Tensor, features: int) -> tuple[Schema, Tensor | None]:
    """The names of the result, and the class shares."""
    if not are_finite(logits):
        raise ValueError("the model gives NaN or infinite scores on this graph")
    _, schemas, profile, shares = request
    arguments.check_profile(profile, features, logits.shape[1])
    schema = arguments.completed_schema(*schemas, logits.shape[1])
    return schema, None if shares is None else arguments.checked_shares(shares, logits)


def _outcome(method: Method, problem: Problem, run: Run, schema: Schema) -> Outcome:
    if not problem.scorer.convention.is_multilabel:
        return method.adapt(problem, run)
    numbers = [f"label {number}" for number in range(problem.before.logits.shape[1])]
    return adapt_each_label(method, problem, run, schema.class_names or numbers)


@torch.no_grad()
def _scored_with_sample(
    scorer: Scorer, graph: Graph, chosen: Tensor, with_embedding: bool
) -> tuple[Output, Tensor]:
    """The model's output, and the embeddings of the `chosen` nodes."""
    if with_embedding:
        return (output := scorer(graph)), nodes.take(output.embedding, chosen)
    sample, logits = scorer.score(graph, chosen)
    return Output(logits[:, :0], logits), sample
