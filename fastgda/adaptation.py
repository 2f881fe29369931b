"""The entry point: check the inputs, run a method, and report."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fastgda import arguments
from fastgda.assessment.assessment import positive_class_of
from fastgda.assessment.thresholds import check_threshold
from fastgda.fitting import Request, fit_labels, fit_nodes, fit_scores
from fastgda.graph.checks import AnyGraph, check_values, checked_labels
from fastgda.graph.graph import fields_on
from fastgda.io.reading import Tally
from fastgda.io.schema import Schema, node_ids_of
from fastgda.labels.given import known_labels
from fastgda.methods.base import Method, Source
from fastgda.methods.signals import are_finite
from fastgda.models.adapted import base_of
from fastgda.models.convention import Stated
from fastgda.models.predictor import Call, OutputKind
from fastgda.models.profile import Profile
from fastgda.models.whole import WholeScorer
from fastgda.opening import opened
from fastgda.placement import among_ranks, divided, note_alone
from fastgda.prediction import probabilities_of
from fastgda.recording import record, vanished_classes
from fastgda.result import Result
from fastgda.scale import batches, ranks
from fastgda.training.checkpoint import Checkpoint
from fastgda.training.loop import Run, choose_device
from fastgda.training.plan import Job
from fastgda.training.round import Round


def adapt(
    model: Any,
    graph: AnyGraph,
    method: str | Method = "auto",
    *,
    profile: Profile | None = None,
    labels: Any = None,
    random_labels: bool | Tensor | None = None,
    threshold: float | None = None,
    positive_class: str | int | None = None,
    source: AnyGraph | None = None,
    call: Call | None = None,
    output: OutputKind | None = None,
    node_type: str | None = None,
    seed: int = 0,
    device: torch.device | str | None = None,
    embedding: str | None = None,
    class_shares: Sequence[float] | Tensor | None = None,
    checkpoint: str | Path | Checkpoint | None = None,
    memory_limit: float | None = None,
    batch_size: int | None = None,
    fast: bool = True,
    distributed: "bool | dist.ProcessGroup" = True,
    progress: bool | None = None,
    callback: Callable[[Round], None] | None = None,
) -> Result:
    """Adapt a trained model to an unlabelled graph.

    It never reads `graph.y`, and never changes `model`, `graph` or the global random state. The
    same seed on the same device gives the same result. The result of a judged method is adapted
    afresh from its base. Dormant and outlying nodes are scored, but take no part in the fit.

    Args:
        model: Any module that gives scores for the graph; an object with `predict_proba`; or the
            probabilities themselves, of shape (n, C) or (n,).
        graph: A `Data`, a `HeteroData`, or a `Batch` or list of graphs. Every field but `y` reaches
            the model. If both have `feature_names`, the columns of `x` are matched by name.
        method: A method's name, or its settings object, such as `GraphCTA(rounds=40)`.
        profile: From `fastgda.profile`; by default the model's own, if it carries one.
        labels: (n,) class numbers of some nodes of this graph, negative where unknown.
        random_labels: Whether they are a random sample. By default they count as one unless they
            show otherwise, or came from `result.to_label`. If only some are, an (n,) mask of those.
        threshold: The probability of `positive_class` at which you act, for the report.
        positive_class: Its name or number. By default the rarest.
        source: The labelled training graph, for a method that needs it.
        call: `call(model, graph)` gives the scores. By default, the model's arguments are matched
            with the graph's fields by name.
        output: "logits", "probabilities" or "multilabel". By default, what the scores show.
        node_type: The type that is scored in a `HeteroData`, if the model scores several.
        device: By default a GPU if the model or the graph is on one, and otherwise the CPU.
        embedding: The name of the layer whose output is the embedding. By default the embedding
            is the input of the model's last layer.
        class_shares: The share of each class that you expect in this graph, if you know it.
            Dormant nodes are not counted.
        checkpoint: A folder in which to save progress. The same call then resumes from it.
        memory_limit: The GiB that the job may take beyond its inputs; by default, what is free.
            A job that needs more runs in mini-batches, or else raises `MemoryError` at the start.
        batch_size: Nodes in a mini-batch. By default, batches are used only if memory is short.
        fast: Whether standard layers run on fastgda's kernels, and not by their own code.
        distributed: Whether the ranks that `torchrun` started share the job, or a process group
            that does. Each of them makes the same call, and each gets the whole result.
        progress: Whether to draw a bar; by default, on a terminal.
        callback: Called after each round with its figures.

    Returns:
        The adapted (n, C) probabilities, with the model that gives them and a report.

    Examples:
        >>> result = fastgda.adapt(model, target)
        >>> result.probabilities.shape
        torch.Size([600, 3])
    """
    started = time.perf_counter()
    method = arguments.resolved_method(method, source)
    if class_shares is not None and not method.takes_shares:
        raise ValueError(f'{method.name} cannot use class_shares; "auto" and "gmmda" can')
    profile = arguments.resolved_profile(profile, model, method)
    shares = None if class_shares is None else torch.as_tensor(class_shares)
    with Run(seed).isolated():
        job = opened(model, graph, Stated(call, output, node_type), source)
    job = job._replace(model=base_of(job.model))
    check_threshold(threshold)
    request = Request(method, (job.schema, Schema.of(job.store)), profile, shares)
    run = Run(seed, choose_device(device, *job.model.parameters(), job.graph.x), progress, callback)
    node_ids = node_ids_of(job.store, job.graph.num_nodes)
    if positive_class is not None and job.schema.class_names:
        positive_class_of(positive_class, job.schema.class_names, None, torch.empty(0))
    if labels is not None and "batch" not in job.graph.fields.of_nodes:
        known_labels(labels, job.graph.num_nodes, len(job.schema.class_names or ()) or None)
    with run.isolated(), ExitStack() as contexts:
        graphs = [job.graph]
        graphs += [] if source is None else [arguments.source_graph(source, job.schema, job.graph)]
        settings = [method, embedding, shares, profile, job.stated.output, fast]
        alone = contexts.enter_context(among_ranks(distributed, graphs, job.model, seed, *settings))
        for each in graphs[1:]:
            check_values(each, job.dtype)
        job.check()
        scorer = job.scorer(run.device, trains=method.trains_model, embedding=embedding, fast=fast)
        arguments.check_applies(
            method, scorer, any(each is not None for each in (profile, shares, labels, threshold))
        )
        if alone:
            note_alone(scorer, alone)
        if isinstance(scorer, WholeScorer):
            scorer.refuse_batches(batch_size)
            contexts.enter_context(ranks.joined(None))
            fitted, own = fit_scores(request, scorer, run), scorer.graph
        else:
            target, *others = graphs = [*map(scorer.reading, graphs)]
            labelled = None
            if source is not None:
                labelled = Source(others[0], checked_labels(source, others[0]))
            has_folder = ranks.is_first_with(str(getattr(checkpoint, "folder", checkpoint)))
            contexts.enter_context(divided(_job(method), scorer, graphs, memory_limit, batch_size))
            if ranks.world_size() == 1 and not has_folder:
                checkpoint = None  # ranks that repeat a job cannot all save it
            own, own_source = target.shard(), labelled and labelled.shard()
            data = [own, *(own_source or ())]
            contexts.enter_context(
                run.resumable(checkpoint, model=[job.model], data=data, settings=settings)
            )
            own = own.to(run.device, job.dtype)
            sources = labelled and own_source and (labelled, own_source.to(run.device, job.dtype))
            fitted = fit_nodes(request, scorer, run, target, own, sources)
            # A divided graph stays where the user has it.
            own = replace(target, is_thin=own.is_thin) if batches.is_divided() else own

        if not are_finite(fitted.after):
            raise ValueError(f"{method.name} ended with NaN or infinite scores on this graph")
        pair = [probabilities_of(logits, scorer.convention.is_multilabel) for logits in fitted[:2]]
        outcome = replace(fitted.outcome, edits=fitted.outcome.edits.to(own.device))
        before, after, given = pair[0], pair[1], None
        if labels is not None:
            outcome, after, given = fit_labels(
                request, outcome, own, before, after, labels, random_labels
            )
        fitted.schema.attach(outcome.model)
        names = fitted.schema.class_names or [*map(str, range(after.shape[1]))]
        # A copy, without the sparse patterns cached on it, and with the edges' data even if unread.
        kept = job.graph.fields.only([*own.fields.tensor_names(), "edge_attr", "edge_type"])
        original = replace(own, fields=fields_on(kept, own.device, job.dtype))
        schema, tally = fitted.schema, Tally.of(job.store)
        report = record(
            method, original, before, after, outcome, scorer, run, schema, tally, started
        )
        positive = positive_class_of(positive_class, names, profile, before)
        if given is None and shares is None:
            vanished = vanished_classes(after, profile, names)
            report = replace(report, input_cautions=(*report.input_cautions, *vanished))
        is_sure = positive_class is not None or profile is not None
        return Result(
            model=outcome.model,
            probabilities=after,
            probabilities_before=before,
            node_ids=node_ids if len(after) == own.num_nodes else node_ids_of(None, len(after)),
            feature_names=fitted.schema.feature_names,
            report=replace(
                report, threshold=threshold, positive_class=names[positive] if is_sure else None
            ),
            edits=outcome.edits,
            original=original,
            sample=fitted.sample,
            labels=given,
        )


def _job(method: Method) -> Job:
    """Its peak memory is known with the default settings, for any rounds but none."""
    changed = {each.name for each in fields(method) if getattr(method, each.name) != each.default}
    has_defaults = changed <= {"rounds"} and bool(getattr(method, "rounds", None))
    return Job(method.name, has_defaults, method.is_divisible, method.cost)
