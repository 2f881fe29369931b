"""Checking what `adapt` is given beside the model and the graph."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastgda.graph.checks import AnyGraph, as_data, unread_graph
from fastgda.graph.graph import Graph
from fastgda.io.schema import Schema
from fastgda.methods.base import Method
from fastgda.methods.registry import METHODS
from fastgda.models.profile import Profile
from fastgda.models.scorer import Noting
from fastgda.models.whole import WholeScorer


def method_named(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if method not in METHODS:
        raise ValueError(
            f"method must be one of {', '.join(METHODS)} or a settings object, not {method!r}"
        )
    return METHODS[method]()


def resolved_method(method: str | Method, source: AnyGraph | None) -> Method:
    method = method_named(method)
    if method.needs_source and source is None:
        raise ValueError(f"{method.name} needs the labelled source graph: pass source=")
    if source is not None and not method.needs_source:
        raise ValueError(f'{method.name} uses no source data; drop source=, or use method="gmmda"')
    return method


def source_graph(source: AnyGraph, schema: Schema, target: Graph) -> Graph:
    kind = target.fields.node_type
    graph = unread_graph(schema.checked_source(as_data(source), kind), kind)
    if graph.x.shape[1] != target.x.shape[1]:
        raise ValueError(
            f"wrong feature width: the source has {graph.x.shape[1]} features "
            f"and the target has {target.x.shape[1]}"
        )
    return graph


def check_applies(method: Method, scorer: Noting, has_more: bool) -> None:
    """`has_more` is whether anything is given that needs one class for each node."""
    if isinstance(scorer, WholeScorer) and method.trains_model:
        raise ValueError(f'{method.name} cannot apply, as {scorer.obstacle}; "auto" can')
    if scorer.convention.is_multilabel and (method.trains_model or has_more):
        raise ValueError(
            'independent labels are adapted by "auto" alone, without a profile, class shares, '
            "labels or a threshold; set output to logits if a node has one class"
        )


def completed_schema(schema: Schema, graph: Schema, classes: int) -> Schema:
    """What the model does not name is named by the graph, if that has as many classes."""
    if len(schema.class_names or ()) == 1 and classes == 2:
        raise ValueError(
            f"the model has one class, {schema.class_names}; name two, or set output to multilabel"
        )
    if schema.class_names and len(schema.class_names) != classes:
        raise ValueError(
            f"there are {len(schema.class_names)} class names, but the model has {classes} classes"
        )
    if len(graph.class_names or ()) != classes:
        graph = graph._replace(class_names=None)
    return schema.completed_by(graph)


def checked_profile(given: Profile | None) -> Profile | None:
    if given is not None and not isinstance(given, Profile):
        raise TypeError(f"profile must be what fastgda.profile gives, not a {type(given).__name__}")
    return given


def resolved_profile(given: Profile | None, model: object, method: Method) -> Profile | None:
    """The one given, or else the model's own, for a method that can use one."""
    given = checked_profile(given)
    if given is not None and not method.is_judged:
        raise ValueError(f"{method.name} runs without the judge here, so it cannot use a profile")
    return (given or Profile.of(model)) if method.is_judged else None


def check_profile(profile: Profile | None, features: int, classes: int) -> None:
    if profile and (found := (len(profile.feature_mean), len(profile.bias))) != (features, classes):
        raise ValueError(
            f"the profile is of another model: it has {found[0]} features and {found[1]} classes, "
            f"and this one {features} and {classes}"
        )


def check_labels(labels: Tensor, classes: int) -> None:
    if (largest := int(labels.max())) >= classes:
        raise ValueError(f"the source has the label {largest}, but the model {classes} classes")


def checked_shares(given: Sequence[float] | Tensor, logits: Tensor) -> Tensor:
    shares, classes = torch.as_tensor(given).to(logits), logits.shape[1]
    if shares.shape != (classes,) or not (shares > 0).all() or not abs(shares.sum() - 1) < 0.02:
        raise ValueError(
            f"class_shares must be {classes} positive numbers that sum to 1, not {shares.tolist()}"
        )
    return shares / shares.sum()
