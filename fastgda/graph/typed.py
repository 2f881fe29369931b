"""A `HeteroData` as the nodes of one type, with all the rest as their fields."""

import copy
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from fastgda.graph.fields import APART, Entry, Fields, rows_of, spaced

_STRUCTURE = ("x", "edge_index")


@dataclass(frozen=True, eq=False)
class TypedFields(Fields):
    """`stores` has the fields of each type of node and edge, but `y` and the scored type's `x`.

    Attributes:
        sizes: The number of nodes of each type.
        keeps_others: Whether made-up graphs have all nodes of the other types, as a model needs
            that holds an embedding for each.
    """

    scored: str = ""
    stores: Mapping[Any, Mapping[str, Any]] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)
    keeps_others: bool = False

    @classmethod
    def of_types(cls, data: HeteroData, node_type: str) -> "TypedFields":
        # Not to_dict(), which adds a batch's private `_num_nodes`.
        stores = {key: dict(store) for key, store in (*data.node_items(), *data.edge_items())}
        for key, name in *product(data.node_types, APART), (node_type, "x"):
            stores.get(key, {}).pop(name, None)
        whole = {name: value for name, value in data.stores[0].items() if name not in APART}
        sizes = {key: store.num_nodes or 0 for key, store in data.node_items()}
        return cls(of_whole=whole, scored=node_type, stores=stores, sizes=sizes)

    @classmethod
    def of_dicts(cls, named: Mapping[str, Mapping[Any, Tensor]], node_type: str) -> "TypedFields":
        """From `x_dict`, `edge_index_dict` and the like. Edges give a type without `x` its size."""
        stores: dict[Any, dict[str, Any]] = {}
        for name, values in named.items():
            for key, value in values.items():
                stores.setdefault(key, {})[name.removesuffix("_dict")] = value
        sizes = {key: store["x"].shape[0] for key, store in stores.items() if "x" in store}
        with_features = set(sizes)
        for key, edge_index in named["edge_index"].items():
            for kind, ends in zip(key[::2], edge_index, strict=True):
                if kind not in with_features:
                    sizes[kind] = max(sizes.get(kind, 0), int(ends.max()) + 1 if len(ends) else 0)
        stores.get(node_type, {}).pop("x", None)
        return cls(scored=node_type, stores={kind: {} for kind in sizes} | stores, sizes=sizes)

    def __bool__(self) -> bool:
        return True

    @property
    def node_type(self) -> str:
        return self.scored

    @property
    def links(self) -> dict[tuple[str, str, str], Tensor]:
        return {
            key: each["edge_index"] for key, each in self.stores.items() if "edge_index" in each
        }

    def of_scored(self) -> Mapping[str, Any]:
        return self.stores[self.scored]

    def entries(self) -> list[Entry]:
        own = [Entry(key, *item) for key, store in self.stores.items() for item in store.items()]
        return own + super().entries()

    def holding(self, entries: Iterable[Entry]) -> "TypedFields":
        stores: dict[Any, dict[str, Any]] = {key: {} for key in self.stores}
        whole: dict[str, Any] = {}
        for place, name, value in entries:
            stores.get(place, whole)[name] = value
        return replace(self, stores=stores, of_whole=whole)

    def only(self, names: Collection[str]) -> Fields:
        return super().only([*names, *_STRUCTURE])

    def on(self, nodes: Tensor | None, edges: Tensor) -> "TypedFields":
        """`edges` are the stand-ins of `sparse_projection`, which no model reads."""
        if nodes is None:
            return self
        data = self.data(torch.empty(len(nodes), 0), edges, None)
        return self.of_types(data.subgraph({self.scored: nodes}), self.scored)

    def made_up(self, rows: Tensor, edge_index: Tensor) -> "TypedFields":
        """Every relation gets these edges."""
        whole = {kind for kind in self.sizes if self.keeps_others and kind != self.scored}
        sizes = {kind: size if kind in whole else len(rows) for kind, size in self.sizes.items()}
        links = self.links

        def made_up(place: Any, name: str, value: Any) -> Any:
            if not isinstance(value, Tensor) or place in whole or not value.dim():
                return value
            if name == "edge_index":
                ends = [edge_index[i] % max(1, sizes[kind]) for i, kind in enumerate(place[::2])]
                return torch.stack(ends).to(value.device)
            if place in links and len(value) == links[place].shape[1]:
                return spaced(value, edge_index.shape[1])
            if len(value) != self.sizes.get(place):
                return value
            return rows_of(value, rows) if place == self.scored else spaced(value, len(rows))

        entries = (each._replace(value=made_up(*each)) for each in self.entries())
        return replace(self.holding(entries), sizes=sizes)

    def named(self, x: Tensor, edge_index: Tensor) -> dict[str, Any]:
        """Each field as a dictionary by type, under its name and as NAME_dict."""
        named: dict[str, Any] = {"x": {}, "edge_index": {}, "num_nodes": dict(self.sizes)}
        for key, store in self._stores_with(x).items():
            for name, value in store.items():
                named.setdefault(name, {})[key] = value
        return named | {f"{name}_dict": each for name, each in named.items()} | dict(self.of_whole)

    def data(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> HeteroData:
        data = HeteroData(**copy.copy(self.of_whole))
        for key, store in self._stores_with(x).items():
            lacks_size = "x" not in store and key in self.sizes
            data[key].update({**store, "num_nodes": self.sizes[key]} if lacks_size else store)
        return data

    def sparse_projection(self) -> Tensor:
        """Edges among the scored nodes: their own, and chains of those that share a neighbour.

        It has at most twice the graph's edges, where joining every such pair would square a hub's.
        """
        parts = []
        for (source, _, target), edge_index in self.links.items():
            if source == target == self.scored:
                parts.append(edge_index)
            elif self.scored in (source, target):
                own, shared = edge_index if source == self.scored else edge_index.flip(0)
                order = (shared.long() * self.sizes[self.scored] + own).argsort()
                own, shared = own[order], shared[order]
                parts.append(torch.stack([own[:-1], own[1:]])[:, shared[:-1] == shared[1:]])
        if not parts:
            return torch.empty(2, 0, dtype=torch.int64)
        edges, count = torch.cat(parts, 1).long(), self.sizes[self.scored]
        keys = torch.cat([edges[1] * count + edges[0], edges[0] * count + edges[1]]).unique()
        return torch.stack([keys % count, keys // count])

    def _stores_with(self, x: Tensor) -> dict[Any, Mapping[str, Any]]:
        own = {"x": x} if x.shape[1] else {}
        return {
            key: {**own, **each} if key == self.scored else each
            for key, each in self.stores.items()
        }
