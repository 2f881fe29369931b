"""A graph's edges as a sparse matrix, with the weightings that message passing uses."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fastgda.graph.fields import Fields
from fastgda.scale import batches, ranks
from fastgda.scale.halo import Halo
from fastgda.scale.products import product
from fastgda_kernels.dense import empty
from fastgda_kernels.edges import index_type
from fastgda_kernels.spmm import Pattern, aggregate


class Adjacency:
    """The pattern has the E edges, as (target, source), and then a loop at each of the n nodes.

    Each weighting is an (E + n,) vector of entries for it. A `mask` gives the probability that
    each edge is there; an edge with 0 counts as absent in every sum, mean and degree.

    For a shard, the rows are its nodes, and the columns are those and then their halo.
    """

    def __init__(
        self,
        edge_index: Tensor,
        edge_weight: Tensor | None,
        num_nodes: int,
        dtype: torch.dtype,
        fields: Fields | None = None,
    ) -> None:
        self.fields = Fields() if fields is None else fields  # for the model, with these edges
        self.edge_index, self.edge_weight = edge_index, edge_weight
        self.num_nodes, self.dtype = num_nodes, dtype
        self.mask: Tensor | None = None
        self._first = ranks.all_starts(num_nodes)[ranks.rank()]
        self._group = ranks.group()
        self._weightings: dict[Any, Tensor] = {}
        self._derived: dict[Any, tuple[Tensor, Any]] = {}

    @cached_property
    def _index(self) -> tuple[Pattern, Halo | None]:
        n, (source, target) = self.num_nodes, self.edge_index
        with ranks.joined(self._group):
            halo, source = Halo.around(source, n)
        columns = n + (halo.size if halo else 0)
        nodes = torch.arange(n, device=source.device).to(index_type(columns))
        row, column = (empty((len(source) + n,), nodes) for _ in range(2))
        row[: len(source)].copy_(target).sub_(self._first)
        column[: len(source)], column[len(source) :], row[len(source) :] = source, nodes, nodes
        return Pattern.forward_only(row, column, (n, columns)), halo

    @property
    def pattern(self) -> Pattern:
        """Indexed by columns too, from when a gradient may first be needed."""
        if torch.is_grad_enabled():
            self._index = self._index[0].both_ways(), self._index[1]
        return self._index[0]

    @property
    def halo(self) -> Halo | None:
        return self._index[1]

    def aggregate(
        self, entries: Tensor, x: Tensor, bias: Tensor | None = None, spare_x: bool = False
    ) -> Tensor:
        """A·x + bias. With `spare_x`, a stored `x` may be overwritten."""
        if self.halo is None and not batches.is_stored(x):
            return aggregate(self.pattern, entries, x, bias)
        out = product(self.pattern, entries, x, self.halo, spare_x)
        return out if bias is None else out.add_(bias)

    def at_sources(self, values: Tensor) -> Tensor:
        """(n, H) → (E + n, H): each entry takes its source's row."""
        return self.pattern.columns.broadcast(self.halo.extend(values) if self.halo else values)

    def walking(self, entries: Tensor) -> Tensor:
        """A weighting divided by its sum over each row, if that is not 0."""
        sums = self.pattern.rows.sum(entries[:, None])
        return entries / self.pattern.rows.broadcast(sums + (sums == 0))[:, 0]

    def indexed(self) -> "Adjacency":
        """Itself, with its indexes built now, so that no step waits for them."""
        with torch.enable_grad():
            _ = self.pattern, self._loops
        return self

    def derived(self, origin: Tensor, *key: Any, make: Callable[[], Any]) -> Any:
        """What `make` builds from the tensor `origin`. It is kept, for masked copies too."""
        if (key := (id(origin), *key)) not in self._derived:
            self._derived[key] = origin, make()
        return self._derived[key][1]

    def is_fixed(self, entries: Tensor) -> bool:
        """Whether a weighting is one that every later step will get again."""
        return self.mask is None and any(entries is each for each in self._weightings.values())

    def masked(self, mask: Tensor) -> "Adjacency":
        other = copy.copy(self.indexed())
        other.mask, other._weightings = mask, {}
        return other

    def summing(self, weight: Tensor | None = None, loop: Tensor | float = 0.0) -> Tensor:
        """The edges as they are, and `loop` on each node."""
        edges = self._present(weight)
        return torch.cat([edges, edges.new_ones(self.num_nodes) * loop])

    def averaging(self, weight: Tensor | None = None) -> Tensor:
        """Each edge divided by the number of edges into its target."""

        def compute() -> Tensor:
            count = self.pattern.rows.sum(self.summing()[:, None])
            share = self.pattern.rows.broadcast(1 / (count + (count == 0)))[:, 0]
            return self.summing(weight) * share

        return self._remembered("mean", weight, compute)

    def looped(self, weight: Tensor | None = None, fill: float = 1.0) -> Tensor:
        """Exactly one loop per node: the weight of its last own loop if it has one, else `fill`."""
        is_edge, nodes, last_loops = self._loops
        edges = self._present(weight)
        loops = edges.new_full((self.num_nodes,), 1.0 if weight is None else fill)
        if weight is not None:
            loops = loops.index_put((nodes,), weight[last_loops])
        return torch.cat([edges.where(is_edge, 0), loops])

    def symmetric(
        self, weight: Tensor | None = None, add_loops: bool = True, fill: float = 1.0
    ) -> Tensor:
        """D^-½ A D^-½ with in-degrees D, as PyG's `gcn_norm`."""

        def compute() -> Tensor:
            entries = self.looped(weight, fill) if add_loops else self.summing(weight)
            degree = self.pattern.rows.sum(entries[:, None])
            scale = (degree + (degree == 0)).rsqrt() * (degree != 0)
            times = torch.mul if entries.requires_grad else Tensor.mul_
            entries = times(entries, self.pattern.rows.broadcast(scale)[:, 0])
            return times(entries, self.at_sources(scale)[:, 0])

        return self._remembered(("symmetric", add_loops, fill), weight, compute)

    def _present(self, weight: Tensor | None) -> Tensor:
        if self.mask is not None:
            return self.mask if weight is None else self.mask * weight
        if weight is not None:
            return weight
        return self.edge_index.new_ones((), dtype=self.dtype).expand(self.edge_index.shape[1])

    @cached_property
    def _loops(self) -> tuple[Tensor, Tensor, Tensor]:
        """Which edges are not loops, the nodes that have a loop, and each one's last."""
        source, target = self.edge_index
        loops = (source == target).nonzero()[:, 0]
        nodes, which = source[loops].long().unique(return_inverse=True)
        last = torch.zeros_like(nodes).scatter_reduce(0, which, loops, "amax")
        return source != target, nodes - self._first, last

    def _remembered(
        self, kind: Any, weight: Tensor | None, compute: Callable[[], Tensor]
    ) -> Tensor:
        """Layers and steps share a weighting, unless the model made the weights itself."""
        if weight is not None and weight is not self.edge_weight:
            return compute()
        key = kind, weight is None
        if key not in self._weightings:
            self._weightings[key] = compute()
        return self._weightings[key]
