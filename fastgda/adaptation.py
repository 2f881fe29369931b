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

from fastgda.arguments import checked_shares, checked_source, completed_schema, resolved_method
from fastgda.graph.checks import check_values, unread_graph
from fastgda.graph.graph import Graph
from fastgda.io.schema import Schema, node_ids_of
from fastgda.methods.base import Method, Problem, Source
from fastgda.methods.signals import are_finite
from fastgda.models.copying import working_type
from fastgda.models.network import Network, Output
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
    same seed on the same device gives the same result.

    Args:
        model: Any module called as `model(x, edge_index[, edge_weight])` that gives logits,
            log-probabilities or one binary logit per node.
        graph: Dense or sparse `x`, with `edge_index` and `edge_weight` if it has them. If
            both it and the model have `feature_names`, its columns are matched by name.
        method: A method's name, or its settings object, such as `GraphCTA(rounds=40)`.
        source: The labelled training graph, for a method that needs it.
        device: By default a GPU if the model or the graph is on one, and otherwise the CPU.
        embedding: The name of the layer whose output is the embedding. By default the embedding
            is the input of the model's last layer.
        class_shares: The share of each class that you expect in this graph, if you know it.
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
    method, dtype = resolved_method(method, source), working_type(model)
    if class_shares is not None and not method.takes_shares:
        raise ValueError(f'{method.name} cannot use class_shares; "auto" and "gmmda" can')
    device = choose_device(device, *model.parameters(), getattr(graph, "x", None))
    run = Run(seed, device, progress, callback)
    with run.isolated(), ExitStack() as contexts:
        schema = Schema.of(model).completed_by(Schema.of(source))
        target = unread_graph(schema.matched(graph))
        node_ids = node_ids_of(graph, target.num_nodes)
        labelled = None if source is None else checked_source(source, schema, target)
        graphs = [target] if labelled is None else [target, labelled.graph]
        settings = [
            method,
            embedding,
            None if class_shares is None else torch.as_tensor(class_shares),
        ]

        alone = contexts.enter_context(among_ranks(distributed, graphs, model, seed, *settings))
        for each in graphs:
            check_values(each, dtype)
        network = Network(model, target, embedding, device)
        if alone:
            note_alone(network, alone)
        has_folder = ranks.is_first_with(str(getattr(checkpoint, "folder", checkpoint)))
        contexts.enter_context(divided(_job(method), network, graphs, memory_limit, batch_size))
        if ranks.count() == 1 and not has_folder:  # ranks that repeat a job cannot all save it
            checkpoint = None
        own, own_source = target.share(), labelled and labelled.share()
        data = [own, *(own_source or ())]
        contexts.enter_context(
            run.resumable(checkpoint, model=[model], data=data, settings=settings)
        )

        chosen = Sample.choose(target.num_nodes)
        problem, first = _problem(method, network, own, own_source, class_shares, chosen)
        schema = completed_schema(schema, Schema.of(graph), problem.before.logits.shape[1])
        outcome = method.adapt(problem, run)
        schema.attach(outcome.model)
        last = nodes.take(outcome.after.embedding, chosen) if method.reads_embedding else first
        before, after = (_probabilities(output) for output in (problem.before, outcome.after))
        # Without the sparse patterns cached on it. A divided graph stays where the user has it.
        original = replace(target if batches.is_divided() else problem.graph)
        edits = outcome.edits.joined(problem.graph).to(original.device)
        outcome, notes = replace(outcome, edits=edits), network.notes
        return Result(
            model=outcome.model,
            probabilities=after,
            probabilities_before=before,
            node_ids=node_ids,
            feature_names=schema.feature_names,
            report=record(method, original, before, after, outcome, notes, run, schema, started),
            edits=edits,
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
    dtype = working_type(model)
    run = Run(device=choose_device(device, *model.parameters(), getattr(graph, "x", None)))
    with run.isolated():
        target = unread_graph(Schema.of(model).matched(graph))
        check_values(target, dtype)
        network = Network(model, target, device=run.device)
        job = Job("predict", has_defaults=True, is_divisible=True)
        with divided(job, network, [target], memory_limit, batch_size):
            return _probabilities(network.score(target.to(run.device, dtype), torch.arange(0)))


def _problem(
    method: Method,
    network: Network,
    graph: Graph,
    source: Source | None,
    class_shares: Sequence[float] | Tensor | None,
    chosen: Tensor,
) -> tuple[Problem, Tensor]:
    """Bring the graphs to the device and score the target. Also gives the `chosen` embeddings."""
    device, dtype = network.tiny.device, network.tiny.x.dtype
    graph = graph.to(device, dtype)
    source = source and Source(source.graph.to(device, dtype), source.labels.to(device))
    if method.reads_embedding:
        with torch.no_grad():
            embedding, logits = network(graph)
        sample = nodes.take(embedding, chosen)
    else:
        sample, logits = network.score(graph, chosen)
        embedding = logits[:, :0]
    if not are_finite(logits):
        raise ValueError("the model gives NaN or infinite scores on this graph")
    shares = None if class_shares is None else checked_shares(class_shares, logits)
    return Problem(network, graph, Output(embedding, logits), source, shares), sample


def _probabilities(output: Output) -> Tensor:
    return ranks.gather(nodes.mapped(softmax, output.logits.detach()))


def _job(method: Method) -> Job:
    """Its peak memory is known with the default settings, for any rounds but none."""
    changed = {each.name for each in fields(method) if getattr(method, each.name) != each.default}
    has_defaults = changed <= {"rounds"} and bool(getattr(method, "rounds", None))
    return Job(method.name, has_defaults, method.is_divisible)
