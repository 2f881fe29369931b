"""The options of one call of `read_graph`, beside what the model or the source remembers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

from fastgda.io.names import listed
from fastgda.io.reading import Column, Reading, UnknownNodes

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

    @property
    def wanted_columns(self) -> Sequence[str] | None:
        """The table's columns that give the features, if they are known beforehand."""
        return [column.name for column in self.before.columns] or self.feature_names

    @property
    def weights(self) -> str | bool | None:
        """The column that was named now, or else before."""
        return self.before.weight_column if self.weight_column is None else self.weight_column

    def known_columns(
        self, fitted: Sequence[Column], names: Sequence[str]
    ) -> Sequence[Column] | None:
        """Their encoding, or None if it is to be fitted. A model without one takes numbers."""
        return (fitted or [*map(Column, names)]) if self.has_like else None
