"""Training on labels, with early stopping on held-out ones."""

import torch
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.models.network import Network
from fastgda.training.adam import Adam
from fastgda.training.state import State, copy_into, prefixed, snapshot
from fastgda_kernels.dense import cross_entropy

_HELD_OUT = 10  # one label in this many, of each class


class Supervised:
    def __init__(
        self,
        network: Network,
        graph: Graph,
        labels: tuple[Tensor, Tensor],
        optimiser: Adam,
        patience: int,
    ) -> None:
        self.network = network
        self.graph = graph
        self.optimiser = optimiser
        self.patience = patience
        network.repeats = True
        self.training_labels, self.held_out_labels = labels
        self.best = snapshot(network.state())
        self.best_loss, self.waited = torch.tensor(torch.inf), torch.tensor(0)

    def step(self, index: int) -> dict[str, Tensor]:
        model = self.network.module.train().model
        vars(model)["dropout_seed"] = 1 + int(torch.randint(1 << 30, ()))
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
        return cross_entropy(self.network(self.graph).logits, labels).sum() / (labels >= 0).sum()


def held_out_split(labels: Tensor) -> tuple[Tensor, Tensor]:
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
