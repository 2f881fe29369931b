"""Drawing nodes to label, and telling how given labels were drawn.

`to_label` is priority sampling (Duffield, Lund and Thorup, 2007) in a fixed order that depends only
on the model's own scores and the edges. So a set of labels shows whether it came from there, and
each one's chance of being drawn is known.
"""

import math
from typing import Any

import torch
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.graph.relations import Relations
from fastgda.labels.given import Labels, is_list_of_one_class, known_labels, look_random
from fastgda.models.profile import Profile

_FLOOR = 0.15  # of the mean chance, which every node has, so that no weight is very large
_ANSWERED = 0.5  # of the drawn nodes, at least, for a set of labels to count as that draw


def to_label(own: Tensor, graph: Graph, count: int, known: Labels | None) -> Tensor:
    """The first `count` rows in the order that are not `known`."""
    keys = _keys(own, Relations.of(graph, len(own), own.device))[0]
    if known is not None:
        keys[known.rows.cpu()] = math.inf
    free = len(own) - (0 if known is None else len(known.rows))
    if not isinstance(count, int) or not 0 <= count <= free:
        raise ValueError(f"count must be a whole number up to the {free:,} unlabelled nodes")
    return keys.topk(count, largest=False).indices.to(own.device)


def examined(
    given: Any, own: Tensor, relations: Relations, profile: Profile | None, are_random: bool | None
) -> Labels | None:
    """`own` are the model's probabilities. `are_random` is the user's word, if any."""
    labels = known_labels(given, *own.shape).to(own.device)
    rows = (labels >= 0).nonzero()[:, 0]
    if not len(rows):
        return None
    found = Labels(rows, labels[rows], own.new_ones(len(rows)), "random")
    if are_random is None and (weights := _weights_if_drawn(rows, own, relations)) is not None:
        return found._replace(weights=weights, origin="to_label")
    if are_random is None:
        are_random = not is_list_of_one_class(found, own, profile) and look_random(rows, own)
    return found if are_random else found._replace(origin="other")


def _keys(own: Tensor, relations: Relations) -> tuple[Tensor, Tensor]:
    """On the host. A chance grows with how often the answer would differ from a neighbour's."""
    link = relations.plain()
    around = (link.total(own, False) + own) / (link.degree(own, False) + 1)
    doubt = 1 - (own * around).sum(1).clamp(0, 1)
    chances = _FLOOR + (1 - _FLOOR) * doubt / doubt.mean().clamp(min=1e-9)
    lots = torch.rand(len(own), dtype=torch.float64, generator=torch.Generator().manual_seed(7919))
    return lots / chances.cpu(), chances.cpu()


def _weights_if_drawn(rows: Tensor, own: Tensor, relations: Relations) -> Tensor | None:
    (keys, chances), rows = _keys(own, relations), rows.cpu()
    drawn = int((keys <= (last := keys[rows].max())).sum())
    if _ANSWERED * drawn > len(rows) or (drawn / len(own)) ** len(rows) > 1e-6:
        return None
    weights = 1 / (chances[rows] * last).clamp(max=1).to(own)
    return weights / weights.mean()
