"""How the default method smooths: over plain edges, or along weighted paths of relations."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.graph.neighbours import Neighbours
from fastgda.graph.relations import Path, Relations, path_name
from fastgda.methods.judge import HiddenColumns
from fastgda.methods.signals import sampled, standardised
from fastgda.models.smoothing import smooth_along


class Walk:
    """Over edges of one kind."""

    def __init__(self, graph: Graph, restart: float) -> None:
        self.graph, self.restart = graph, restart

    def weigh(self, scores: Tensor, evidence: HiddenColumns) -> None:
        """Learn from a rehearsal how to walk."""

    def smooth(self, scores: Tensor) -> Tensor:
        return self._neighbours.smooth(scores, self.restart)

    def config(self) -> dict[str, Any]:
        """For a `Correction`."""
        return {"restart": self.restart}

    def measures(self) -> dict[str, float]:
        return {}

    @cached_property
    def _neighbours(self) -> Neighbours:
        graph = self.graph
        like = graph.edge_index.new_empty((graph.num_nodes, 0), dtype=graph.x.dtype)
        return Neighbours(graph.edge_index, graph.edge_weight, like)


class TypedWalk(Walk):
    """Each path counts as far as its mean predicts the hidden columns, beside the node's own."""

    def __init__(self, graph: Graph, restart: float) -> None:
        super().__init__(graph, restart)
        self.relations = Relations(
            graph.edge_index, graph.edge_weight, graph.fields, graph.num_nodes
        )
        self.paths: list[Path] = []
        self.weights: list[float] = []

    def weigh(self, scores: Tensor, evidence: HiddenColumns) -> None:
        paths = self.relations.paths()
        means = (self.relations.mean(scores, path) for path in paths)
        standard = [standardised(sampled(each)) for each in (scores, *means)]
        opinions, stds = zip(*standard, strict=True)
        weights = (evidence.weigh(list(opinions)) / torch.stack(stds))[1:].tolist()
        self.paths = [path for path, weight in zip(paths, weights, strict=True) if weight]
        self.weights = [weight / sum(weights) for weight in weights if weight]

    def smooth(self, scores: Tensor) -> Tensor:
        return smooth_along(self.relations, scores, self.paths, self.weights, self.restart)

    def config(self) -> dict[str, Any]:
        return super().config() | {"paths": self.paths, "path_weights": self.weights}

    def measures(self) -> dict[str, float]:
        pairs = zip(self.paths, self.weights, strict=True)
        return {f"weight_of_{path_name(path)}": weight for path, weight in pairs}


def walk_on(graph: Graph, restart: float) -> Walk:
    is_typed = graph.fields.node_type is not None or "edge_type" in graph.fields.of_edges
    return (TypedWalk if is_typed else Walk)(graph, restart)
