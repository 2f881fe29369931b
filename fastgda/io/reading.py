"""How a model's tables were read, as plain data, and what one reading had to make up for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from fastgda.io.names import Names, listed
from fastgda.io.plain import known_fields

UnknownNodes = Literal["refuse", "drop", "add"]
ADDED = "is not in the node table"  # the name of a feature
READ_ALIKE = "read it with like=model"


@dataclass(frozen=True)
class Column:
    """How one column of a node table becomes features.

    Attributes:
        kind: "number", "boolean", "date", "category" or "list".
        fill: What a gap becomes: the median, or for a date that day. None makes a gap an error.
        marks_gaps: Whether one more feature is 1 in the gaps, as it is if the source had any.
        low, high: The source's range. Dates, in days since 1970, are kept within it.
        values: The categories that have a feature each. Any other has 0 in all of them.
        length: Of a list.
        has_time: Whether the time of day gives two more features, its sine and cosine.
        is_heavy_tailed: Whether `pretrain`'s model takes it on a logarithmic scale.
    """

    name: str
    kind: str = "number"
    fill: float | None = None
    marks_gaps: bool = False
    low: float = 0.0
    high: float = 0.0
    values: tuple[str, ...] = ()
    length: int = 0
    date_format: str | None = None
    has_time: bool = False
    is_heavy_tailed: bool = field(default=False, compare=False)

    @property
    def feature_names(self) -> list[str]:
        names = {
            "category": [f"{self.name}={value}" for value in self.values],
            "list": [f"{self.name}[{i}]" for i in range(self.length)],
        }.get(self.kind, [self.name])
        times = [f"{self.name} time ({part})" for part in ("sin", "cos") if self.has_time]
        return [*names, *times, *[f"{self.name} is empty"] * self.marks_gaps]

    @property
    def is_plain(self) -> bool:
        """Whether its features were the table's own numbers, with nothing fitted."""
        return self.kind in ("number", "boolean", "list") and not self.marks_gaps

    def __str__(self) -> str:
        what = {
            "category": f"category: {listed(self.values, 5)}",
            "list": f"list of {self.length:,} numbers",
            "date": "date and time of day" if self.has_time else "date",
        }.get(self.kind, self.kind + ", on a logarithmic scale" * self.is_heavy_tailed)
        gaps = f"become {self.fill:.6g} and " if self.kind == "number" and self.marks_gaps else ""
        return what + f"; gaps {gaps}are marked" * self.marks_gaps


@dataclass(frozen=True)
class Reading:
    """The options of `read_graph` as they applied, and the encoding of the columns.

    A graph and a model carry one as `reading`. None means that the option played no part.
    """

    id_column: str | bool | None = None
    label_column: str | None = None
    edge_columns: tuple[str, ...] | None = None
    weight_column: str | bool | None = None
    weight_fill: float | None = None
    directed: bool | None = None
    unknown_nodes: UnknownNodes | None = None
    decimal: str | None = None
    had_commas: bool = False  # as decimal marks, which settles what a later 1,250 means
    encoding: str | None = None
    columns: tuple[Column, ...] = ()
    left_out: dict[str, str] = field(default_factory=dict)  # a column's name -> why
    marks_added: bool = False  # whether a last feature is 1 for nodes that only the edges name
    edge_features: tuple[Column, ...] = ()
    edge_type_column: str | None = None
    edge_types: tuple[str, ...] = ()  # in the order of their numbers; none if they are numbers
    tables: dict[str, "Reading"] = field(default_factory=dict)  # of the other types, if any

    @classmethod
    def of(cls, holder: object) -> "Reading | None":
        found = getattr(holder, "reading", None)
        return found if isinstance(found, cls) else None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Reading":
        known = known_fields(cls, values)
        for name in known.keys() & {"columns", "edge_features"}:
            known[name] = tuple(Column(**known_fields(Column, each)) for each in known[name])
        tables = known.get("tables", {}).items()
        known["tables"] = {key: cls.from_dict(each) for key, each in tables}
        return cls(**known)

    def all_columns(self) -> list[Column]:
        """Of the nodes and edges of every type."""
        others = (column for table in self.tables.values() for column in table.all_columns())
        return [*self.columns, *self.edge_features, *others]

    @property
    def feature_names(self) -> list[str]:
        names = [name for column in self.columns for name in column.feature_names]
        return names + [ADDED] * self.marks_added

    def __str__(self) -> str:
        simple = [c.name for c in self.columns if str(c) == "number"]
        lines = [f"numbers: {listed(simple)}"] if simple else []
        lines += [f"{c.name!r}: {c}" for c in self.columns if str(c) != "number"]
        lines += [f"{name!r}: left out, as {why}" for name, why in self.left_out.items()]
        if self.edge_columns:
            way = "from {!r} to {!r}" if self.directed else "undirected, between {!r} and {!r}"
            weights = f"weighted by {self.weight_column!r}" if self.weight_column else "unweighted"
            unknown = f"unknown nodes: {self.unknown_nodes or 'refuse'}"
            ends = way.format(*self.edge_columns) if len(self.edge_columns) == 2 else "as given"
            lines.append(f"edges: {ends}; {weights}; {unknown}")
        lines += [f"{c.name!r} of edges: {c}" for c in self.edge_features]
        lines += [f"edge types: {listed(self.edge_types)}"] * bool(self.edge_types)
        for name, each in self.tables.items():
            lines += [f"{name}: {line}" for line in str(each).splitlines()]
        return "\n".join(lines)


@dataclass(frozen=True)
class Tally:
    """What one call of `read_graph` met. A graph carries it as `tally`.

    Attributes:
        is_fitted_here: Whether the encoding came from this table, and not from `like`.
        stated: The options that were given outright.
        gaps: By column, in rows, as are `new_values` of categories, dates `out_of_range`, and
            `far_numbers`, which lie over ten times the source's range outside it.
    """

    is_fitted_here: bool = True
    stated: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    node_rows: int = 0
    edge_rows: int | None = None
    edges_dropped: int = 0
    nodes_added: int = 0
    weight_gaps: int = 0
    gaps: dict[str, int] = field(default_factory=dict)
    new_values: dict[str, int] = field(default_factory=dict)
    out_of_range: dict[str, int] = field(default_factory=dict)
    far_numbers: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: object) -> "Tally":
        found = getattr(graph, "tally", None)
        return found if isinstance(found, cls) else cls(is_fitted_here=False)

    @property
    def notes(self) -> list[str]:
        rows = self.edge_rows or 0
        counts = {
            f"of {rows:,} edges were dropped for an unknown node": self.edges_dropped,
            "nodes that only the edge table names were added": self.nodes_added,
            "empty edge weights became the source's median": self.weight_gaps,
        }
        by_column = {
            "Empty cells were filled": self.gaps,
            "Rows hold a category that was rare or absent in the source": self.new_values,
            "Dates outside the source's range count as its nearest end": self.out_of_range,
            "Numbers lie far outside the source's range": self.far_numbers,
        }
        return [f"{count:,} {what}." for what, count in counts.items() if count] + [
            f"{what}: {_by_column(each)}." for what, each in by_column.items() if each
        ]

    @property
    def cautions(self) -> list[str]:
        """Signs that an export has failed or changed its form."""
        found = ["The edge table has no rows."] if self.edge_rows == 0 else []
        if 2 * self.edges_dropped > (self.edge_rows or 0):
            found.append("Most edges were dropped for an unknown node.")
        unlike = self.new_values | self.far_numbers
        if names := [name for name, rows in unlike.items() if 2 * rows > self.node_rows]:
            found.append(f"Most values of {listed(names)} are unlike any of the source's.")
        return found


def check_alike(model: Reading | None, graph: object, wanted: list[str] | None) -> None:
    """Refuse a graph whose features or edges would not mean what the model's did."""
    if (own := Reading.of(graph)) is not None:
        model, tally = model or Reading(), Tally.of(graph)
        _check_table(model, own, tally, wanted)
        for name, each in own.tables.items():
            _check_table(model.tables.get(name, Reading()), each, tally, None)


def _check_table(model: Reading, own: Reading, tally: Tally, wanted: list[str] | None) -> None:
    names = Names(wanted or own.feature_names)
    used = [c for c in own.columns if any(map(names.find, [c.name, *c.feature_names]))]
    unmatched = [
        *(() if model.columns else used),
        *(() if model.edge_features else own.edge_features),
    ]
    fitted = [column.name for column in unmatched if not column.is_plain]
    fitted += ["weights"] * (tally.weight_gaps > 0 and model.weight_fill != own.weight_fill)
    if own.edge_types != model.edge_types and own.edge_types and "edge_types" not in tally.stated:
        fitted.append(own.edge_type_column or "")
    if tally.is_fitted_here and fitted:
        raise ValueError(
            f"the categories, dates or gaps of {listed(fitted)} were encoded from this table "
            "alone; read it with like=source, the graph that the model was trained on"
        )
    pairs = [] if own.columns == model.columns else [(model.columns, own.columns)]
    for expected, found in [*pairs, (model.edge_features, own.edge_features)]:
        names = Names([column.name for column in found])
        for column, other in ((c, found[i]) for c in expected for i in names.find(c.name)):
            if other != column and not (column.is_plain and other.is_plain):
                raise ValueError(
                    f"the graph's column {column.name!r} is not encoded as the model's is; "
                    f"{READ_ALIKE}"
                )
    if own.edge_columns is None:
        return
    differs = {
        "directed": None not in (model.directed, own.directed) and model.directed != own.directed,
        "weight_column": None not in (model.weight_column, own.weight_column)
        and not Names([str(model.weight_column)]).find(str(own.weight_column)),
    }
    for option in (each for each in differs if differs[each] and each not in tally.stated):
        raise ValueError(
            f"the model's edges were read with {option}={getattr(model, option)!r}, "
            f"and the graph's with {getattr(own, option)!r}; {READ_ALIKE}"
        )


def _by_column(counts: Mapping[str, int], limit: int = 6) -> str:
    largest = sorted(counts, key=lambda name: -counts[name])
    more = f", and some in {len(counts) - limit:,} more columns" if len(counts) > limit else ""
    return ", ".join(f"{counts[name]:,} in {name!r}" for name in largest[:limit]) + more
