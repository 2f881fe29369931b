"""Means over the nodes that a path of relations leads to. No path's pairs are ever listed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fastgda.graph.fields import Fields
from fastgda.graph.typed import TypedFields
from fastgda_kernels.neighbours import Lists
from fastgda_kernels.spmm import Pattern, aggregate_lists

# [relation, is_reversed]. A relation is a type of edge, a value of `edge_type`, or None for all.
Step = list[Any]
# The steps out from the scored nodes, and whether it comes back the same way.
Path = tuple[list[Step], bool]

_MOST_PATHS = 16


def is_recording() -> bool:
    """Whether torch is exporting or tracing, and so must meet only its own operators."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def summed(values: Tensor, source: Tensor, target: Tensor, rows: int) -> Tensor:
    """out[target[e]] += values[source[e]], in operators that every runtime has."""
    places = target[:, None].expand(-1, values.shape[1])
    return values.new_zeros(rows, values.shape[1]).scatter_add(0, places, values[source])


class Link:
    """The edges of one relation, without repeats, to be followed either way."""

    def __init__(self, near: Tensor, far: Tensor, sizes: tuple[int, int]) -> None:
        self._ends, self.sizes = (near, far), sizes

    def total(self, values: Tensor, outwards: bool) -> Tensor:
        if is_recording() or values.requires_grad:
            ends = self._distinct if outwards else self._distinct[::-1]
            return summed(values, ends[0], ends[1], self.sizes[outwards])
        pattern = self._pattern if outwards else self._pattern.transposed()
        return aggregate_lists(pattern.rows.pointer, pattern.columns_by_row, values)

    def degree(self, like: Tensor, outwards: bool) -> Tensor:
        """Of the nodes that `total` gives rows for."""
        if is_recording():
            return self.total(like.new_ones(self.sizes[not outwards], 1), outwards)
        groups = self._pattern.rows if outwards else self._pattern.columns
        return groups.pointer.diff().to(like)[:, None]

    def mean(self, values: Tensor, outwards: bool, alone: Tensor | None = None) -> Tensor:
        """A node without edges gets its row of `alone`, or zeros."""
        degree = self.degree(values, outwards)
        means = self.total(values, outwards) / degree.clamp(min=1)
        return means if alone is None else means + (degree == 0) * alone

    @cached_property
    def _pattern(self) -> Pattern:
        return Pattern.of(self._distinct[1], self._distinct[0], self.sizes[::-1])

    @cached_property
    def _distinct(self) -> tuple[Tensor, Tensor]:
        keys = (self._ends[1] * 2**32 + self._ends[0]).unique()
        far = keys // 2**32
        return keys - far * 2**32, far


class Undirected(Link):
    """Among one set of nodes, without loops. Its neighbour lists are quicker to build."""

    def __init__(self, edges: Tensor, count: int) -> None:
        self._edges, self.sizes = edges, (count, count)

    def total(self, values: Tensor, outwards: bool) -> Tensor:
        if is_recording() or values.requires_grad:
            return super().total(values, outwards)
        return self.lists.sum(values, 0.0, values.new_empty(values.shape), None, None)

    def degree(self, like: Tensor, outwards: bool) -> Tensor:
        if is_recording():
            return super().degree(like, outwards)
        return self.lists.pointer.diff().to(like)[:, None]

    @cached_property
    def lists(self) -> Lists:
        return Lists.of(self._edges[0], self._edges[1], *self.sizes)

    @cached_property
    def _ends(self) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        kept = self._edges[0] != self._edges[1]
        near, far = self._edges[0][kept], self._edges[1][kept]
        return torch.cat([near, far]), torch.cat([far, near])


class Relations:
    """Of a graph with `nodes` scored nodes. Direction, weights, loops and repeats play no part."""

    def __init__(
        self, edge_index: Tensor, edge_weight: Tensor | None, fields: Fields | None, nodes: int
    ) -> None:
        self._edge_index = edge_index
        self._weight = edge_weight
        self._fields = Fields() if fields is None else fields
        self._nodes, self._links = nodes, dict[str, Link]()

    @classmethod
    def of(cls, graph: Any, rows: int, device: torch.device) -> "Relations":
        """Of a `Graph` whose scores have that many rows. No edges join whole graphs."""
        if rows != graph.num_nodes:
            return cls(torch.empty(2, 0, dtype=torch.int64, device=device), None, None, rows)
        weight, fields = graph.edge_weight, graph.fields.only(["edge_type"])
        weight = None if weight is None else weight.to(device)
        fields = fields.holding(
            e._replace(value=e.value.to(device)) if e.name.startswith("edge") else e
            for e in fields.entries()
        )
        return cls(graph.edge_index.to(device), weight, fields, rows)

    def plain(self) -> Undirected:
        """All of `edge_index`, whatever the types."""
        found = self.link([None, False])
        assert isinstance(found, Undirected)
        return found

    def near(self, values: Tensor, paths: Sequence[Path] | None = None) -> Tensor:
        """`mean_of_others`, averaged over the shortest way along each relation."""
        means = [self.mean_of_others(values, path) for path in self._shortest(paths)]
        return sum(means[1:], means[0]) / len(means) if means else torch.zeros_like(values)

    def degree(self, like: Tensor, paths: Sequence[Path] | None = None) -> Tensor:
        """(n, 1): the mean over those relations."""
        degrees = [self.link(path[0][0]).degree(like, False) for path in self._shortest(paths)]
        if not degrees:
            return like.new_zeros(like.shape[0], 1)
        return sum(degrees[1:], degrees[0]) / len(degrees)

    def total(self, values: Tensor, paths: Sequence[Path]) -> Tensor:
        """Over all paths, the sum of the others' rows. Those that come back share one vote."""
        sums = torch.zeros_like(values)
        for path in paths:
            count = self.link(path[0][0]).degree(values, False) + 1
            sums = sums + self.mean_of_others(values, path) * count
        return sums

    def _shortest(self, paths: Sequence[Path] | None) -> list[Path]:
        first = {repr(path[0]): path for path in reversed(self.paths() if paths is None else paths)}
        return [path for path in first.values() if len(path[0]) == 1]

    def paths(self) -> list[Path]:
        """Each relation among the scored nodes, and the ways out and back of one or two steps."""
        fields = self._fields
        if not isinstance(fields, TypedFields):
            types = fields.of_edges.get("edge_type")
            if types is None or types.dim() != 1 or types.is_floating_point():
                has_edges = self._edge_index.numel()
                return [([[None, False]], back) for back in (False, True) if has_edges]
            kinds, counts = types.unique(return_counts=True)
            common = kinds[counts.argsort(descending=True, stable=True)].tolist()
            return [([[kind, False]], False) for kind in common[:_MOST_PATHS]]
        ways = _ways(fields)
        first = [(step, end) for start, step, end in ways if start == fields.scored]
        paths: list[Path] = [([step], end != fields.scored) for step, end in first]
        for step, middle in (each for each in first if each[1] != fields.scored):
            onward = (s for start, s, end in ways if start == middle and s[0] != step[0])
            paths += [([step, each], True) for each in onward]
        return paths[:_MOST_PATHS]

    def mean(self, scores: Tensor, path: Path) -> Tensor:
        """Each row is a weighted mean of the rows of `scores`."""
        steps, comes_back = path
        if not steps:
            return scores
        link = self.link(steps[0])
        there = self.mean(link.mean(scores, True), (steps[1:], True)) if comes_back else scores
        return link.mean(there, False, scores)

    def mean_of_others(self, scores: Tensor, path: Path) -> Tensor:
        """Without what comes straight back to a node, and nearer 0 the fewer edges it has."""
        degree = self.link(path[0][0]).degree(scores, False)
        others = self.mean(scores, path)
        others = others - self._return_share(scores, path[0]) * scores if path[1] else others
        return others * degree / (degree + 1)

    def _return_share(self, like: Tensor, steps: Sequence[Step]) -> Tensor:
        link = self.link(steps[0])
        further = self._return_share(like, steps[1:]) if steps[1:] else 1
        shares = further / link.degree(like, True).clamp(min=1)
        return link.mean(shares, False, like.new_ones(1, 1))

    def link(self, step: Step) -> Link:
        if (key := repr(step)) not in self._links:
            self._links[key] = self._new_link(*step)
        return self._links[key]

    def _new_link(self, relation: Any, is_reversed: bool) -> Link:
        fields, edges = self._fields, self._edge_index
        if isinstance(fields, TypedFields) and relation is not None:
            source, _, target = relation
            edges = fields.links.get(tuple(relation), edges[:, :0]).long()
            sizes = {**fields.sizes, fields.scored: self._nodes}
            if source == target:
                return Undirected(edges, sizes[source])
            near, far = (target, source) if is_reversed else (source, target)
            ends = edges[int(is_reversed)], edges[1 - is_reversed]
            return Link(*ends, (sizes.get(near, 0), sizes.get(far, 0)))
        masks = [] if self._weight is None else [self._weight != 0]
        masks += [] if relation is None else [fields.of_edges["edge_type"] == relation]
        if masks:
            kept = masks[0] & masks[-1]
            edges = torch.stack([edges[0][kept], edges[1][kept]])
        return Undirected(edges, self._nodes)


def path_name(path: Path) -> str:
    """For a report."""
    relations = [relation for relation, _ in path[0]]
    names = [
        "edges" if r is None else " ".join(r) if isinstance(r, list) else f"edge type {r}"
        for r in relations
    ]
    return ", ".join(names) + " and back" * path[1]


def _ways(fields: TypedFields) -> list[tuple[str, Step, str]]:
    """Each relation from either end, unless another has the same edges, as a reverse one does."""
    ways, seen = [], set()
    for key, edges in fields.links.items():
        source, _, target = key
        near, far = edges.long() if source <= target else edges.long().flip(0)
        pairs = (near * far + near + far) if source == target else (near * far + 3 * near + far)
        mark = (*sorted((source, target)), len(near), int(pairs.sum()), int((pairs % 8191).sum()))
        if len(near) and mark not in seen:
            seen.add(mark)
            ways.append((source, [list(key), False], target))
            ways += [(target, [list(key), True], source)] * (source != target)
    return ways
