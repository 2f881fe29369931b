"""Scoring a finished run, for those who have labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastgda.assessment.estimates import Estimate, gain_of, gain_on
from fastgda.labels.drawing import examined
from fastgda.labels.given import Labels, is_list_of_one_class, known_labels
from fastgda.metrics import ClassScores, Scores, by_class, precision_influences, score
from fastgda.scored import Scored

_PRINTED_CLASSES = 10
_STANDING = {
    "random": "The scores hold for all nodes only if those are a random sample.",
    "to_label": "These came from to_label, and are weighted as it drew them.",
    "other": "They are no random sample, so the scores do not hold for the other nodes.",
}


class Pair(NamedTuple):
    before: ClassScores
    after: ClassScores


@dataclass(frozen=True, repr=False)
class Evaluation:
    """It unpacks as `before, after`.

    Attributes:
        gain: In accuracy, with its 90% interval.
        auprc_gain: Likewise in average precision, where there are two classes.
        by_class: For each class's name, `.before` and `.after`.
        at_threshold: The same for flagging `positive_class` at the run's threshold, if it has one.
        basis: What the figures rest on, and what they assume.

    Examples:
        >>> found = fastgda.evaluate(fastgda.adapt(model, source), source.y)
        >>> found.by_class["0"].after.recall > 0.8
        True
    """

    before: Scores
    after: Scores
    basis: str
    gain: Estimate | None = None
    auprc_gain: Estimate | None = None
    by_class: dict[str, Pair] = field(default_factory=dict)
    at_threshold: Pair | None = None
    positive_class: str | None = None

    def __iter__(self) -> Iterator[Scores]:
        return iter((self.before, self.after))

    def to_dict(self) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            value = value._asdict() if isinstance(value, tuple) else value  # type: ignore[attr-defined]
            return {k: plain(each) for k, each in value.items()} if type(value) is dict else value

        return plain(vars(self))

    def __repr__(self) -> str:
        rows: list[Any] = [*zip(Scores._fields, self.before, self.after, strict=True)]
        largest = sorted(self.by_class, key=lambda name: -self.by_class[name].after.labelled)
        pairs = {f"of {name!r}": self.by_class[name] for name in largest[:_PRINTED_CLASSES]}
        for name, pair in (pairs | {"at the threshold": self.at_threshold}).items():
            for kind in ("precision", "recall") if pair else ():
                rows.append((f"{kind} {name}", *(getattr(each, kind) for each in pair or ())))
        rows = [row for row in rows if not (math.isnan(row[1]) and math.isnan(row[2]))]
        width = max(len(row[0]) for row in rows) + 1
        gains = {"accuracy": self.gain, "auprc": self.auprc_gain}
        lines = [self.basis, f"{'':<{width}}{'before':>8}{'after':>8}"]
        lines += (f"{name:<{width}}{before:>8.4f}{after:>8.4f}" for name, before, after in rows)
        lines += (f"gain in {name}: {gain.in_points()}" for name, gain in gains.items() if gain)
        return "\n".join(lines)


def evaluate(result: Scored, labels: Tensor | Sequence[int]) -> Evaluation:
    """Score the unadapted and the adapted model. A negative label means unlabelled.

    A label that `adapt` was given is scored by a fit that did not see it. For independent labels,
    they are (n, K) zeros and ones, and each score is the mean over labels.

    Returns:
        The scores before and after, also by class, and the gain with its interval.

    Examples:
        >>> before, after = fastgda.evaluate(fastgda.adapt(model, target), target.y)
        >>> after.accuracy > 0.8
        True
    """
    if result.report.is_multilabel:
        pair = result.probabilities_before, result.probabilities
        before, after = (_score_each_label(each, torch.as_tensor(labels)) for each in pair)
        return Evaluation(before, after, "Each score is the mean over the independent labels.")

    names, own = result.class_names, result.probabilities_before.cpu()
    known = labelled(result, labels)
    pair = own[known.rows], result.held_out_probabilities.cpu()[known.rows]
    is_list = is_list_of_one_class(known, own, result.profile)
    positive = _positive_class(result, known, is_list)

    def classes(answers: Tensor, truth: Tensor, count: int) -> list[ClassScores]:
        found = by_class(answers, truth, count, known.weights)
        blank: dict[str, Any] = {"precision": math.nan, "f1": math.nan} if is_list else {}
        return [each._replace(**blank) for each in found]

    each_class = (classes(p.argmax(1), known.classes, len(names)) for p in pair)
    parts: dict[str, Any] = {"by_class": dict(zip(names, map(Pair, *each_class), strict=True))}
    is_positive = known.classes == positive
    if (threshold := result.report.threshold) is not None:
        flags = ((p[:, positive] >= threshold).long() for p in pair)
        parts["at_threshold"] = Pair(*(classes(f, is_positive.long(), 2)[1] for f in flags))
    if len(names) == 2 or is_list or threshold is not None:
        parts["positive_class"] = names[positive]
    basis = _basis(known, own, parts.get("positive_class"), names[known.classes[0]] * is_list)
    if picked := int((known_labels(labels, len(own)) >= 0).sum()) - len(known.rows):
        basis += f" Another {picked:,} were picked, and are left out."
    if is_list:
        unknown = Scores._make(math.nan for _ in Scores._fields)
        return Evaluation(unknown, unknown, basis, **parts)

    before, after = (score(p, known.classes, positive, known.weights) for p in pair)
    right = [p.argmax(1) == known.classes for p in pair]
    parts["gain"] = gain_on(right[0], right[1], known.weights)
    if len(names) == 2 and not math.isnan(after.auprc):
        was, now = (precision_influences(p[:, positive], is_positive, known.weights) for p in pair)
        parts["auprc_gain"] = gain_of(after.auprc - before.auprc, now - was, int(is_positive.sum()))
    return Evaluation(before, after, basis, **parts)


def labelled(result: Scored, given: Any) -> Labels:
    """With the weights of their draw. Any that were picked beside a sample are left out."""
    own = result.probabilities_before.cpu()
    if (labels := examined(given, own, result.chances, result.profile, None)) is None:
        raise ValueError("labels must not all be negative (unlabelled)")
    if (fitted := result.labels) is not None and torch.equal(fitted.rows.cpu(), labels.rows):
        labels = labels._replace(weights=fitted.weights.cpu(), origin=fitted.origin)
    return labels._replace(weights=labels.weights.double()).sample()


def _positive_class(result: Scored, labels: Labels, is_list: bool) -> int:
    """The only one of a list, the one that was stated, or else the rarest."""
    counts = labels.classes.bincount(minlength=len(result.class_names))
    if is_list and result.report.threshold is None:
        return int(labels.classes[0])
    if result.report.positive_class is not None or result.report.threshold is not None:
        return result.positive_class
    has_both = len(counts) == 2 and counts.all()
    return int(counts[1] <= counts[0]) if has_both else result.positive_class


def _basis(labels: Labels, own: Tensor, positive: str | None, only: str) -> str:
    text = f"{len(labels.rows):,} of {len(own):,} nodes have a label."
    if only:
        return f"{text} All are {only!r}, which shows only how many of those are found."
    text += "" if positive is None else f" The positive class is {positive!r}."
    return text if len(labels.rows) == len(own) else f"{text} {_STANDING[labels.origin]}"


def _score_each_label(probabilities: Tensor, labels: Tensor) -> Scores:
    if labels.shape != probabilities.shape:
        raise ValueError(f"labels must be zeros and ones of shape {tuple(probabilities.shape)}")
    pairs = zip(probabilities.T, labels.T, strict=True)
    found = [score(torch.stack([1 - p, p], 1), y, positive=1) for p, y in pairs]
    return Scores(*torch.tensor(found, dtype=torch.float64).nanmean(0).tolist())
