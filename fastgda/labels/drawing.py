"""Drawing nodes to label, and telling how given labels were drawn.

`to_label` is priority sampling (Duffield, Lund and Thorup, 2007) in a fixed order that depends only
on the model's own scores and the edges. So a set of labels shows whether it came from there, and
each one's chance of being drawn is known.
"""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from fastgda.graph.relations import Relations
from fastgda.models.profile import Profile
from fastgda.scale import nodes

Origin = Literal["random", "to_label", "other"]

_FLOOR = 0.15  # of the mean chance, which every node has, so that no weight is very large
_ANSWERED = 0.5  # of the drawn nodes, at least, for a set of labels to count as that draw
_UNLIKELY = 4.0  # standard errors by which labelled nodes' scores must differ to show a bias
_GROWTH = 4
_COMPARED = 1 << 14


class Labels(NamedTuple):
    rows: Tensor  # (m,)
    classes: Tensor  # (m,)
    weights: Tensor  # (m,) with a mean of 1: how many nodes each stands for
    origin: Origin
    held_out: Tensor | None = None  # (m, C) what a result gives each without its own label

    def to(self, device: torch.device) -> "Labels":
        parts: list[Any] = [each.to(device) if isinstance(each, Tensor) else each for each in self]
        return Labels(*parts)

    def of_all(self, count: int) -> Tensor:
        return self.classes.new_full([count], -1).index_put_((self.rows,), self.classes)


def to_label(own: Tensor, relations: Relations, count: int, known: Labels | None) -> Tensor:
    """The first `count` rows in the order that are not `known`."""
    keys = _keys(own, relations)[0]
    if known is not None:
        keys[known.rows.cpu()] = math.inf
    free = len(own) - (0 if known is None else len(known.rows))
    if not isinstance(count, int) or not 0 <= count <= free:
        raise ValueError(f"count must be a whole number up to the {free:,} unlabelled nodes")
    return keys.topk(count, largest=False).indices.to(own.device)


def known_labels(given: Any, count: int, classes: int | None = None) -> Tensor:
    labels = torch.as_tensor(given.to_numpy(copy=True) if hasattr(given, "iloc") else given).cpu()
    labels = labels.nan_to_num(-1) if labels.is_floating_point() else labels
    if labels.shape not in [(count,), (count, 1)] or (labels != labels.long()).any():
        raise ValueError(
            f"labels must be {count:,} whole numbers, negative where unknown, "
            f"not {labels.dtype} of shape {tuple(labels.shape)}"
        )
    if classes is not None and labels.max() >= classes:
        raise ValueError(
            f"labels must be below the model's {classes} classes, but one is {int(labels.max())}"
        )
    return labels.reshape(-1).long()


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


def is_list_of_one_class(labels: Labels, own: Tensor, profile: Profile | None) -> bool:
    """As a file of chargebacks is: too alike for chance, even if that class's odds have grown."""
    shares = own.mean(0) if profile is None else torch.tensor(profile.class_shares)
    share = float(shares[first := int(labels.classes[0])])
    chance = _GROWTH * share / (_GROWTH * share + 1 - share)
    return bool((labels.classes == first).all()) and chance ** len(labels.rows) < 0.05


def look_random(rows: Tensor, own: Tensor) -> bool:
    """Whether they rank as all nodes do by confidence, and by the rarest class's probability."""
    rarest = int(own.mean(0).argmin())
    for measure in (lambda p: p.amax(1), lambda p: p[:, rarest]):
        every, theirs = (
            measure(nodes.sample(own, _COMPARED)).sort().values,
            measure(own[rows]).contiguous(),
        )
        ranks = sum(torch.searchsorted(every, theirs, right=side) for side in (False, True)) / (
            2 * len(every)
        )
        error = ((1 / len(rows) + 1 / len(every)) / 12) ** 0.5
        if abs(float(torch.as_tensor(ranks).mean()) - 0.5) > _UNLIKELY * error:
            return False
    return True
