"""`fastgda.assess`: how good a model's scores are on a graph, as they are."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from fastgda import arguments
from fastgda.assessment import Assessment, assessed
from fastgda.assessment.assessment import positive_class_of
from fastgda.assessment.drift import drift_of
from fastgda.assessment.thresholds import check_threshold
from fastgda.graph.checks import AnyGraph
from fastgda.graph.relations import Relations
from fastgda.io.schema import Schema
from fastgda.labels.drawing import chances_of, examined
from fastgda.models.adapted import base_of
from fastgda.models.convention import Stated
from fastgda.models.predictor import Call, OutputKind
from fastgda.models.profile import Profile
from fastgda.opening import opened
from fastgda.prediction import predict_logits, probabilities_of


def assess(
    model: Any,
    graph: AnyGraph,
    *,
    profile: Profile | None = None,
    labels: Any = None,
    random_labels: bool | Tensor | None = None,
    threshold: float | None = None,
    positive_class: str | int | None = None,
    call: Call | None = None,
    output: OutputKind | None = None,
    node_type: str | None = None,
    device: torch.device | str | None = None,
    memory_limit: float | None = None,
    batch_size: int | None = None,
    fast: bool = True,
) -> Assessment:
    """Estimate accuracy, precision, recall and class shares, and rank what has drifted.

    It changes nothing, and never reads `graph.y`. The options are those of `adapt`.

    Returns:
        Estimates with 90% intervals, and a table of drift.

    Examples:
        >>> found = fastgda.assess(model, target)
        >>> found.accuracy.low < found.accuracy.value < found.accuracy.high
        True
    """
    profile = arguments.checked_profile(profile) or Profile.of(model)
    check_threshold(threshold)
    job = opened(model, graph, Stated(call, output, node_type))
    how = device, memory_limit, batch_size, fast
    logits, scorer, scored = predict_logits(job, *how)
    if scorer.convention.is_multilabel:
        raise ValueError(
            "independent labels cannot be assessed; set output to logits if a node has one class"
        )
    if not logits.isfinite().all():
        raise ValueError("the model gives NaN or infinite scores on this graph")
    arguments.check_profile(profile, job.graph.x.shape[1], classes := logits.shape[1])
    schema = arguments.completed_schema(job.schema, Schema.of(job.store), classes)
    own = scores = probabilities_of(logits, False)
    if (base := base_of(job.model)) is not job.model:  # the profile and any draw are of its base
        own = probabilities_of(predict_logits(job._replace(model=base), *how)[0], False)
    names, given = schema.class_names or [*map(str, range(classes))], None
    if labels is not None:
        chances = partial(chances_of, own, Relations.of(scored, len(own), own.device).plain())
        given = examined(labels, own, chances, profile, random_labels)
    return assessed(
        scores,
        own,
        drift_of(scored, own, profile, schema.feature_names),
        profile=profile,
        labels=given,
        class_names=names,
        positive=positive_class_of(positive_class, names, profile, own),
        threshold=threshold,
    )
