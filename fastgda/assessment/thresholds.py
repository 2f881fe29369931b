"""Who is flagged at a threshold, before and after."""

from typing import NamedTuple

from torch import Tensor


class Crossings(NamedTuple):
    threshold: float
    before: int  # nodes at or above it
    after: int
    up: Tensor  # rows that now reach it, the furthest moved first
    down: Tensor  # and rows that no longer do

    def of_all(self, count: int) -> Tensor:
        """(count,) with 1 for up, −1 for down, and otherwise 0."""
        return self.up.new_zeros(count).index_fill_(0, self.up, 1).index_fill_(0, self.down, -1)

    def __str__(self) -> str:
        return (
            f"{self.before:,} nodes reached {self.threshold:g} before and {self.after:,} do now: "
            f"{len(self.up):,} rose to it, and {len(self.down):,} fell below it"
        )


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be a probability, from 0 to 1, not {threshold!r}")


def crossings(before: Tensor, after: Tensor, threshold: float) -> Crossings:
    """Of one class's probabilities."""
    was, is_now = before >= threshold, after >= threshold
    up, down = (mask.nonzero()[:, 0] for mask in (is_now & ~was, was & ~is_now))
    moves = (after - before).abs()
    up, down = (rows[moves[rows].argsort(descending=True, stable=True)] for rows in (up, down))
    return Crossings(threshold, int(was.sum()), int(is_now.sum()), up, down)
