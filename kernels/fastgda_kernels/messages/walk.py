"""The one pass that every back end implements, as `run(walk, wanted)`."""

from typing import NamedTuple

from torch import Tensor


class Walk(NamedTuple):
    """Row i has the places a in pointer[i] : pointer[i + 1], each with an edge and another node.

    z = own[i] + other[others[a]] + features[entries[a]] @ matrix, and m = leaky_relu(z, slope).
    """

    pointer: Tensor
    entries: Tensor
    others: Tensor
    own: Tensor
    other: Tensor
    probes: Tensor
    features: Tensor
    matrix: Tensor
    weights: Tensor
    slope: float
    heads: int
    probes_are_own: bool  # whether u is probes[i], and not probes[others[a]]

    def steps(self) -> list[int]:
        """Between the rows of `own`, `other` and `probes`: 0 where all nodes share one."""
        return [x.shape[1] * (len(x) > 1) for x in (self.own, self.other, self.probes)]


class Wanted(NamedTuple):
    """The four results. The others are empty."""

    sums: bool = False  # (rows, width): Σ w·m
    dots: bool = False  # (E, heads): u·m
    slopes: bool = False  # (rows, width): Σ w·u·m′
    matrix: bool = False  # (F, width): Σ features ⊗ w·u·m′
