"""What a method tells the report."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Decision:
    """One thing that a method tried, whether it was chosen, and why."""

    name: str
    chosen: bool
    reason: str  # a sentence
    scores: dict[str, float] = field(default_factory=dict)
