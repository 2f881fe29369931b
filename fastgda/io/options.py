"""The options of one call of `read_graph`, beside what the model or the source remembers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from torch import nn
from torch_geometric.data import Data, HeteroData

from fastgda.io.names import Names, listed
from fastgda.io.reading import Column, Reading, UnknownNodes
from fastgda.io.schema import Schema

CARRIED_OVER = ("directed", "unknown_nodes", "decimal", "encoding")


@dataclass(frozen=True)
class Options:
    """`before` is how `like` was read, and `has_like` whether one was given."""

    id_column: str | bool | None = None
    label_column: str | None = None
    labelled: bool | None = None
    feature_names: Sequence[str] | None = None
    ignore_columns: Sequence[str] = ()
    category_columns: Sequence[str] = ()
    class_names: Sequence[str] | None = None
    edge_columns: Sequence[str] | None = None
    weight_column: str | bool | None = None
    directed: bool | None = None
    unknown_nodes: UnknownNodes | None = None
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None
    edge_feature_columns: Sequence[str] | None = None
    edge_type_column: str | None = None
    edge_types: Sequence[str] | None = None
    before: Reading = field(default_factory=Reading)
    has_like: bool = False
    files: tuple[str, ...] = ()  # those that are read
    stated: tuple[str, ...] = ()  # those that a model checks, if they were given outright

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.unknown_nodes not in (None, *get_args(UnknownNodes)):
            raise ValueError(
                f"unknown_nodes must be one of {listed(get_args(UnknownNodes))}, "
                f"not {self.unknown_nodes!r}"
            )

    def completed_by(self, like: Any) -> "Options":
        """With the defaults of a model, or of its source graph."""
        told = ("directed", "weight_column", "edge_types")
        stated = tuple(name for name in told if getattr(self, name) is not None)
        if like is None:
            return replace(self, stated=stated)
        if isinstance(like, HeteroData):
            like = next((store for store in like.node_stores if "reading" in store), like)
        elif not isinstance(like, nn.Module | Data):
            raise TypeError(f"like must be a model or a graph, not a {type(like).__name__}")
        schema = Schema.of(like)
        before = schema.reading or Reading()
        names = {name: getattr(schema, name) for name in ("feature_names", "class_names")}
        columns = [column.name for column in before.columns]
        for name, own in names.items():
            if own and getattr(self, name) and list(getattr(self, name)) not in (own, columns):
                raise ValueError(f"the model has its own {name}, {listed(own)}; give no others")
        categories = Names([c.name for c in before.all_columns() if c.kind == "category"])
        if others := [name for name in self.category_columns if not categories.find(name)]:
            raise ValueError(f"the model does not take {listed(others)} as categories")
        earlier = {name: getattr(before, name) for name in CARRIED_OVER} | names
        defaults = {name: value for name, value in earlier.items() if getattr(self, name) is None}
        return replace(self, before=before, has_like=True, stated=stated, **defaults)

    @property
    def wanted_columns(self) -> Sequence[str] | None:
        """The table's columns that give the features, if they are known beforehand."""
        return [column.name for column in self.before.columns] or self.feature_names

    def known_columns(
        self, fitted: Sequence[Column], names: Sequence[str]
    ) -> Sequence[Column] | None:
        """Their encoding, or None if it is to be fitted. A model without one takes numbers."""
        return (fitted or [*map(Column, names)]) if self.has_like else None
