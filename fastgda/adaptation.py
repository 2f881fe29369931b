"""The entry point: check the inputs, run a method, and report."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch_geometric.data import Data

from fastgda import arguments
from fastgda.graph.checks import check_values, unread_graph
from fastgda.graph.graph import Graph
from fastgda.graph.odd_nodes import dormant_nodes
from fastgda.io.reading import Tally
from fastgda.io.schema import Schema, node_ids_of
from fastgda.methods.base import Method, Problem, scored
from fastgda.methods.signals import are_finite
from fastgda.methods.usual import logits_of_all, shares_of_usual, usual_source, without_odd_nodes
from fastgda.models.adapted import base_of
from fastgda.models.copying import working_type
from fastgda.models.network import Network
from fastgda.models.profile import Profile
from fastgda.models.scorer import Output, Scorer
from fastgda.placement import among_ranks, divided, note_alone
from fastgda.report import Sample
from fastgda.report.record import record
from fastgda.result import Result
from fastgda.scale import batches, nodes, ranks
from fastgda.training.checkpoint import Checkpoint
from fastgda.training.loop import Round, Run, choose_device
from fastgda.training.plan import Job
from fastgda_kernels.dense import softmax


def adapt(
    model: nn.Module,
    graph: Data,
    method: str | Method = "auto",
    *,
    profile: Profile | None = None,
    source: Data | None = None,
    seed: int = 0,
    device: torch.device | str | None = None,
    embedding: str | None = None,
    class_shares: Sequence[float] | Tensor | None = None,
    checkpoint: str | Path | Checkpoint | None = None,
    memory_limit: float | None = None,
    batch_size: int | None = None,
    distributed: "bool | dist.ProcessGroup" = True,
    progress: bool | None = None,
    callback: Callable[[Round], None] | None = None,
) -> Result:
    """Adapt a trained model to an unlabelled graph.

    It never reads `graph.y`, and never changes `model`, `graph` or the global random state. The
    same seed on the same device gives the same result. The result of a judged method is adapted
    afresh from its base. Dormant and outlying nodes are scored, but take no part in the fit.

    Args:
        model: Any module called as `model(x, edge_index[, edge_weight])` that gives logits,
            log-probabilities or one binary logit per node.
        graph: Dense or sparse `x`, with `edge_index` and `edge_weight` if it has them. If
            both it and the model have `feature_names`, its columns are matched by name.
        method: A method's name, or its settings object, such as `GraphCTA(rounds=40)`.
        profile: From `fastgda.profile`; by default the model's own, if it carries one.
        source: The labelled training graph, for a method that needs it.
        device: By default a GPU if the model or the graph is on one, and otherwise the CPU.
        embedding: The name of the layer whose output is the embedding. By default the embedding
            is the input of the model's last layer.
        class_shares: The share of each class that you expect in this graph, if you know it.
            Dormant nodes are not counted.
        checkpoint: A folder in which to save progress. The same call then resumes from it.
        memory_limit: The GiB that the job may take beyond its inputs; by default, what is free.
            A job that needs more runs in mini-batches, or else raises `MemoryError` at the start.
        batch_size: Nodes in a mini-batch. By default, batches are used only if memory is short.
        distributed: Whether the ranks that `torchrun` started share the job, or a process group
            that does. Each of them makes the same call, and each gets the whole result.
        progress: Whether to draw a bar; by default, on a terminal.
        callback: Called after each round with its figures.
    """
    started = time.perf_counter()
    method, dtype = arguments.resolved_method(method, source), working_type(model)
    if class_shares is not None and not method.takes_shares:
        raise ValueError(f'{method.name} cannot use class_shares; "auto" and "gmmda" can')
    profile = arguments.resolved_profile(profile, model, method)
    schema, model = Schema.of(model).completed_by(Schema.of(source)), base_of(model)
    device = choose_device(device, *model.parameters(), getattr(graph, "x", None))
    run = Run(seed, device, progress, callback)
    with run.isolated(), ExitStack() as contexts:
        target = unread_graph(schema.matched(graph))
        node_ids = node_ids_of(graph, target.num_nodes)
        labelled = None if source is None else arguments.checked_source(source, schema, target)
        graphs = [target] if labelled is None else [target, labelled.graph]
        shares = None if class_shares is None else torch.as_tensor(class_shares)
        settings = [method, embedding, shares, profile]

        alone = contexts.enter_context(among_ranks(distributed, graphs, model, seed, *settings))
        for each in graphs:
            check_values(each, dtype)
        scorer = (Network if method.trains_model else Scorer)(model, target, embedding, device)
        if alone:
            note_alone(scorer, alone)
        has_folder = ranks.is_first_with(str(getattr(checkpoint, "folder", checkpoint)))
        contexts.enter_context(divided(_job(method), scorer, graphs, memory_limit, batch_size))
        if ranks.count() == 1 and not has_folder:  # ranks that repeat a job cannot all save it
            checkpoint = None
        own, own_source = target.share(), labelled and labelled.share()
        data = [own, *(own_source or ())]
        contexts.enter_context(
            run.resumable(checkpoint, model=[model], data=data, settings=settings)
        )

        own = own.to(device, dtype)
        usual, kept = without_odd_nodes(target, own)
        chosen = Sample.choose(usual.total_nodes)
        output, first = _scored_with_sample(scorer, usual, chosen, method.trains_model)
        before = output.logits if kept is None else scored(scorer, own, False).logits
        if not are_finite(before):
            raise ValueError("the model gives NaN or infinite scores on this graph")
        schema = arguments.completed_schema(schema, Schema.of(graph), classes := before.shape[1])
        arguments.check_profile(profile, target.x.shape[1], classes)
        if labelled and own_source:
            arguments.check_labels(labelled.labels, classes)
            own_source = usual_source(labelled, own_source.to(device, dtype))
        shares = None if shares is None else arguments.checked_shares(shares, before)
        if shares is not None and kept is not None:
            shares = shares_of_usual(shares, before, ~dormant_nodes(target, own), kept)

        outcome = method.adapt(Problem(scorer, usual, output, own_source, shares, profile), run)
        last = nodes.take(outcome.after.embedding, chosen) if method.trains_model else first
        edits, after = outcome.edits.joined(usual), outcome.after.logits
        if kept is not None:
            edits, chosen = edits.lifted(target, kept), kept.nonzero()[:, 0].cpu()[chosen]
            after = logits_of_all(outcome, target, own, edits)
            scorer.note(
                f"{int((~kept).sum()):,} dormant or outlying nodes were scored, "
                "but took no part in the fit."
            )
        if not are_finite(after):
            raise ValueError(f"{method.name} ended with NaN or infinite scores on this graph")
        schema.attach(outcome.model)
        before, after = _probabilities(before), _probabilities(after)
        # Without the sparse patterns cached on it. A divided graph stays where the user has it.
        original = replace(target if batches.is_divided() else own)
        outcome, notes = replace(outcome, edits=edits.to(original.device)), scorer.notes
        return Result(
            model=outcome.model,
            probabilities=after,
            probabilities_before=before,
            node_ids=node_ids,
            feature_names=schema.feature_names,
            report=record(
                method,
                original,
                before,
                after,
                outcome,
                notes,
                run,
                schema,
                Tally.of(graph),
                started,
            ),
            edits=outcome.edits,
            original=original,
            sample=Sample.of(chosen, first, last),
        )


def predict(
    model: nn.Module,
    graph: Data,
    *,
    device: torch.device | str | None = None,
    memory_limit: float | None = None,
    batch_size: int | None = None,
) -> Tensor:
    """The (n, C) class probabilities of any model on a graph, computed on the fast kernels.

    The options are those of `adapt`. It runs in this process alone, even under `torchrun`.
    """
    return _probabilities(predict_logits(model, graph, device, memory_limit, batch_size))


def predict_logits(
    model: nn.Module,
    graph: Data,
    device: torch.device | str | None = None,
    memory_limit: float | None = None,
    batch_size: int | None = None,
) -> Tensor:
    dtype = working_type(model)
    run = Run(device=choose_device(device, *model.parameters(), getattr(graph, "x", None)))
    with run.isolated():
        target = unread_graph(Schema.of(model).matched(graph))
        check_values(target, dtype)
        scorer = Scorer(model, target, device=run.device)
        job = Job("predict", has_defaults=True, is_divisible=True)
        with divided(job, scorer, [target], memory_limit, batch_size):
            return scored(scorer, target.to(run.device, dtype), False).logits


@torch.no_grad()
def _scored_with_sample(
    scorer: Scorer, graph: Graph, chosen: Tensor, with_embedding: bool
) -> tuple[Output, Tensor]:
    """The model's output, and the embeddings of the `chosen` nodes."""
    if with_embedding:
        return (output := scorer(graph)), nodes.take(output.embedding, chosen)
    sample, logits = scorer.score(graph, chosen)
    return Output(logits[:, :0], logits), sample


def _probabilities(logits: Tensor) -> Tensor:
    return ranks.gather(nodes.mapped(softmax, logits.detach()))


def _job(method: Method) -> Job:
    """Its peak memory is known with the default settings, for any rounds but none."""
    changed = {each.name for each in fields(method) if getattr(method, each.name) != each.default}
    has_defaults = changed <= {"rounds"} and bool(getattr(method, "rounds", None))
    return Job(method.name, has_defaults, method.is_divisible)
