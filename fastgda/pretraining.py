"""`fastgda.pretrain`: train source models, keep the best on held-out labels, and profile it."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import cast

import torch
from torch_geometric.data import Data

from fastgda.graph.checks import check_values, checked_labels, unread_graph
from fastgda.graph.fields import Fields
from fastgda.graph.graph import Graph
from fastgda.io.names import listed
from fastgda.io.schema import Schema
from fastgda.models.backbones import Backbone
from fastgda.models.network import Network
from fastgda.models.tails import LogScale
from fastgda.placement import divided
from fastgda.profiling import profile
from fastgda.training.adam import Adam
from fastgda.training.checkpoint import Checkpoint
from fastgda.training.cost import TRAINING
from fastgda.training.loop import Run, choose_device
from fastgda.training.plan import Job
from fastgda.training.round import Round
from fastgda.training.state import copy_into
from fastgda.training.supervised import Supervised, held_out_split

_CANDIDATES = ("gcn", "residual")


def pretrain(
    source: Data,
    backbone: str = "auto",
    *,
    seed: int = 0,
    device: torch.device | str | None = None,
    hidden: int | None = None,
    layers: int = 2,
    dropout: float = 0.5,
    epochs: int = 200,
    patience: int = 20,
    learning_rate: float | None = None,
    weight_decay: float = 5e-3,
    checkpoint: str | Path | Checkpoint | None = None,
    memory_limit: float | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
    callback: Callable[[Round], None] | None = None,
) -> Backbone:
    """Train a model on `source.y`, where a negative label means unlabelled.

    A tenth of each class is held out. Training stops after `patience` epochs without a lower loss
    on it, and the best epoch's model is returned, in evaluation mode. It keeps the source's
    `feature_names`, `class_names` and `reading`, and carries a `profile` that was made on the
    held-out labels.

    Args:
        source: The labelled graph. Without `edge_index`, plain feature vectors.
        backbone: "gcn", "residual", "sage", "gat", "gin" or "mlp". "auto" trains the first two and
            keeps the one with the lower held-out loss.
        hidden: By default 64 for "residual", and 128 for the others.
        learning_rate: By default 0.01 for "residual", and 0.003 for the others.
        checkpoint: A folder in which to save progress. The same call then resumes from it.
        memory_limit: The GiB that the job may take beyond its inputs; by default, what is free.
        batch_size: Nodes in a mini-batch. By default, batches are used only if memory is short.
            They drop no neighbour, and an epoch is still one step.
        progress: Whether to draw a bar; by default, on a terminal.
        callback: Called after each epoch with its figures.

    Returns:
        A module that maps `(x, edge_index, edge_weight=None)` to (n, C) logits.

    Examples:
        >>> fastgda.pretrain(source, "sage", epochs=5).config["kind"]
        'sage'
    """
    job = Job("pretrain", True, True, TRAINING)
    if epochs < 1 or patience < 1 or not (learning_rate is None or learning_rate > 0):
        raise ValueError("epochs and patience must be at least 1, and learning_rate positive")
    run = Run(seed, choose_device(device, getattr(source, "x", None)), progress, callback)
    with run.isolated():
        if not isinstance(source, Data):
            raise TypeError(f"pretrain takes a torch_geometric Data, not {type(source).__name__}")
        schema = Schema.of(source)
        graph = replace(unread_graph(schema.checked_source(source)), fields=Fields())
        check_values(graph, torch.float32)
        labels = checked_labels(source, graph)
        classes = max(int(labels.max()) + 1, len(schema.class_names or ()))
        if len(labels[labels >= 0].unique()) < 2:
            raise ValueError(
                "the source's labels hold one class, so there is nothing to tell apart"
            )
        if schema.class_names and len(schema.class_names) < classes:
            raise ValueError(
                f"the source needs {classes} or more classes, "
                f"but names only {listed(schema.class_names)}"
            )
        split = held_out_split(labels.to(run.device))
        tails, schema = _heavy_tails(graph, schema)
        if tails is not None:
            graph = replace(graph, x=tails.to(graph.x.device)(graph.x.float()))

        def train(kind: str, stage: str) -> tuple[float, Backbone]:
            width, rate = (64, 1e-2) if kind == "residual" else (128, 3e-3)
            width, rate = width if hidden is None else hidden, learning_rate or rate
            model = Backbone(kind, graph.x.shape[1], classes, width, layers, dropout)
            network = Network(model, graph, device=run.device)
            with divided(job, network, [graph], memory_limit, batch_size):
                ready = graph.to(run.device, torch.float32)
                cast(Backbone, network.module.model).fit_scale(ready)
                optimiser = Adam(network.parameters(), rate, weight_decay)
                trainer = Supervised(network, ready, split, optimiser, patience)
                run.train(stage, trainer, epochs)
            copy_into(network.state(), trainer.best)
            model.to(run.device).load_state_dict(network.export().model.state_dict())
            return float(trainer.best_loss), model.eval()

        stages = {kind: f"pretrain {kind}" for kind in _CANDIDATES}
        stages = stages if backbone == "auto" else {backbone: "pretrain"}
        settings = [
            backbone,
            hidden,
            layers,
            dropout,
            epochs,
            patience,
            learning_rate,
            weight_decay,
        ]
        with run.resumable(checkpoint, data=[graph, labels], settings=settings):
            _, model = min([train(*each) for each in stages.items()], key=lambda each: each[0])
            model.take_logs(tails and tails.to(run.device))
            schema.attach(model.eval())
            mask = None if split[0] is split[1] else split[1] >= 0
            found = profile(model, source, mask=mask, device=run.device, memory_limit=memory_limit)
            found.attach(model)
        return model


def _heavy_tails(graph: Graph, schema: Schema) -> tuple[LogScale | None, Schema]:
    """Among a table's columns of numbers. The schema then says which they are."""
    if not (reading := schema.reading) or not reading.columns or graph.x.is_sparse:
        return None, schema
    starts = accumulate((len(column.feature_names) for column in reading.columns), initial=0)
    columns = dict(zip(starts, reading.columns, strict=False))
    tails = LogScale.fitted(graph.x, [at for at, each in columns.items() if each.kind == "number"])
    heavy = set() if tails is None else set(tails.columns.tolist())
    marked = (replace(each, is_heavy_tailed=at in heavy) for at, each in columns.items())
    return tails, schema._replace(reading=replace(reading, columns=tuple(marked)))
