"""GraphCTA's alternation of model, feature and edge steps: the paper's Algorithm 1."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.features import Features
from fastgda.graph.nearest import nearest
from fastgda.methods.base import Problem
from fastgda.methods.graphcta.losses import Banks, graph_loss, model_loss
from fastgda.methods.graphcta.settings import Settings
from fastgda.methods.variables import Variables
from fastgda.scale import batches
from fastgda.training.replay import Replay
from fastgda.training.state import State

_PROBES = 4  # cells searched in a large bank; a near miss serves as well as a true neighbour
_LAUNCH_BOUND_NODES = 200_000  # beyond this, a recorded round would hold memory and save little


class Alternation:
    def __init__(self, settings: Settings, problem: Problem) -> None:
        self.settings, self.network = settings, problem.network
        self.banks, self.variables = Banks(problem.before), Variables(problem)
        self.nodes, device = problem.graph.total_nodes, problem.graph.device
        self.adapts_graph = bool(settings.feature_steps or settings.edge_steps)
        # A node's nearest memory is its own, which as a candidate is a loop and is dropped.
        wanted = max(settings.neighbours, settings.candidates + 1)
        near = torch.empty(0, 0)
        if self.adapts_graph:
            near = self._search(problem.before.embedding, wanted)
        self.positives = near[:, : settings.neighbours].contiguous()
        if settings.model_steps:
            self.variables.free_model(settings.model_rate, settings.weight_decay)
        if settings.feature_steps:
            self.variables.free_features(settings.full_features)
        if settings.edge_steps:
            self.variables.free_edges(near[:, : settings.candidates + 1], settings.budget)
        self.negatives: Tensor | None = None
        if settings.negatives is not None and settings.negatives < self.nodes:
            shape = settings.model_steps, settings.negatives
            self.negatives = torch.empty(shape, dtype=torch.int64, device=device)
        searches_within = not settings.search_every  # perhaps by FAISS, which cannot be recorded
        repays = settings.rounds > 2 and self.nodes <= _LAUNCH_BOUND_NODES  # round 2 records
        recordable = settings.cuda_graphs and repays and not searches_within
        self.replay = Replay(device if recordable and not batches.is_divided() else None)

    def step(self, index: int) -> dict[str, Tensor]:
        every = self.settings.search_every
        if self.adapts_graph and index and every and index % every == 0:
            self.positives.copy_(self._search(self.banks.embeddings, self.settings.neighbours))
        for sample in () if self.negatives is None else self.negatives:
            sample.copy_(torch.randperm(self.nodes, device=sample.device)[: len(sample)])
        self.replay(partial(self._round, self.settings.warmup and index == 0))
        return self.variables.figures

    def state(self) -> State:
        banks = {"embeddings": self.banks.embeddings, "predictions": self.banks.predictions}
        return banks | {"positives": self.positives} | self.variables.state()

    def _round(self, warmup: bool) -> None:
        settings, variables = self.settings, self.variables
        samples = iter(() if self.negatives is None else self.negatives)
        variables.train_model(partial(self._model_loss, samples), settings.model_steps, warmup)
        variables.train_features(self._graph_loss, settings.feature_steps, settings.feature_rate)
        variables.train_edges(self._graph_loss, settings.edge_steps, settings.edge_rate)

    def _model_loss(self, samples: Iterator[Tensor], x: Features, edges: Adjacency) -> Tensor:
        settings, output = self.settings, self.network.run(x, edges)
        weights = settings.temperature, settings.contrast_weight
        labels = self.banks.pseudo_labels(edges, settings.vote_hops)
        loss = model_loss(output, self.banks, labels, *weights, next(samples, None))
        self.banks.update(output, settings.momentum)
        return loss

    def _graph_loss(self, x: Features, edges: Adjacency) -> Tensor:
        settings, output = self.settings, self.network.run(x, edges)
        if not settings.search_every:
            self.positives.copy_(self._search(output.embedding, settings.neighbours))
        weights = settings.attraction, settings.repulsion
        return graph_loss(output, self.banks, self.positives, settings.confidence, *weights)

    def _search(self, embedding: Tensor, k: int) -> Tensor:
        """Eq. 10. The length of a query does not change its ranking."""
        memories, exact = self.banks.directions(), self.settings.exact_search
        return nearest(embedding, memories, k, exact=exact, probes=_PROBES)
