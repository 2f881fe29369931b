"""Running a method on a job: on its usual nodes, or on the scores of a model that is only run."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastgda import arguments
from fastgda.graph.graph import Graph
from fastgda.graph.matrix import is_mostly_zeros
from fastgda.graph.odd_nodes import dormant_nodes
from fastgda.graph.relations import Relations
from fastgda.io.schema import Schema
from fastgda.labels.drawing import chances_of, examined
from fastgda.labels.given import Labels
from fastgda.labels.informing import inform
from fastgda.methods.base import Method, Outcome, Problem, Source, scored
from fastgda.methods.each_label import adapt_each_label
from fastgda.methods.signals import are_finite
from fastgda.methods.usual import logits_of_all, shares_of_usual, usual_source, without_odd_nodes
from fastgda.models.adapted import Adapted
from fastgda.models.foreign import Scores
from fastgda.models.predictor import Wrapper
from fastgda.models.profile import Profile
from fastgda.models.scorer import Output, Scorer
from fastgda.models.whole import WholeScorer
from fastgda.record import Sample
from fastgda.scale import batches, nodes, ranks
from fastgda.training.loop import Run


class Request(NamedTuple):
    """What the user asks for."""

    method: Method
    schemas: tuple[Schema, Schema]  # the model's and the graph's
    profile: Profile | None
    class_shares: Tensor | None


class Fitted(NamedTuple):
    """Logits are of this rank's shard, and the outcome's edits of the whole graph."""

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
    """`own` is this rank's shard, ready to be worked on, and `source` the whole and its shard."""
    usual, kept = without_odd_nodes(whole, own)
    chosen, trains = Sample.choose(usual.total_nodes), request.method.trains_model
    output, first = _scored_with_sample(scorer, usual, chosen, trains)
    before = output.logits if kept is None else scored(scorer, own, False).logits
    schema, shares = _checked(request, before, whole.x.shape[1])
    if source:
        arguments.check_labels(source[0].labels, before.shape[1])
    if shares is not None and kept is not None:
        shares = shares_of_usual(shares, before, ~dormant_nodes(whole, own), kept)

    labelled = source and usual_source(*source)
    problem = Problem(scorer, usual, output, labelled, shares, request.profile)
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
    sample = Sample.of(chosen, first, last)
    return Fitted(before, after, replace(outcome, edits=edits), sample, schema)


def fit_scores(request: Request, scorer: WholeScorer, run: Run) -> Fitted:
    before = scorer.logits
    schema, shares = _checked(request, before, scorer.graph.x.shape[1])
    output = Output(before[:, :0], before)
    problem = Problem(scorer, scorer.scored, output, None, shares, request.profile)
    outcome, chosen = _outcome(request.method, problem, run, schema), Sample.choose(len(before))
    pair = before, outcome.after.logits
    sample = Sample.of(chosen, *(logits[chosen].softmax(1) for logits in pair))
    return Fitted(*pair, outcome, sample, schema)


def fit_labels(
    request: Request,
    outcome: Outcome,
    graph: Graph,
    before: Tensor,
    after: Tensor,
    labels: Any,
    are_random: Any,
) -> tuple[Outcome, Tensor, Labels | None]:
    """What the labels make of the label-free `outcome`. Every rank does it for the whole graph."""
    with ranks.joined(None), batches.undivided():
        device, edits, model = graph.x.device, outcome.edits, outcome.model
        pair = (before.to(device), after.to(device))
        relations = Relations.of(graph, len(after), device)
        chances = partial(chances_of, pair[0], relations.plain())
        given = examined(labels, pair[0], chances, request.profile, are_random)
        if given is None:
            return outcome, after, None
        if not isinstance(model, Wrapper):
            raise ValueError("labels cannot be used when an image backbone is fine-tuned")
        is_by_node = len(after) == graph.num_nodes
        is_edited = edits.changes_edges or edits.factor is not None
        if is_edited:
            graph = edits.apply(graph)
            graph = replace(graph, is_thin=is_mostly_zeros(graph.x))
            relations = Relations.of(graph, len(after), device)
        elif not is_by_node:
            graph = Graph(pair[0][:, :0], graph.edge_index[:, :0], is_thin=False)
        found = inform(
            model,
            pair,
            graph if graph.x.is_floating_point() else replace(graph, x=graph.x.float()),
            relations,
            given,
            reads_own=isinstance(model, Adapted) and not is_edited,
            reads_features=not isinstance(model.predictor.model, Scores),
            class_shares=request.class_shares,
        )
    if request.profile is not None:
        request.profile.attach(found.model)
    decisions = *outcome.decisions, found.decision
    outcome = replace(outcome, model=found.model.to(after.device), decisions=decisions)
    return outcome, found.probabilities.to(after.device), found.labels.to(after.device)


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
        if (outcome := method.adapt(problem, run)).is_proposal:
            raise ValueError(
                f"{method.name} returned a proposal; return what Judge.decide makes of it"
            )
        return outcome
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
