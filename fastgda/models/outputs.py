"""Finding the scores in what a model returns, and telling what kind they are."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from fastgda.models.predictor import OutputKind

_SCORE_KEYS = ("logits", "logit", "log_probs", "probs", "probabilities")
_KEEPS_VALUES = ("Squeeze", "View", "Reshape", "Select", "Slice", "Clamp", "Clone", "ToCopy")
_LEAST_EMBEDDING = 8  # a narrower input of a head with one output may itself be the scores
_ROUNDING = 1e-3  # in a sum of probabilities

Part = tuple[int | str, ...]


def candidates(out: Any, part: Part = ()) -> Iterator[tuple[Part, Tensor]]:
    """The vectors and matrices of real numbers in it, and where they are."""
    if isinstance(out, Mapping | tuple | list):
        for key, value in out.items() if isinstance(out, Mapping) else enumerate(out):
            yield from candidates(value, (*part, key))
    elif isinstance(out, Tensor) and out.dim() in (1, 2) and out.is_floating_point():
        yield part, out


def scores_in(out: Any, rows: set[int], node_type: str | None) -> tuple[Part, Tensor]:
    """Of those with as many `rows`: the only one, the one so named, or the one made last."""
    found = {part: each for part, each in candidates(out) if len(each) in rows}
    fields = getattr(out, "_fields", ())  # of a named tuple
    names: dict[Part, Part] = {(place,): (name,) for place, name in enumerate(fields)}
    for key in (node_type, *_SCORE_KEYS):
        found = {p: each for p, each in found.items() if key in names.get(p, p)} or found
    if len(found) > 1:
        found = _last(found)
    if len(found) > 1:
        places = ", ".join("".join(f"[{key!r}]" for key in part) for part in found)
        raise ValueError(
            f"the model returns several tensors that may be its scores: {places}; "
            "say which with call=, as in call=lambda model, g: model(g.x, g.edge_index)[0]"
        )
    if not found:
        shapes = [tuple(each.shape) for _, each in candidates(out)]
        what = f"shape {shapes[0]}" if len(shapes) == 1 else type(out).__name__
        what = f"{out.dtype} of shape {tuple(out.shape)}" if isinstance(out, Tensor) else what
        raise LookupError(f"the model must return one row of scores per node, not {what}")
    return next(iter(found.items()))


def needs_history(out: Any) -> bool:
    """Whether only autograd's record can tell what the scores are."""
    found = [each for _, each in candidates(out)]
    return len(found) > 1 or any(_in_unit_range(each) and not _sum_to_one(each) for each in found)


def kind_of(scores: Tensor, stated: OutputKind | None) -> tuple[bool, bool]:
    """Whether they are probabilities, and whether the labels are independent."""
    is_single = scores.numel() == len(scores)
    is_constant = is_single and len(scores) > 1 and bool((scores == scores[0]).all())
    if is_constant and "Softmax" in (_maker(scores) or "") and scores[0].item() in (0, 1):
        raise ValueError("the model has one class, so there is nothing to tell apart")
    if stated == "logits" or (stated != "probabilities" and not _in_unit_range(scores)):
        return False, stated == "multilabel"
    if stated == "probabilities":
        if not _in_unit_range(scores) or not (is_single or _sum_to_one(scores)):
            raise ValueError(
                "probabilities must lie between 0 and 1 and sum to 1 for each node; "
                "set output to multilabel if a node may have several classes"
            )
        return True, False
    if stated is None and not is_single and _sum_to_one(scores):
        return True, False
    # Values in [0, 1] may be either, so ask what computed them.
    maker = _maker(scores)
    is_squashed = maker is None or maker.startswith(("Sigmoid", "Softmax", "ExpBackward"))
    if stated is None and not is_single and is_squashed and not (maker or "").startswith("Sigmoid"):
        raise ValueError(
            "the scores lie between 0 and 1 but do not sum to 1; set output to multilabel if they "
            "are independent probabilities, or to logits"
        )
    return is_squashed, stated == "multilabel" or (is_squashed and not is_single)


def _in_unit_range(scores: Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def _sum_to_one(scores: Tensor) -> bool:
    return scores.dim() == 2 and bool((scores.sum(1) - 1).abs().max() < _ROUNDING)


def _maker(scores: Tensor) -> str | None:
    step = scores.grad_fn
    while step is not None and any(word in step.name() for word in _KEEPS_VALUES):
        step = step.next_functions[0][0]
    return None if step is None else step.name()


def _last(found: dict[Part, Tensor]) -> dict[Part, Tensor]:
    """Without embeddings, from which further parameters make another, and other forms of one."""
    steps = {part: history(each) for part, each in found.items()}

    def is_behind(part: Part, other: Part) -> bool:
        own, theirs = found[part], found[other]
        is_later = [*found].index(other) < [*found].index(part)
        if own.shape == theirs.shape and own.dim() == 2 and is_later:
            forms = [[each, each.softmax(1)] for each in (own, theirs)]
            if any(torch.allclose(a, b, atol=1e-6) for a in forms[0] for b in forms[1]):
                return True
        later = steps[other] - steps[part]
        is_input = own.grad_fn in steps[other] and own[0].numel() > theirs[0].numel()
        is_input &= theirs[0].numel() > 1 or own[0].numel() >= _LEAST_EMBEDDING
        return is_input and any("AccumulateGrad" in step.name() for step in later)

    return {
        p: each for p, each in found.items() if not any(is_behind(p, q) for q in found if q != p)
    }


def history(tensor: Tensor) -> set[Any]:
    steps, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (step := waiting.pop()) is not None and step not in steps:
            steps.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
    return steps
