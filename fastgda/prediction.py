"""`fastgda.predict`: a model's probabilities as they are."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from fastgda.graph.checks import AnyGraph, as_data, check_values, unread_graph
from fastgda.graph.graph import Graph
from fastgda.io.names import listed
from fastgda.io.schema import Schema
from fastgda.methods.base import scored
from fastgda.models.adapted import Adapted, Affine, Correction, EachLabel, Votes
from fastgda.models.convention import Stated
from fastgda.models.foreign import Scores
from fastgda.models.informed import Informed
from fastgda.models.predictor import Call, Inputs, OutputKind, Predictor, as_logits
from fastgda.models.scorer import Noting
from fastgda.models.whole import WholeScorer
from fastgda.opening import Opened, checked_scores, in_node_order, opened, with_scores
from fastgda.placement import divided
from fastgda.scale import batches, nodes, ranks
from fastgda.training.loop import Run, choose_device
from fastgda.training.plan import Job
from fastgda_kernels.dense import softmax


def predict(
    model: Any,
    graph: AnyGraph,
    *,
    call: Call | None = None,
    output: OutputKind | None = None,
    node_type: str | None = None,
    device: torch.device | str | None = None,
    memory_limit: float | None = None,
    batch_size: int | None = None,
    fast: bool = True,
) -> Tensor:
    """The (n, C) class probabilities of any model on a graph, computed on the fast kernels.

    The options are those of `adapt`. It runs in this process alone, even under `torchrun`.

    Examples:
        >>> fastgda.predict(model, target).shape
        torch.Size([600, 3])
    """
    job = opened(model, graph, Stated(call, output, node_type))
    logits, scorer, _ = predict_logits(job, device, memory_limit, batch_size, fast)
    return probabilities_of(logits, scorer.convention.is_multilabel)


def predict_logits(
    job: Opened,
    device: torch.device | str | None = None,
    memory_limit: float | None = None,
    batch_size: int | None = None,
    fast: bool = True,
) -> tuple[Tensor, Noting, Graph]:
    """With the scorer, and the whole graph as it was read."""
    run = Run(device=choose_device(device, *job.model.parameters(), job.graph.x))
    with run.isolated(), job.reused_scorer(run.device, fast) as scorer:
        if isinstance(scorer, WholeScorer):
            scorer.refuse_batches(batch_size)
            return scorer.logits, scorer, scorer.graph
        graph = scorer.reading(job.graph)
        with divided(Job("predict", True, True), scorer, [graph], memory_limit, batch_size):
            ready = graph.to(run.device, job.dtype)
            graph = replace(graph, is_thin=ready.is_thin) if batches.is_divided() else ready
            return scored(scorer, ready, False).logits, scorer, graph


def corrected(
    model: nn.Module, given: Any, graph: AnyGraph, output: OutputKind | None = None
) -> Tensor:
    """The logits of an adapted model, from scores that its base gave elsewhere."""
    proposals = [part.proposal for part in model.modules() if isinstance(part, Adapted)]
    are_corrections = all(isinstance(each, Correction | Votes | None) for each in proposals)
    if not are_corrections or not isinstance(model, Predictor | Adapted | EachLabel | Informed):
        raise ValueError("this result is a new model and no correction of scores; use predict")
    convention = model.predictor.convention
    had_logits = convention.output == "logits" and isinstance(model.predictor.model, Scores)
    is_logits = output == "logits" or (output is None and had_logits)
    given = _in_class_order(in_node_order(given, as_data(graph)), Schema.of(model).class_names)
    stated = "logits" if is_logits else "multilabel" if convention.is_multilabel else None
    scores = checked_scores(given, stated)
    logits = as_logits(scores, replace(convention, gives_probabilities=not is_logits))
    if isinstance(model, Predictor):
        return logits
    kind, data = convention.node_type, as_data(graph)
    parts = [part for part in model.modules() if isinstance(part, Correction | Informed)]
    if any(part.config["num_features"] for part in parts):
        data = Schema.of(model).matched(data, kind)
    else:
        data = with_scores(scores, data, kind)
    if logits.shape[1] != model.num_classes:
        raise ValueError(
            f"the scores have {logits.shape[1]} classes, and the model {model.num_classes}"
        )
    like = next(part.bias for part in model.modules() if isinstance(part, Affine | Informed))
    target = unread_graph(data, kind, any_features=True)
    check_values(target, like.dtype)
    target = target.to(like.device, like.dtype)
    return model.corrected(
        logits.to(like), Inputs(target.x, target.edge_index, target.edge_weight, target.fields)
    )


def probabilities_of(logits: Tensor, is_multilabel: bool) -> Tensor:
    squash = torch.sigmoid if is_multilabel else softmax
    return ranks.all_gather(nodes.mapped(squash, logits.detach()))


def _in_class_order(given: Any, classes: list[str] | None) -> Any:
    """A data frame's columns name the model's classes, unless they are only numbered."""
    names = [str(name).removeprefix("p_") for name in getattr(given, "columns", ())]
    if classes and sorted(names) == sorted(classes):
        return given.iloc[:, [*map(names.index, classes)]]
    if classes and len(names) > 1 and not all(map(str.isdecimal, names)):
        raise ValueError(
            f"the scores are of {listed(names)}, and the model's classes {listed(classes)}"
        )
    return given
