"""The graph that methods work on: all of it, or one rank's shard."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.features import Features
from fastgda.graph.fields import Fields
from fastgda.graph.matrix import FeatureMatrix, is_mostly_zeros
from fastgda.graph.typed import TypedFields
from fastgda.scale import batches, ranks
from fastgda.scale.routing import routed
from fastgda_kernels.edges import index_type


@dataclass(frozen=True, eq=False)
class Graph:
    """Its tensors may be the user's own, so nothing writes to them.

    A shard has a range of the nodes and the edges into them. Edges name nodes as the whole does.
    """

    x: Tensor  # (n, d) finite floats, dense or sparse COO
    edge_index: Tensor  # (2, E) int64, or narrower in a shard, from sources to targets
    edge_weight: Tensor | None = None  # (E,) finite and not negative
    paths: Sequence[str] | None = None  # for images: each node's file,
    backbone: str | None = None  # and the name of the model that made x from it
    fields: Fields = field(default_factory=Fields)  # a graph that has any is never divided
    edge_numbers: Tensor | None = None  # (E,) in a shard: where its edges are in the whole
    is_thin: bool | None = None  # whether x is mostly zeros; by default, x itself tells

    @property
    def num_nodes(self) -> int:
        return self.x.shape[0]

    @property
    def num_edges(self) -> int:
        return self.edge_index.shape[1]

    @property
    def given_edges(self) -> int:
        """How many the user's graph has, of all types."""
        if isinstance(self.fields, TypedFields):
            return sum(edges.shape[1] for edges in self.fields.links.values())
        return self.num_edges

    @property
    def device(self) -> torch.device:
        """Where it is worked on. In batches, dense features stay on the host."""
        return self.edge_index.device

    @cached_property
    def total_nodes(self) -> int:
        return ranks.all_count(self.x)

    @cached_property
    def total_edges(self) -> int:
        return ranks.all_count(self.edge_index[0])

    @cached_property
    def matrix(self) -> FeatureMatrix:
        return FeatureMatrix(self.x, self.is_thin)

    @cached_property
    def features(self) -> Features:
        return Features(self.matrix)

    @cached_property
    def adjacency(self) -> Adjacency:
        return Adjacency(
            self.edge_index, self.edge_weight, self.num_nodes, self.x.dtype, self.fields
        )

    def edges_at(self, numbers: Tensor) -> Tensor:
        """Those columns of the whole graph's `edge_index`."""
        if self.edge_numbers is None:
            return self.edge_index[:, numbers]
        numbers = numbers.to(self.edge_numbers)
        places = torch.searchsorted(self.edge_numbers, numbers)
        own = torch.searchsorted(self.edge_numbers, numbers, right=True) > places
        ends = self.edge_index.new_zeros(2, len(numbers))
        ends[:, own] = self.edge_index[:, places[own]]
        return ranks.all_sum(ends).long()

    def with_features(self, x: Tensor) -> "Graph":
        """The same edges, and the indexes that were built for them."""
        graph = replace(self, x=x)
        vars(graph)["adjacency"] = self.adjacency
        return graph

    def shard(self, kept: Tensor | None = None) -> "Graph":
        """This rank's, of the whole or of the subgraph on the nodes in the mask `kept`.

        Each rank reads one stretch of the edges and sends them to their owners.
        """
        if ranks.world_size() == 1 and kept is None:
            return self
        rows, edges = ranks.shard(self.num_nodes), ranks.shard(self.num_edges)
        edge_index, paths, fields = self.edge_index[:, edges], None, self.fields
        weight = None if self.edge_weight is None else self.edge_weight[edges]
        if kept is None:
            narrow = self.x.narrow_copy if self.x.is_sparse else self.x.narrow
            x = narrow(0, rows.start, rows.stop - rows.start)
        else:
            numbers, inside = kept.nonzero()[:, 0], kept[edge_index].all(0)
            x = _rows(self.x, numbers := numbers[ranks.shard(len(numbers))])
            edge_index = (kept.cumsum(0) - 1)[edge_index[:, inside]]
            weight = None if weight is None else weight[inside.to(weight.device)]
            fields = fields.on(kept, inside)
            paths = self.paths and [self.paths[node] for node in numbers.tolist()]
        graph = with_edges(x.coalesce() if x.is_sparse else x, edge_index, weight)
        is_thin = is_mostly_zeros(self.x)
        return replace(graph, is_thin=is_thin, paths=paths, backbone=self.backbone, fields=fields)

    def to(self, device: torch.device, dtype: torch.dtype) -> "Graph":
        """Ready to be worked on. In batches, dense features are never copied into memory."""
        x, weight = self.x, self.edge_weight
        is_thin = is_mostly_zeros(x) if self.is_thin is None else self.is_thin
        if batches.current() is None or is_thin:
            x = _own(x if batches.current() is None else x.to_sparse_coo(), device, dtype)
            x = x if x.is_sparse else x.contiguous()
        elif x.dtype != dtype or not x.is_contiguous() or x.is_inference():
            x = batches.by_rows(lambda part: part.to(dtype), x)
        return replace(
            self,
            x=x,
            edge_index=_own(self.edge_index, device, self.edge_index.dtype),
            edge_weight=None if weight is None else _own(weight, device, dtype),
            edge_numbers=None if self.edge_numbers is None else self.edge_numbers.to(device),
            is_thin=is_thin,
            fields=fields_on(self.fields, device, dtype),
        )


def with_edges(x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Graph:
    """The shard with the nodes `x`, of a graph whose edges are each rank's `edge_index` in turn."""
    if ranks.world_size() == 1:
        return Graph(x, edge_index, edge_weight)
    nodes, starts = ranks.all_count(x), ranks.all_starts(edge_index.shape[1])
    own = starts[ranks.rank() : ranks.rank() + 2]
    values = [
        edge_index,
        torch.arange(*own, dtype=index_type(starts[-1]), device=edge_index.device),
    ]
    values += [] if edge_weight is None else [edge_weight]
    edge_index, edge_numbers, *weight = routed(
        nodes, edge_index[1], *values, index=index_type(nodes, starts[-1])
    )
    return Graph(x, edge_index, weight[0] if weight else None, edge_numbers=edge_numbers)


def fields_on(fields: Fields, device: torch.device, dtype: torch.dtype) -> Fields:
    """Only 16-bit numbers change their type, with the model's. Time stamps may need 64 bits."""
    narrow = (torch.float16, torch.bfloat16)
    return fields.mapped(lambda t: _own(t, device, dtype if t.dtype in narrow else t.dtype))


def _rows(x: Tensor, numbers: Tensor) -> Tensor:
    """x[numbers], stored away in batches."""
    numbers = numbers.to(x.device)
    if x.is_sparse or batches.current() is None:
        return x.index_select(0, numbers)
    rows = batches.stored_zeros((len(numbers), x.shape[1]), x)
    for place, part in batches.views(rows, numbers):
        place.copy_(x[part])
    return rows


def _own(tensor: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    # Autograd cannot save a tensor that was made under inference_mode.
    return tensor.detach().to(device, dtype, copy=tensor.is_inference())
