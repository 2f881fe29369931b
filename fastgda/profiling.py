"""`fastgda.profile`: what to remember of the training graph, while it is at hand."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastgda.adaptation import adapt
from fastgda.arguments import check_labels
from fastgda.assessment.drift import FEWEST_NONZEROS, summary_of
from fastgda.graph.checks import AnyGraph, checked_labels
from fastgda.graph.odd_nodes import dormant_nodes, usual_nodes
from fastgda.methods.calibration import fit_calibration
from fastgda.methods.signals import sampled
from fastgda.models.adapted import base_of
from fastgda.models.convention import Stated
from fastgda.models.predictor import Call, OutputKind
from fastgda.models.profile import Profile
from fastgda.models.whole import WholeScorer
from fastgda.opening import opened
from fastgda.prediction import predict_logits

_FRACTIONS = (1, 0.75, 0.5)  # of the judge's weight, which a rehearsal tries in turn
_LEAST_FRACTION = 0.25
_TOLERATED_LOSS = 0.01  # of accuracy; a loss within its standard error is tolerated too


@torch.inference_mode(False)
def profile(
    model: Any,
    source: AnyGraph,
    *,
    mask: Tensor | None = None,
    call: Call | None = None,
    output: OutputKind | None = None,
    node_type: str | None = None,
    device: torch.device | str | None = None,
    memory_limit: float | None = None,
) -> Profile:
    """Sum up the training graph and how the model does on it, for `adapt(..., profile=)`.

    The profile holds no node's data. Set it as `model.profile`, and it is saved with the model and
    used without being passed.

    Args:
        source: The training graph, with labels in `y`; a negative label means unlabelled.
        mask: (n,) booleans: the nodes that the model was not trained on, such as `source.val_mask`.
            Without it there is no rehearsal, and calibration never makes the model surer.
        device: As in `adapt`, and so are the other options.

    Returns:
        The summary, in plain numbers.

    Examples:
        >>> fastgda.profile(model, source, mask=torch.arange(600) < 100).held_out
        100
    """
    job = opened(model, source, Stated(call, output, node_type), is_source=True)
    job = job._replace(model=base_of(job.model))
    logits, scorer, _ = predict_logits(job, device, memory_limit)
    if scorer.convention.is_multilabel:
        raise ValueError(
            "a profile needs one class for each node, and this model has independent labels"
        )
    graph, is_whole = job.graph.to(torch.device("cpu"), job.dtype), isinstance(scorer, WholeScorer)
    labels = checked_labels(source, getattr(scorer, "scored", graph)).cpu()
    scored = labels >= 0 if mask is None else _checked_mask(mask, labels >= 0)
    # An outlier makes the model wildly sure of its neighbours too, so they are scored without it.
    kept = None if is_whole else usual_nodes(graph, graph, labels)
    # Dormant nodes count here, as they do in the graphs that the profile is compared with.
    tame = None if kept is None else kept | dormant_nodes(graph, graph)
    answers = logits.argmax(1).cpu() if len(logits) == graph.num_nodes else None
    summary = summary_of(graph, answers, tame)
    is_common = summary.nonzeros * summary.rows >= FEWEST_NONZEROS - 0.5
    if kept is not None and scored[kept].any():
        graph, labels, scored = graph.shard(kept), labels[kept], scored[kept]
        logits = predict_logits(job._replace(graph=graph), device, memory_limit)[0]
    logits, known = logits.cpu(), labels >= 0
    check_labels(labels, logits.shape[1])
    if not logits[scored].isfinite().all():
        raise ValueError("the model gives NaN or infinite scores on the source graph")

    pick = partial(sampled, among=scored)
    temperature, bias = fit_calibration(pick(logits), pick(labels), held_out=mask is not None)
    own = (logits / temperature + torch.tensor(bias)).softmax(1)
    confidence = own.gather(1, logits.argmax(1, True))
    degrees = graph.edge_index[1].bincount(minlength=graph.num_nodes).sort().values
    found = Profile(
        nodes=graph.num_nodes,
        held_out=0 if mask is None else int(scored.sum()),
        accuracy=None if mask is None else float(_is_right(logits, labels)[scored].mean()),
        class_shares=_plain(labels[known].bincount(minlength=logits.shape[1]) / known.sum()),
        temperature=temperature,
        bias=bias,
        mean_degree=graph.num_edges / graph.num_nodes,
        degree_deciles=_plain(degrees[torch.arange(1, 10) * len(degrees) // 10]),
        feature_mean=_plain(summary.mean),
        feature_std=_plain(summary.std),
        feature_nonzeros=_plain(summary.nonzeros),
        confidence=None if mask is None else float(confidence[scored].mean()),
        homophily=summary.homophily,
        log_degree=summary.log_degree,
        feature_log_mean=_plain(summary.log_mean * is_common),
        feature_log_std=_plain(summary.log_std * is_common),
    )
    if mask is None or is_whole:
        return found
    x = graph.x if job.graph.x.is_floating_point() else graph.x.to(job.graph.x.dtype)
    usual = graph.fields.data(x, graph.edge_index, graph.edge_weight)
    options: Any = job.stated._asdict() | {"device": device, "memory_limit": memory_limit}
    result = adapt(job.model, usual, profile=found, distributed=False, progress=False, **options)
    weight = result.report.decisions[0].scores["weight"]
    return _rehearsed(
        found, weight, own[scored], result.probabilities.cpu()[scored], labels[scored]
    )


def _rehearsed(
    found: Profile, weight: float, own: Tensor, mixed: Tensor, labels: Tensor
) -> Profile:
    """Where the judge is shown to be too generous on the source, its weight is limited."""
    if not weight:
        return found

    def gains(fraction: float) -> Tensor:
        return _is_right(own.lerp(mixed, fraction), labels) - _is_right(own, labels)

    def is_harmless(gain: Tensor) -> bool:
        return bool(-gain.mean() <= max(_TOLERATED_LOSS, float(gain.norm()) / len(gain)))

    fraction = next((each for each in _FRACTIONS if is_harmless(gains(each))), _LEAST_FRACTION)
    limit = 1.0 if fraction == 1 else fraction * weight
    return replace(found, rehearsal_gain=float(gains(1).mean()), rehearsal_limit=limit)


def _checked_mask(mask: Tensor, known: Tensor) -> Tensor:
    mask = torch.as_tensor(mask).cpu()
    if mask.dtype != torch.bool or mask.shape != known.shape:
        raise ValueError(
            f"mask must be one boolean for each of {len(known)} nodes, "
            f"not {mask.dtype} of shape {tuple(mask.shape)}"
        )
    if not (mask & known).any():
        raise ValueError("mask selects no labelled node")
    return mask & known


def _is_right(scores: Tensor, labels: Tensor) -> Tensor:
    return (scores.argmax(1) == labels).double()


def _plain(values: Tensor) -> tuple[float, ...]:
    return tuple(values.double().tolist())
