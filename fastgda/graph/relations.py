"""Means over the nodes that a path of relations leads to. No path's pairs are ever listed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fastgda.graph.fields import Fields
from fastgda.graph.typed import TypedFields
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
        keys = (far * 2**32 + near).unique()
        self.far = keys // 2**32
        self.near, self.sizes = keys - self.far * 2**32, sizes

    def total(self, values: Tensor, outwards: bool) -> Tensor:
        ends = (self.near, self.far) if outwards else (self.far, self.near)
        if is_recording() or values.requires_grad:
            return summed(values, *ends, self.sizes[outwards])
        pattern = self._pattern if outwards else self._pattern.transposed()
        return aggregate_lists(pattern.rows.pointer, pattern.columns_by_row, values)

    def degree(self, like: Tensor, outwards: bool) -> Tensor:
        """Of the nodes that `total` gives rows for."""
        if is_recording():
            return self.total(like.new_ones(self.sizes[not outwards], 1), outwards)
        return (
            (self._pattern.rows if outwards else self._pattern.columns)
            .pointer.diff()
            .to(like)[:, None]
        )

    def mean(self, values: Tensor, outwards: bool, alone: Tensor | None = None) -> Tensor:
        """A node without edges gets its row of `alone`, or zeros."""
        degree = self.degree(values, outwards)
        means = self.total(values, outwards) / degree.clamp(min=1)
        return means if alone is None else means + (degree == 0) * alone

    @cached_property
    def _pattern(self) -> Pattern:
        return Pattern.of(self.far, self.near, self.sizes[::-1])


class Relations:
    """Of a graph with `nodes` scored nodes. Direction, weights, loops and repeats play no part."""

    def __init__(
        self, edge_index: Tensor, edge_weight: Tensor | None, fields: Fields, nodes: int
    ) -> None:
        self._edge_index, self._weight, self._fields = edge_index, edge_weight, fields
        self._nodes, self._links = nodes, dict[str, Link]()

    def paths(self) -> list[Path]:
        """Each relation among the scored nodes, and the ways out and back of one or two steps."""
        fields = self._fields
        if not isinstance(fields, TypedFields):
            types = fields.of_edges.get("edge_type")
            if types is None or types.dim() != 1 or types.is_floating_point():
                return [
                    ([[None, False]], back) for back in (False, True) if self._edge_index.numel()
                ]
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
        fields, sizes = self._fields, (self._nodes, self._nodes)
        if isinstance(fields, TypedFields):
            source, _, target = relation
            edges = fields.links.get(tuple(relation), self._edge_index[:, :0]).long()
            if source != target:
                known = {**fields.sizes, fields.scored: self._nodes}
                near, far = (target, source) if is_reversed else (source, target)
                return Link(
                    edges[int(is_reversed)],
                    edges[1 - is_reversed],
                    (known.get(near, 0), known.get(far, 0)),
                )
            sizes = sizes if source == fields.scored else (fields.sizes[source],) * 2
            kept = edges[0] != edges[1]
        else:
            edges = self._edge_index
            kept = edges[0] != edges[1]
            kept = kept if self._weight is None else kept & (self._weight != 0)
            kept = kept if relation is None else kept & (fields.of_edges["edge_type"] == relation)
        near, far = edges[0][kept], edges[1][kept]
        return Link(torch.cat([near, far]), torch.cat([far, near]), sizes)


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
