"""What a graph holds beside `x`, `edge_index`, `edge_weight` and `y`, for the model to read."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

# Those that are no fields: the core of a graph, its labels, and what `read_graph` says of it.
APART = ("y", "num_nodes", "node_ids", "feature_names", "class_names", "reading", "tally")
_CORE = ("x", "edge_index", "edge_weight")
PROBED_GRAPHS = 6  # into which a made-up batch is cut


class Entry(NamedTuple):
    """One field. `place` is "nodes", "edges" or "whole", or the type that it belongs to."""

    place: Any
    name: str
    value: Any


@dataclass(frozen=True, eq=False)
class Fields:
    """Those of a `Data`, by what they have a row for. It is false if none is a tensor."""

    of_nodes: Mapping[str, Tensor] = field(default_factory=dict)
    of_edges: Mapping[str, Tensor] = field(default_factory=dict)
    of_whole: Mapping[str, Any] = field(default_factory=dict)
    blank: Data = field(default_factory=Data)  # an empty graph of the user's class

    @classmethod
    def of(cls, data: Data, nodes: int, edges: int) -> "Fields":
        parts: dict[str, dict[str, Any]] = {"nodes": {}, "edges": {}, "whole": {}}
        blank = Batch() if isinstance(data, Batch) else copy.copy(data)
        for name in blank.keys():  # noqa: SIM118
            del blank[name]
        for name in (name for name in data.keys() if name not in (*_CORE, *APART)):  # noqa: SIM118
            parts[_place(name, data[name], nodes, edges)][name] = data[name]
        return cls(parts["nodes"], parts["edges"], parts["whole"], blank)

    def __bool__(self) -> bool:
        return bool(self.tensor_names())

    @property
    def node_type(self) -> str | None:
        """The one that is scored, in a graph with several."""
        return None

    def of_scored(self) -> Mapping[str, Any]:
        """Those of the nodes that are scored."""
        return self.of_nodes

    def adding(self, name: str, values: Tensor) -> "Fields":
        """With one more field of the scored nodes."""
        return self.holding([*self.entries(), Entry(self.node_type or "nodes", name, values)])

    def entries(self) -> list[Entry]:
        parts = {"nodes": self.of_nodes, "edges": self.of_edges, "whole": self.of_whole}
        return [Entry(place, *item) for place, part in parts.items() for item in part.items()]

    def holding(self, entries: Iterable[Entry]) -> "Fields":
        """These entries in place of its own."""
        parts: dict[str, dict[str, Any]] = {"nodes": {}, "edges": {}, "whole": {}}
        for place, name, value in entries:
            parts[place][name] = value
        return Fields(parts["nodes"], parts["edges"], parts["whole"], self.blank)

    def tensor_names(self) -> list[str]:
        return [*dict.fromkeys(e.name for e in self.entries() if isinstance(e.value, Tensor))]

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Fields":
        return self.holding(
            each._replace(value=change(each.value)) if isinstance(each.value, Tensor) else each
            for each in self.entries()
        )

    def only(self, names: Collection[str]) -> "Fields":
        """Without the other tensors."""
        others = set(self.tensor_names()) - set(names)
        return self.holding(each for each in self.entries() if each.name not in others)

    def on(self, nodes: Tensor | None, edges: Tensor) -> "Fields":
        """Of the subgraph with the nodes and edges in these masks."""
        of_nodes, of_whole = self.of_nodes, dict(self.of_whole)
        if nodes is not None:
            of_nodes = _at(of_nodes, nodes)
            for name, value in self.of_whole.items():
                if isinstance(value, list) and len(value) == len(nodes):  # such as images' paths
                    of_whole[name] = [*compress(value, nodes.tolist())]
        return Fields(of_nodes, _at(self.of_edges, edges), of_whole, self.blank)._with_ptr()

    def made_up(self, rows: Tensor, edge_index: Tensor) -> "Fields":
        """For a graph with the nodes `rows` and these edges, which take some real edges' values."""
        of_nodes, of_whole = _at(self.of_nodes, rows), dict(self.of_whole)
        of_edges = {name: spaced(each, edge_index.shape[1]) for name, each in self.of_edges.items()}
        if (batch := self.of_nodes.get("batch")) is not None:
            of_nodes["batch"] = torch.arange(len(rows)).to(batch) * PROBED_GRAPHS // len(rows)
            graphs = int(batch.max()) + 1
            for name, value in self.of_whole.items():
                if isinstance(value, Tensor) and value.shape[:1] == (graphs,):
                    of_whole[name] = spaced(value, PROBED_GRAPHS)
        return Fields(of_nodes, of_edges, of_whole, self.blank)._with_ptr()

    def named(self, x: Tensor, edge_index: Tensor) -> dict[str, Any]:
        """What a model's arguments can be given, but the weights."""
        return {"x": x, "edge_index": edge_index} | {e.name: e.value for e in self.entries()}

    def data(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> Any:
        """The graph as the user's own class."""
        data, named = copy.copy(self.blank), self.named(x, edge_index)
        if named["x"].shape[1:] == (0,):
            named["num_nodes"] = named.pop("x").shape[0]
        for name, value in (named | {"edge_weight": edge_weight}).items():
            if value is not None:
                data[name] = value
        return data

    def _with_ptr(self) -> "Fields":
        """Where each graph of a batch starts."""
        if "batch" not in self.of_nodes or "ptr" not in self.of_whole:
            return self
        ends = self.of_nodes["batch"].bincount().cumsum(0)
        return replace(self, of_whole={**self.of_whole, "ptr": torch.cat([ends[:1] * 0, ends])})


def spaced(values: Tensor, count: int) -> Tensor:
    """That many rows, from all over."""
    if not len(values):
        return values.new_zeros(count, *values.shape[1:])
    return rows_of(values, torch.arange(count) * len(values) // max(1, count))


def rows_of(values: Tensor, rows: Tensor) -> Tensor:
    rows = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
    if values.layout == torch.strided:
        return values.index_select(0, rows.to(values.device))
    return values.to_sparse_coo().index_select(0, rows.to(values.device)).coalesce()


def _at(values: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    return {name: rows_of(each, rows) for name, each in values.items()}


def _place(name: str, value: Any, nodes: int, edges: int) -> str:
    """As PyG tells them apart: by their length, and if both fit, by their name."""
    if not isinstance(value, Tensor) or not value.dim() or "index" in name or name == "ptr":
        return "whole"
    if len(value) == edges and (len(value) != nodes or "edge" in name):
        return "edges"
    return "nodes" if len(value) == nodes else "whole"
