"""One round of training, as callbacks and reports get it."""

from typing import NamedTuple


class Round(NamedTuple):
    """What a callback is told after each round."""

    stage: str
    number: int  # from 1
    rounds: int
    figures: dict[str, float]
