"""A model that can only be asked for its scores, on the whole graph as the user has it."""

from dataclasses import replace

import torch
from torch import nn

from fastgda.graph.graph import Graph
from fastgda.models.convention import Stated, examined, odd_type, with_order
from fastgda.models.copying import private_copy, working_type
from fastgda.models.predictor import as_logits
from fastgda.models.scorer import Noting


class WholeScorer(Noting):
    """It runs the model once, by its own code.

    Attributes:
        graph: With only the fields that the model reads, and `edge_type`.
        scored: What has the rows of `logits`: that graph, or one node for each graph of a batch.
        obstacle: Why no method can do more than correct its scores.
    """

    @torch.no_grad()
    def __init__(
        self, model: nn.Module, graph: Graph, device: torch.device, stated: Stated, obstacle: str
    ) -> None:
        super().__init__()
        dtype, batch = working_type(model), graph.fields.of_nodes.get("batch")
        codes = odd_type(graph, dtype)
        # Codes, and what an estimator is given, stay as they are.
        x, graph = graph.x.detach().to(device), graph.to(device, dtype)
        graph = replace(graph, x=x) if codes or not [*model.parameters()] else graph
        rows = {graph.num_nodes} if batch is None else {graph.num_nodes, int(batch.max()) + 1}
        found = examined(private_copy(model, device, dtype), graph, stated, rows, codes)
        self.graph = graph = replace(graph, fields=graph.fields.only([*found.touched, "edge_type"]))
        self._predictor = with_order(found.predictor, graph)
        self.logits = as_logits(found.scores.detach(), self.convention).to(dtype)
        self.scored, self.obstacle = graph, obstacle
        if len(self.logits) != graph.num_nodes:
            self.scored = Graph(self.logits[:, :0], graph.edge_index[:, :0])
            self.obstacle = "the model classifies whole graphs"

    def refuse_batches(self, batch_size: int | None) -> None:
        if batch_size is not None:
            raise ValueError(f"batch_size cannot be used: {self.obstacle}")
