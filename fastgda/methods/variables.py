"""What a source-free method trains: the model, the features and the edges, one at a time."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.edits import GraphEdits
from fastgda.graph.features import Features
from fastgda.methods.base import Outcome, Problem
from fastgda.methods.perturbation import EdgeFlips, FeatureShift
from fastgda.scale import batches, ranks
from fastgda.training.adam import Adam
from fastgda.training.state import State

Loss = Callable[[Features, Adjacency], Tensor]


class Variables:
    """Nothing moves until it is freed. A step of what is not free does nothing."""

    def __init__(self, problem: Problem) -> None:
        self.network, self.graph = problem.network, problem.graph
        self.optimiser: Adam | None = None
        self.shift: FeatureShift | None = None
        self.flips: EdgeFlips | None = None
        self.figures: dict[str, Tensor] = {}  # the latest losses

    def free_model(self, rate: float, weight_decay: float, keep_head: bool = False) -> None:
        head = {id(p) for p in self.network.head()} if keep_head else set()
        parameters = [p for p in self.network.parameters() if id(p) not in head]
        if parameters and self.network.has_gradient("parameters"):
            self.optimiser = Adam(parameters, rate, weight_decay)
        else:
            self.network.note("The model has no parameters that this method could train.")

    def free_features(self, full: bool = False) -> None:
        if self.network.has_gradient("features"):
            self.shift = FeatureShift(self.graph, self.network.input_weights, full)
        else:
            self.network.note("Features are not adapted: the model has no gradient in them.")

    def free_edges(self, near: Tensor, budget: float) -> None:
        fields = self.graph.fields
        if fields.node_type is not None:
            self.network.note("Edges are not adapted: they are of several types of node.")
        elif self.graph.total_edges == 0 or not self.network.uses_edges:
            self.network.note("The model sees no edges, so none are flipped.")
        elif not (self.network.has_gradient("parameters") or self.network.has_gradient("features")):
            self.network.note("Edges are not adapted: the model has no gradient.")
        elif self.network.masking is None:
            self.network.note(
                "Edges are not adapted: the model has a layer that is neither a standard one nor "
                "treats an edge_weight of 0 as no edge."
            )
        elif not self.network.masks_when_divided and batches.is_divided():
            self.network.note(
                "Edges are not adapted: in mini-batches or on several ranks, that needs layers "
                "that run fast there too."
            )
        else:
            if lacking := [*fields.of_edges, *fields.of_nodes.keys() & {"batch"}]:
                self.network.note(
                    f"No edge is added, as it would not fit the graph's {lacking[0]}."
                )
                near = torch.arange(len(near), device=near.device)[:, None]  # loops are dropped
            self.flips = EdgeFlips(self.graph, near, budget)

    def train_model(self, loss: Loss, steps: int, warmup: bool = False) -> None:
        if self.optimiser is None:
            return
        x, edges = self.features(), self.adjacency()
        for step in range(1, steps + 1):
            pace = step / steps if warmup else 1.0
            self.optimiser.minimise(self._recorded("model_loss", loss(x, edges)), pace)

    def train_features(self, loss: Loss, steps: int, rate: float) -> None:
        if self.shift is None:
            return
        edges = self.adjacency()
        for _ in range(steps):
            factor = self.shift.factor.detach().requires_grad_()
            gradient = self._gradient(loss, self.shift.features(factor), edges, factor)
            self.shift.descend(gradient, rate)
            del gradient  # as large as ΔX, so not to be held through the next pass

    def train_edges(self, loss: Loss, steps: int, rate: float) -> None:
        if self.flips is None:
            return
        x = self.features()
        for _ in range(steps):
            flips = self.flips.probabilities.detach().requires_grad_()
            self.flips.descend(self._gradient(loss, x, self.flips.adjacency(flips), flips), rate)

    def features(self) -> Features:
        return self.shift.features() if self.shift else self.graph.features

    def adjacency(self) -> Adjacency:
        return self.flips.adjacency() if self.flips else self.graph.adjacency

    def state(self) -> State:
        state = self.network.state()
        state |= self.optimiser.state() if self.optimiser else {}
        state |= {"factor": self.shift.factor} if self.shift else {}
        return state | ({"flips": self.flips.probabilities} if self.flips else {})

    @torch.no_grad()
    def outcome(self) -> Outcome:
        """Draws the edges to flip."""
        edits = self.flips.sample() if self.flips else GraphEdits()
        edited = edits.with_edges(self.graph)
        if self.shift:
            edits = replace(edits, factor=self.shift.factor, basis=self.shift.basis)
        after = self.network.run(self.features(), edited.adjacency)
        return Outcome(self.network.export(), after, edits)

    def _gradient(self, loss: Loss, x: Features, edges: Adjacency, variable: Tensor) -> Tensor:
        with self.network.frozen():
            return torch.autograd.grad(self._recorded("graph_loss", loss(x, edges)), variable)[0]

    def _recorded(self, name: str, loss: Tensor) -> Tensor:
        self.figures[name] = ranks.all_sum(loss.detach())
        return loss
