"""The record of a run: plain values only, so that it prints, compares and saves as JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from fastgda.io.names import listed
from fastgda.io.plain import known_fields, plain
from fastgda.methods.decision import Decision
from fastgda.models.paths import FAST
from fastgda.training.round import Round

_MANY_CHANGED = 1 / 3
LARGE_FACTOR = 4  # by which a class grew or shrank
NOTABLE_NODES = 20  # in smaller classes such a factor is chance
_NOTABLE_MOVE = 0.005
_PRINTED_CLASSES = 10


@dataclass(frozen=True)
class Report:
    """What a run did, in plain values. `to_dict()` gives them for JSON."""

    # A field that is added later needs a default, as older saved runs lack it.

    method: str
    settings: dict[str, Any]
    seed: int
    device: str
    versions: dict[str, str]
    nodes: int
    edges: int  # columns of edge_index, here and below: an undirected edge counts twice
    decisions: tuple[Decision, ...]  # what was tried, what was chosen and why
    notes: tuple[str, ...]  # what could not apply to this model or graph
    class_names: tuple[str, ...]
    shares_before: tuple[float, ...]  # of the nodes predicted in each class
    shares_after: tuple[float, ...]
    predictions_changed: int
    edges_removed: int
    edges_added: int
    measures: dict[str, float]  # the method's own figures
    history: tuple[Round, ...]
    seconds: float
    peak_memory: int  # bytes: the process's high-water mark, or torch's on a GPU
    batch_size: int | None = None  # nodes; None for whole-graph steps
    ranks: int = 1
    edges_dropped: int = 0  # rows of the edge table that named an unknown node
    nodes_added: int = 0  # that only the edge table names
    input_cautions: tuple[str, ...] = ()  # about the inputs, and limits that were broken
    layers: dict[str, str] = field(default_factory=dict)  # "fast", or why it ran its own code
    is_multilabel: bool = False  # if so, shares are of the nodes that have each label
    unit: str = "nodes"  # or "graphs", which `nodes` then counts
    threshold: float | None = None
    positive_class: str | None = None  # if the user or a profile says which
    largest_move: float = 0.0  # of any probability
    finished: str = field(default="", compare=False)  # in ISO 8601
    inputs: tuple[str, ...] = field(default=(), compare=False)  # the files

    @property
    def plan(self) -> str:
        return describe_plan(self.batch_size, self.ranks)

    @property
    def paths(self) -> list[str]:
        """Which message-passing layers ran on the fast path, and why the others did not."""
        groups: dict[str, list[str]] = {}
        for layer, path in self.layers.items():
            groups.setdefault(path, []).append(layer)
        return [
            f"{listed(names, 4)} ran "
            + ("on the fast path." if path == FAST else f"as written: {path}.")
            for path, names in groups.items()
        ]

    @property
    def is_unchanged(self) -> bool:
        return not self.predictions_changed and self.largest_move < _NOTABLE_MOVE

    @property
    def headline(self) -> str:
        if self.is_unchanged:
            return f"All {self.nodes:,} predictions stay as the original model made them"
        if not self.predictions_changed:
            return (
                f"All {self.nodes:,} predictions keep their class, but probabilities moved by up "
                f"to {100 * self.largest_move:.0f} points"
            )
        return (
            f"Adaptation changed {self.predictions_changed:,} of {self.nodes:,} predictions "
            f"({self.predictions_changed / self.nodes:.1%})"
        )

    @property
    def cautions(self) -> list[str]:
        """Reasons to check the scores before use. They are rules of thumb, and need no labels."""
        found = list(self.input_cautions)
        if self.predictions_changed > _MANY_CHANGED * self.nodes:
            found.append("More than a third of the predictions changed.")
        for name, before, after in self.classes:
            small, large = sorted((before, after))
            if after == 1 and self.nodes >= NOTABLE_NODES:
                found.append(f"Every node is predicted as {name!r}.")
            elif large > LARGE_FACTOR * small and large * self.nodes >= NOTABLE_NODES:
                found.append(f"Class {name!r} went from {before:.1%} to {after:.1%} of the nodes.")
        return found

    @property
    def classes(self) -> list[tuple[str, float, float]]:
        """Each class's name, and its share before and after."""
        return list(zip(self.class_names, self.shares_before, self.shares_after, strict=True))

    def largest_classes(self, count: int) -> list[int]:
        """The numbers of the classes that are largest before or after, in their own order."""
        sizes = list(map(max, self.shares_before, self.shares_after))
        return sorted(sorted(range(len(sizes)), key=lambda c: -sizes[c])[:count])

    def to_dict(self) -> dict[str, Any]:
        return plain(asdict(self) | {"history": [each._asdict() for each in self.history]})

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Report":
        known = known_fields(cls, values)
        known["decisions"] = tuple(
            Decision(**known_fields(Decision, d)) for d in known["decisions"]
        )
        known["history"] = tuple(Round(*(r[f] for f in Round._fields)) for r in known["history"])
        return cls(**known)

    def __str__(self) -> str:
        shown = [self.classes[c] for c in self.largest_classes(_PRINTED_CLASSES)]
        names = [name if name.isprintable() else repr(name) for name, _, _ in shown]
        width = max(map(len, ["class", *names]))
        hidden = len(self.class_names) - len(shown)
        lines = [f"{self.headline}."]
        for each in self.decisions:
            lines.append(f"{'used' if each.chosen else 'not used'}: {each.name}. {each.reason}")
        lines.append(f"{'class':<{width}}  before   after")
        for name, (_, before, after) in zip(names, shown, strict=True):
            lines.append(f"{name:<{width}}{before:>8.1%}{after:>8.1%}")
        if hidden:
            lines.append(f"and {hidden} smaller classes")
        if self.edges_removed or self.edges_added:
            lines.append(f"edges: {self.edges_removed:,} removed, {self.edges_added:,} added")
        lines += [
            *(f"{name.replace('_', ' ')}: {value:.3g}" for name, value in self.measures.items()),
            *(f"layers: {path}" for path in self.paths),
            *(f"note: {note}" for note in self.notes),
            *(f"check: {caution}" for caution in self.cautions),
        ]
        title = (
            f"{self.method} on {self.nodes:,} {self.unit} and {self.edges:,} edges: "
            f"{self.seconds:.1f} s, {self.peak_memory / 2**20:,.0f} MiB at peak "
            f"({self.device}, {self.plan})"
        )
        return "\n  ".join([title, *lines])


def describe_plan(batch_size: int | None, ranks: int) -> str:
    steps = "whole-graph steps" if batch_size is None else f"mini-batches of {batch_size:,} nodes"
    return steps if ranks == 1 else f"{steps} on {ranks} ranks"
