"""The labels that a user gives, and whether they look like a random sample."""

import os
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from fastgda.models.profile import Profile
from fastgda.scale import nodes

Origin = Literal["random", "to_label", "other"]

FEWEST_LABELS = 10  # with fewer, they only travel along the edges
_UNLIKELY = 4.0  # standard errors by which labelled nodes' scores must differ to show a bias
_GROWTH = 4  # by which the odds of a class may have grown since training
_COMPARED = 1 << 14


class Labels(NamedTuple):
    rows: Tensor  # (m,)
    classes: Tensor  # (m,)
    weights: Tensor  # (m,) how many nodes each stands for; 0 if it was picked beside a sample
    origin: Origin
    held_out: Tensor | None = None  # (m, C) what a result gives each without its own label

    def to(self, device: torch.device) -> "Labels":
        parts: list[Any] = [each.to(device) if isinstance(each, Tensor) else each for each in self]
        return Labels(*parts)

    def sample(self) -> "Labels":
        """Those that have a weight."""
        parts: list[Any] = [e[self.weights > 0] if isinstance(e, Tensor) else e for e in self]
        return Labels(*parts)

    def of_all(self, count: int) -> Tensor:
        return self.classes.new_full([count], -1).index_put_((self.rows,), self.classes)


def known_labels(given: Any, count: int, classes: int | None = None) -> Tensor:
    if isinstance(given, str | os.PathLike):
        raise ValueError(
            "labels must be class numbers; fastgda.io.read_labels reads a file of them"
        )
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
        every = measure(nodes.sample(own, _COMPARED)).sort().values
        theirs = measure(own[rows]).contiguous()
        ranks = torch.searchsorted(every, theirs) + torch.searchsorted(every, theirs, right=True)
        error = ((1 / len(rows) + 1 / len(every)) / 12) ** 0.5
        if abs(float((ranks / (2 * len(every))).mean()) - 0.5) > _UNLIKELY * error:
            return False
    return True
