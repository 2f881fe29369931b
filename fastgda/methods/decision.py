"""What a method tells the report."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Decision:
    """One thing that a method tried, whether it was chosen, and why.

    Examples:
        >>> fastgda.Decision("half", True, "It always gets half.", {"weight": 0.5}).chosen
        True
    """

    name: str
    chosen: bool
    reason: str  # a sentence
    scores: dict[str, float] = field(default_factory=dict)
