"""The memory that a job takes, per node and per edge."""

from typing import NamedTuple


class Cost(NamedTuple):
    """A little below the least peaks that were measured with default settings."""

    matrices: float  # of the embedding's size, on a whole graph
    per_edge: int  # bytes
    scores: int  # matrices of the logits' size
    backward: bool = True  # whether what autograd keeps of a forward pass comes on top
    features: int = 0  # dense copies, which the judge makes to hide columns
    sorting: int = 0  # further bytes per edge on a GPU, where neighbour lists are made by a sort


FORWARD = Cost(1, 20, 1, backward=False)  # what any job takes
TRAINING = Cost(2.5, 20, 0)  # what a loss on the logits takes
