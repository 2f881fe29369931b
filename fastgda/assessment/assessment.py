"""What `assess` and `result.assessment` give."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastgda.assessment.estimates import (
    Answers,
    Estimate,
    Estimates,
    from_labels,
    from_profile,
    gain_on,
)
from fastgda.io.names import listed
from fastgda.labels.given import FEWEST_LABELS, Labels
from fastgda.labels.stacking import fit_stack
from fastgda.methods.signals import sampled, standardised
from fastgda.models.logits import floored
from fastgda.models.profile import Profile

ALARM = 0.2  # of drift: Cohen's small effect
_PRINTED = 5
_SHARPNESS_PRECISION = torch.tensor([2.0])


class Drift(NamedTuple):
    feature: str
    drift: float  # an effect size, less what sampling could explain
    measure: str  # that moved most: "mean", "typical size" or "share of non-zeros"
    source: float
    now: float

    def __str__(self) -> str:
        return (
            f"the {self.measure} of {self.feature!r} went from {self.source:.3g} to {self.now:.3g}"
        )


@dataclass(frozen=True, repr=False)
class Assessment:
    """An estimate is None where there is nothing to go on, and `basis` says why.

    Attributes:
        precision: With `recall`, of flagging `positive_class` at `threshold`, or without one where
            it is the prediction.
        gain: In accuracy over the unadapted model, on labels that the result was not fitted to.
        basis: What the estimates rest on, and what they assume.

    Examples:
        >>> list(fastgda.assess(model, source).drift.columns)
        ['drift', 'measure', 'source', 'now', 'alarm']
    """

    accuracy: Estimate | None
    precision: Estimate | None
    recall: Estimate | None
    class_shares: dict[str, Estimate] | None
    gain: Estimate | None
    positive_class: str
    threshold: float | None
    basis: str
    moved: tuple[Drift, ...] = field(default=())

    @cached_property
    def drift(self) -> Any:
        """A data frame by feature, with degree and homophily, the most moved first.

        `drift` is an effect size less its sampling error, of the `measure` that moved most from
        `source` to `now`. Above 0.2 it is an `alarm`. Without a profile there are no rows.
        """
        import pandas as pd

        frame = pd.DataFrame(self.moved, columns=Drift._fields).set_index("feature")
        return frame.assign(alarm=frame.drift > ALARM)

    @property
    def alarms(self) -> list[Drift]:
        return [each for each in self.moved if each.drift > ALARM]

    def breaches(
        self,
        *,
        max_drift: float | None = None,
        min_accuracy: float | None = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
    ) -> list[str]:
        """A sentence for each limit that is broken, or that cannot be checked."""
        found = []
        if max_drift is not None and not self.moved:
            found.append("Drift cannot be checked, as the model has no profile.")
        elif max_drift is not None and (top := self.moved[0]).drift > max_drift:
            found.append(f"A drift of {top.drift:.2f} is above the limit of {max_drift:g}: {top}.")
        limits = {"accuracy": min_accuracy, "precision": min_precision, "recall": min_recall}
        for name, limit in limits.items():
            if limit is not None and (estimate := getattr(self, name)) is None:
                cause = "no node is flagged, or none is expected" if self.accuracy else self.basis
                found.append(f"There is no estimate of {name} to check: {cause.rstrip('.')}.")
            elif limit is not None and estimate.value < limit:
                found.append(f"Estimated {name}, {estimate}, is below the limit of {limit:.1%}.")
        return found

    def to_dict(self) -> dict[str, Any]:
        names = "accuracy", "precision", "recall", "gain"
        values = {name: (each := getattr(self, name)) and each._asdict() for name in names}
        shares = {name: each._asdict() for name, each in (self.class_shares or {}).items()} or None
        others = {name: getattr(self, name) for name in ("positive_class", "threshold", "basis")}
        drift = [each._asdict() for each in self.moved if each.drift]
        return values | others | {"class_shares": shares, "drift": drift}

    def __repr__(self) -> str:
        at = "" if self.threshold is None else f" at {self.threshold:g}"
        shares = [*(self.class_shares or {}).items()][:_PRINTED]
        figures = {
            "accuracy": self.accuracy,
            f"precision of {self.positive_class!r}{at}": self.precision,
            f"recall of {self.positive_class!r}{at}": self.recall,
            **{f"share of {name!r}": each for name, each in shares},
        }
        lines = [f"{name}: {each}" for name, each in figures.items() if each]
        lines += [f"drift {each.drift:.2f}: {each}" for each in self.alarms[:_PRINTED]]
        lines += [f"drift: {len(self.alarms) - _PRINTED:,} more"] * (len(self.alarms) > _PRINTED)
        lines += ["drift: none"] * bool(self.moved and not self.alarms)
        return "\n  ".join([self.basis, *lines])


def positive_class_of(
    stated: str | int | None, names: list[str], profile: Profile | None, own: Tensor
) -> int:
    """The one stated, or the rarest: in the training graph, or else by the model's scores."""
    if stated is None:
        shares = own.mean(0) if profile is None else torch.tensor(profile.class_shares)
        return int(shares.argmin())
    if isinstance(stated, int) and 0 <= stated < len(names):
        return stated
    if str(stated) not in names:
        raise ValueError(f"positive_class must be one of {listed(names)}, not {stated!r}")
    return names.index(str(stated))


@torch.no_grad()
def assessed(
    scores: Tensor,
    own: Tensor,
    moved: list[Drift],
    *,
    profile: Profile | None,
    labels: Labels | None,
    class_names: list[str],
    positive: int,
    threshold: float | None,
) -> Assessment:
    """Of the probabilities `scores`. `own` are the unadapted ones, and may be the same tensor.

    No row of `scores` was fitted to its own label.
    """

    def answers(p: Tensor, belief: Tensor) -> Answers:
        classes = p.argmax(1)
        flagged = classes == positive if threshold is None else p[:, positive] >= threshold
        return Answers(classes, flagged, belief)

    sample, found, gain = sampled(scores), Estimates(None, None, None, []), None
    has_profile = profile is not None and None not in (profile.accuracy, profile.confidence)
    is_sample = labels is not None and labels.origin != "other"
    picked = 0 if labels is None else len(labels.rows) - is_sample * len(labels.sample().rows)
    has_own_labels = labels is not None and labels.held_out is not None
    labels = labels and labels.sample()
    if labels is not None and is_sample and (len(labels.rows) >= FEWEST_LABELS or not has_profile):
        labelled, is_fitted = scores[labels.rows], labels.held_out is not None
        beliefs = [sample, labelled] if is_fitted else _recalibrated(sample, labelled, labels)
        every, known = map(answers, (sample, labelled), beliefs)
        found = from_labels(every, known, labels, positive)
        if is_fitted:
            was, now = (p.argmax(1) == labels.classes for p in (own[labels.rows], labelled))
            gain = gain_on(was, now, labels.weights)
        is_drawn = labels.origin == "to_label"
        how = "drawn by to_label" if is_drawn else "taken to be a random sample of the nodes"
        basis = f"Estimates with 90% intervals, from {len(labels.rows):,} labels that were {how}."
    elif profile is not None and has_profile:
        before = sampled(own)
        logs = before.clamp(min=torch.finfo(before.dtype).tiny).log()
        belief = (logs / profile.temperature + logs.new_tensor(profile.bias)).softmax(1)
        final = answers(sample, belief if scores is own else sample)
        found = from_profile(answers(before, belief), final, profile, positive)
        basis = (
            "Estimates with 90% intervals, from the model's profile. "
            "They miss any change in what a class means."
        )
    else:
        lacks = "no profile" if profile is None else "no held-out accuracy in its profile"
        basis = (
            f"Accuracy cannot be estimated: the model has {lacks}, and there are no random labels."
        )
    if picked:
        basis += f" {picked:,} labels were not drawn at random, so they give no estimate."
    if has_own_labels and found.accuracy:
        basis += " The estimates are for the nodes that have no label."

    shares = dict(zip(class_names, found.shares, strict=True)) if found.shares else None
    precision = found.precision and found.precision.among(
        int(answers(scores, scores).flagged.sum())
    )
    recall = found.recall and found.recall.among(found.shares[positive].value * len(scores))
    estimates = found.accuracy, precision, recall, shares, gain
    return Assessment(*estimates, class_names[positive], threshold, basis, tuple(moved))


def _recalibrated(sample: Tensor, labelled: Tensor, labels: Labels) -> list[Tensor]:
    """With the sharpness and bias that fit the labels."""
    pair = [floored(p.log()) for p in (sample, labelled)]
    centre, size = pair[0].mean(0), standardised(pair[0])[1].clamp(min=1e-4)
    opinions = [((each - centre) / size)[None] for each in pair]
    stack = fit_stack(pair[1], opinions[1], labels.classes, _SHARPNESS_PRECISION)
    return [stack.logits(*each).softmax(1) for each in zip(pair, opinions, strict=True)]
