"""What adaptation changed in a graph, kept small and applied on demand."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.scale import batches, ranks


@dataclass(frozen=True, eq=False)
class GraphEdits:
    """An absent part means no change of that kind."""

    factor: Tensor | None = None  # ΔX = factor @ basis, or factor itself without a basis
    basis: Tensor | None = None
    removed: Tensor | None = None  # (R,) columns of the original edge_index
    added: Tensor | None = None  # (2, A) new edges, which follow the remaining ones
    added_weight: Tensor | None = None  # (A,) their weights, if the graph has weights

    @property
    def changes_edges(self) -> bool:
        return self.removed is not None or self.added is not None

    def lifted(self, whole: Graph, kept: Tensor) -> "GraphEdits":
        """The edits of the `whole` graph, from those of its subgraph on the nodes in `kept`."""
        nodes, edits = kept.nonzero()[:, 0], self
        if self.factor is not None:
            factor = batches.stored_zeros((whole.num_nodes, self.factor.shape[1]), self.factor)
            factor[nodes.to(factor.device)] = self.factor.to(factor.device)
            edits = replace(edits, factor=factor)
        if self.removed is not None:
            edges = kept[whole.edge_index].all(0).nonzero()[:, 0].to(self.removed.device)
            edits = replace(edits, removed=edges[self.removed])
        if self.added is not None:
            edits = replace(edits, added=nodes.to(self.added.device)[self.added])
        return edits

    def joined(self, shard: Graph) -> "GraphEdits":
        """The edits of the whole graph, from each rank's edits of its shard."""
        if shard.edge_numbers is None:
            return self
        factor, removed, added, weight = self.factor, self.removed, self.added, self.added_weight
        numbers = None if removed is None else shard.edge_numbers[removed].long()
        return GraphEdits(
            None if factor is None else batches.gathered(factor),
            self.basis,
            None if numbers is None else ranks.all_gather(numbers).sort()[0],
            None if added is None else ranks.all_gather(added.T).T.contiguous(),
            None if weight is None else ranks.all_gather(weight),
        )

    def to(self, device: torch.device) -> "GraphEdits":
        return GraphEdits(
            *(part if part is None else part.to(device) for part in vars(self).values())
        )

    def apply(self, graph: Graph) -> Graph:
        x = graph.x
        if self.factor is not None:
            x = (self.factor.clone() if self.basis is None else self.factor @ self.basis).add_(x)
        return replace(self.with_edges(graph), x=x)

    def with_edges(self, graph: Graph) -> Graph:
        """Only the edits to the edges. No field of edges outlasts an added one."""
        if not self.changes_edges:
            return graph
        edge_index, weight, fields = graph.edge_index, graph.edge_weight, graph.fields
        if self.removed is not None:
            kept = torch.ones_like(edge_index[0], dtype=torch.bool)
            kept.index_fill_(0, self.removed, False)
            edge_index, weight = edge_index[:, kept], None if weight is None else weight[kept]
            fields = fields.on(None, kept)
        if self.added is not None and self.added.numel():
            edge_index = torch.cat([edge_index, self.added], 1)
            fields = replace(fields, of_edges={})
        if weight is not None and self.added_weight is not None:
            weight = torch.cat([weight, self.added_weight])
        return Graph(graph.x, edge_index, weight, fields=fields)
