"""Training a source model, with early stopping on held-out source labels."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from fastgda.graph.checks import as_graph
from fastgda.graph.graph import Graph
from fastgda.io.names import listed
from fastgda.io.schema import Schema
from fastgda.models.backbones import Backbone
from fastgda.models.network import Network
from fastgda.training.adam import Adam
from fastgda.training.checkpoint import Checkpoint
from fastgda.training.loop import Round, Run, choose_device
from fastgda.training.plan import require_memory
from fastgda.training.state import State, copy_into, prefixed, snapshot

_HELD_OUT = 10  # one label in this many, of each class


def pretrain(
    source: Data,
    backbone: str = "gcn",
    *,
    seed: int = 0,
    device: torch.device | str | None = None,
    hidden: int = 128,
    layers: int = 2,
    dropout: float = 0.5,
    epochs: int = 200,
    patience: int = 20,
    learning_rate: float = 3e-3,
    weight_decay: float = 5e-3,
    checkpoint: str | Path | Checkpoint | None = None,
    memory_limit: float | None = None,
    progress: bool | None = None,
    callback: Callable[[Round], None] | None = None,
) -> Backbone:
    """Train a model on `source.y`, where a negative label means unlabelled.

    A tenth of each class is held out. Training stops after `patience` epochs without a lower loss
    on it, and the best epoch's model is returned, in evaluation mode. It keeps the source's
    `feature_names` and `class_names`.

    Args:
        source: The labelled graph. Without `edge_index`, plain feature vectors.
        backbone: "gcn", "sage", "gat", "gin" or "mlp".
        checkpoint: A folder in which to save progress. The same call then resumes from it.
        memory_limit: The GiB that the job may take beyond its inputs; by default, what is free.
        progress: Whether to draw a bar; by default, on a terminal.
        callback: Called after each epoch with its figures.
    """
    if epochs < 1 or patience < 1 or not learning_rate > 0:
        raise ValueError("epochs and patience must be at least 1, and learning_rate positive")
    run = Run(seed, choose_device(device, getattr(source, "x", None)), progress, callback)
    with run.isolated():
        schema = Schema.of(source)
        graph = as_graph(schema.matched(source), run.device)
        labels = checked_labels(source, graph)
        classes = max(2, int(labels.max()) + 1, len(schema.class_names or ()))
        if schema.class_names and len(schema.class_names) < classes:
            raise ValueError(
                f"the source needs {classes} or more classes, "
                f"but names only {listed(schema.class_names)}"
            )
        model = Backbone(backbone, graph.x.shape[1], classes, hidden, layers, dropout)
        model.fit_scale(graph)
        network = Network(model, graph)
        require_memory("pretrain", network, graph, memory_limit)
        optimiser = Adam(network.parameters(), learning_rate, weight_decay)
        trainer = _Supervised(network, graph, labels, optimiser, patience)
        settings = [model.config, epochs, patience, learning_rate, weight_decay]
        with run.resumable(checkpoint, data=[graph, labels], settings=settings):
            run.train("pretrain", trainer, epochs)
        copy_into(network.state(), trainer.best)
        model.to(run.device).load_state_dict(network.export().model.state_dict())
        schema.attach(model)
        return model.eval()


def checked_labels(source: Data, graph: Graph) -> Tensor:
    """The (n,) int64 labels of a source graph, on the device of its features."""
    if source.y is None:
        raise ValueError("the source graph has no labels y")
    y = torch.as_tensor(source.y)
    if y.shape not in [(graph.num_nodes,), (graph.num_nodes, 1)]:
        raise ValueError(
            f"y must have one class for each of {graph.num_nodes} nodes, not shape {tuple(y.shape)}"
        )
    if y.is_floating_point() and not (y == y.round()).all():
        raise ValueError("y must hold whole class numbers, with -1 for an unlabelled node")
    labels = y.reshape(-1).to(graph.x.device, torch.int64, copy=True)
    if labels.max() < 0:
        raise ValueError("the source graph has no labelled node: every label is negative")
    return labels


class _Supervised:
    def __init__(
        self, network: Network, graph: Graph, labels: Tensor, optimiser: Adam, patience: int
    ) -> None:
        self.network, self.graph, self.optimiser, self.patience = (
            network,
            graph,
            optimiser,
            patience,
        )
        self.training_labels, self.held_out_labels = _split(labels)
        self.best = snapshot(network.state())
        self.best_loss, self.waited = torch.tensor(torch.inf), torch.tensor(0)

    def step(self, index: int) -> dict[str, Tensor]:
        self.network.module.train()
        loss = self._loss(self.training_labels)
        self.optimiser.minimise(loss)
        self.network.module.eval()
        with torch.no_grad():
            held_out = self._loss(self.held_out_labels).cpu()
        self.waited += 1
        if held_out < self.best_loss:
            self.best_loss.copy_(held_out)
            self.waited.zero_()
            copy_into(self.best, self.network.state())
        return {"loss": loss.detach(), "held_out_loss": held_out}

    def state(self) -> State:
        own = {"best_loss": self.best_loss, "waited": self.waited}
        return own | self.network.state() | self.optimiser.state() | prefixed("best", self.best)

    def should_stop(self) -> bool:
        return bool(self.waited >= self.patience)

    def _loss(self, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.network(self.graph).logits, labels, ignore_index=-1)


def _split(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Two copies of the labels, each with −1 at the other's nodes."""
    labels = labels.clamp(min=-1)
    shuffled = torch.randperm(len(labels)).to(labels.device)
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    held_out = torch.zeros_like(labels, dtype=torch.bool)
    for label, nodes in enumerate(by_class.split(torch.bincount(labels + 1).tolist()), start=-1):
        held_out[nodes[_HELD_OUT - 1 :: _HELD_OUT]] = label >= 0
    if not held_out.any():  # too few labels to spare any
        return labels, labels
    return labels.masked_fill(held_out, -1), labels.masked_fill(~held_out, -1)
