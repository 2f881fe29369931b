"""Drawing nodes to label, and telling how given labels were drawn.

`to_label` is priority sampling (Duffield, Lund and Thorup, 2007) in a fixed order that depends only
on the model's own scores and the edges. So a set of labels shows whether it came from there, and
each one's chance of being drawn is known.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastgda.labels.given import (
    FEWEST_LABELS,
    Labels,
    is_list_of_one_class,
    known_labels,
    look_random,
)
from fastgda.models.profile import Profile

_FLOOR = 0.15  # of the mean chance, which every node has, so that no weight is very large
_ANSWERED, _USUALLY_ANSWERED = 0.5, 0.75  # of the drawn nodes
_BY_CHANCE = 1e-6  # below which labels are not taken to follow the order by accident


def chances_of(own: Tensor, link: Any) -> Tensor:
    """(n,) on the host. They grow with how often an answer would differ from a neighbour's."""
    around = (link.total(own, False) + own) / (link.degree(own, False) + 1)
    doubt = 1 - (own * around).sum(1).clamp(0, 1)
    return (_FLOOR + (1 - _FLOOR) * doubt / doubt.mean().clamp(min=1e-9)).cpu()


def to_label(chances: Tensor, count: int, known: Labels | None) -> Tensor:
    """The first `count` rows in the order that are not `known`."""
    keys, free = _keys(chances), len(chances) - (0 if known is None else len(known.rows))
    if known is not None:
        keys[known.rows.cpu()] = math.inf
    if not isinstance(count, int) or not 0 <= count <= free:
        raise ValueError(f"count must be a whole number up to the {free:,} unlabelled nodes")
    return keys.topk(count, largest=False).indices


def examined(
    given: Any, own: Tensor, chances: Callable[[], Tensor], profile: Profile | None, are_random: Any
) -> Labels | None:
    """`own` are the model's probabilities, and `are_random` is as `adapt` takes it."""
    labels = known_labels(given, *own.shape).to(own.device)
    rows = (labels >= 0).nonzero()[:, 0]
    if not len(rows):
        return None
    found = Labels(rows, labels[rows], own.new_ones(len(rows)), "random")
    if isinstance(are_random, bool):
        return found if are_random else found._replace(origin="other")
    claimed = found.weights > 0
    if are_random is not None:
        claimed = known_labels(are_random, len(own)).to(own.device)[rows] > 0
    weights, origin = torch.zeros_like(found.weights), found.origin
    if claimed.any() and (drawn := _weights_if_drawn(rows[claimed].cpu(), chances())) is not None:
        weights[claimed], origin = drawn.to(own), "to_label"
    rest = found._replace(weights=(is_rest := claimed & (weights == 0)).to(own)).sample()
    is_enough = len(rest.rows) >= (FEWEST_LABELS if origin == "to_label" else 1)
    if is_enough and not is_list_of_one_class(rest, own, profile) and look_random(rest.rows, own):
        weights[is_rest], origin = 1, "random"
    if not weights.any():
        return found._replace(origin="other")
    return found._replace(weights=weights, origin=origin)


def _keys(chances: Tensor) -> Tensor:
    draws = torch.Generator().manual_seed(7919)
    return torch.rand(len(chances), dtype=torch.float64, generator=draws) / chances


def _weights_if_drawn(rows: Tensor, chances: Tensor) -> Tensor | None:
    """Of the rows that open the order, and 0 for any others."""
    keys, share = _keys(chances), len(rows) / len(chances)
    if share >= _ANSWERED:
        return None
    own = keys[rows].sort().values
    counts = torch.arange(1, len(rows) + 1)
    places = torch.searchsorted(own, keys).bincount(minlength=len(rows))[: len(rows)].cumsum(0)
    last, drawn = own[-1], int(places[-1])
    if _ANSWERED * drawn > len(rows) or (drawn / len(keys)) ** len(rows) > _BY_CHANCE:
        # The likeliest point at which a draw ends and labels of another origin begin.
        hit, miss = _USUALLY_ANSWERED / share, (1 - _USUALLY_ANSWERED) / (1 - share)
        evidence = counts * math.log(hit) + (places - counts) * math.log(miss)
        if evidence.max() < -math.log(_BY_CHANCE):
            return None
        last = own[evidence.argmax()]
    weights = (keys[rows] <= last) / (chances[rows] * last).clamp(max=1)
    return weights / weights[weights > 0].mean()
