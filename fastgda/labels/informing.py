"""Fitting `Informed` to the labels, and judging it on labels that it was not fitted to."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.graph.graph import Graph
from fastgda.graph.matrix import FeatureMatrix
from fastgda.graph.relations import Relations
from fastgda.labels.given import FEWEST_LABELS, Labels
from fastgda.labels.residuals import fit_residuals
from fastgda.labels.stacking import Stack, fit_sharpness, fit_stack, held_out_logits
from fastgda.methods.auto.ridge import Ridge
from fastgda.methods.decision import Decision
from fastgda.methods.shares import EXACT_PASSES, share_bias
from fastgda.methods.signals import sampled, standardised
from fastgda.models.informed import Informed, pinned
from fastgda.models.logits import floored, mixture
from fastgda.models.predictor import Wrapper
from fastgda.scale import nodes

# The prior: no change of the label-free scores but in their sharpness, and some use of the labels.
_SHARPNESS_PRECISION, _OPINION_PRECISION, _LABEL_PRECISION = 2.0, 10.0, 3.0
_LABEL_WEIGHT = 0.25
_DOUBTED_LABELS = 16  # the label-free answers keep the weight of this many labels
_ERRORS = 2.0  # by which held-out labels must speak against the correction
_LINEAR_ROWS, _LINEAR_PENALTY = 1 << 14, 2.0


class Informing(NamedTuple):
    model: Wrapper
    probabilities: Tensor
    labels: Labels  # with their held-out probabilities
    decision: Decision


@torch.no_grad()
def inform(
    base: Wrapper,
    pair: tuple[Tensor, Tensor],
    graph: Graph,
    relations: Relations,
    labels: Labels,
    *,
    reads_own: bool,
    reads_features: bool,
    class_shares: Tensor | None,
) -> Informing:
    """`pair` has the probabilities before and after `base` adapted them on `graph`."""
    (rows, classes), free = labels[:2], pair[1]
    own, logits = (floored(p.log()) for p in (pair[0] if reads_own else free, free))
    model = _unfitted(base, graph, free, relations, reads_own, reads_features)
    linear = _projected(model, graph, model.linear)
    model.bounds.copy_(sampled(linear).cpu().quantile(linear.new_tensor([0.002, 0.998]).cpu(), 0))
    model.means[0] = sampled(logits).mean(0)
    opinions, degree = model.opinions(own, logits, linear, relations), relations.degree(logits)
    for number, opinion in enumerate(opinions):
        sample = sampled(opinion)
        model.means[number] = sample.mean(0)
        model.sizes[number] = standardised(sample)[1].clamp(min=1e-4)
    logs = sampled(degree.log1p())
    model.degree_moments.copy_(torch.stack([logs.mean(), logs.std(correction=0).clamp(min=1e-3)]))
    opinions = model.standard(opinions)

    # Labels that were picked beside a sample inform other nodes, but set no weight or bias.
    fit, sample_classes = labels.weights > 0, labels.sample().classes
    is_list = labels.origin == "other" and len(classes.unique()) == 1
    can_fit = len(sample_classes) >= FEWEST_LABELS and not is_list
    precisions = torch.tensor([_SHARPNESS_PRECISION] + [_OPINION_PRECISION] * (len(opinions) - 1))
    at_rows = torch.stack([each[rows] for each in opinions])
    if can_fit:
        first = fit_stack(logits[rows[fit]], at_rows[:1, fit], sample_classes, precisions[:1])
        model.first.copy_(torch.cat(first))
        model.sharpness[0].fill_(fit_sharpness(logits[rows[fit]], sample_classes))
    expected = model.first_probabilities(logits[rows], at_rows[0])
    sample = model.first_probabilities(sampled(logits), sampled(opinions[0]))
    model.variance.copy_((sample * (1 - sample)).mean().clamp(min=1e-3))
    given = labels.of_all(len(free))
    nearby = model.propagated(given, logits, opinions[0], relations)

    learnt = torch.zeros_like(expected)
    if can_fit:
        residuals = F.one_hot(classes, free.shape[1]) - expected
        extras = model.extras(degree[rows], [*at_rows])
        lists = relations.plain().lists
        learnt = fit_residuals(
            model, graph.x, lists, rows, extras, residuals, float(model.variance)
        )
    told = torch.stack([nearby[rows], learnt])
    start, every = logits[rows] + _LABEL_WEIGHT * told.sum(0), torch.cat([at_rows, told])
    stack, held_out = Stack(torch.zeros(len(every)), torch.zeros(free.shape[1])), start
    if can_fit:
        precisions = torch.cat([precisions, torch.full([2], _LABEL_PRECISION)])
        given_to_stack = start[fit], every[:, fit], sample_classes, precisions
        held_out = (stack := fit_stack(*given_to_stack)).logits(start, every)
        held_out[fit] = held_out_logits(*given_to_stack, stack)
    model.weights.copy_(stack.weights)
    model.weights[-2:].add_(_LABEL_WEIGHT).clamp_(min=0)
    model.bias.copy_(stack.bias)
    model.weight = len(rows) / (len(rows) + _DOUBTED_LABELS)

    held_out = mixture(model.sharpness[0] * logits[rows], held_out, model.weight)
    if can_fit:  # half the way, as these labels have been used already
        model.sharpness[1].fill_(fit_sharpness(floored(held_out[fit]), sample_classes) ** 0.5)
    held_out = (model.sharpness[1] * held_out).softmax(1)
    decision = _judged(labels, free[rows[fit]], held_out[fit], can_fit)
    if not decision.chosen:
        return Informing(base, free, labels._replace(held_out=free[rows]), decision)
    parts = _projected(model, graph, torch.cat([model.own, model.around], 1)).chunk(2, 1)
    final = model.combined(logits, opinions, nearby, parts[0], parts[1], relations)
    # Labels that were picked say nothing of the class shares.
    shares = class_shares if class_shares is not None or labels.origin != "other" else free.mean(0)
    if shares is not None:
        model.offset.copy_(share_bias(final, shares.to(final).clamp(min=1e-6), EXACT_PASSES))
        held_out = (held_out.log() + model.offset).softmax(1)
    after = pinned(final + model.offset, given).softmax(1)
    return Informing(model.eval(), after, labels._replace(held_out=held_out), decision)


def _unfitted(
    base: Wrapper,
    graph: Graph,
    free: Tensor,
    relations: Relations,
    reads_own: bool,
    reads_features: bool,
) -> Informed:
    """With the features' units, and the linear model that best repeats the label-free scores."""
    width, is_dense = graph.x.shape[1] * reads_features, not graph.is_thin
    model = Informed(base, width, free.shape[1], relations.paths(), is_dense, reads_own).to(free)
    if width:
        if graph.is_thin and graph.num_nodes <= _LINEAR_ROWS:
            matrix = graph.matrix
        else:
            x = _finite(nodes.sample(graph.x, _LINEAR_ROWS).to(free.dtype))
            matrix = FeatureMatrix(x, graph.is_thin)
        ridge = Ridge(matrix)
        model.centre.copy_(ridge.moments.mean)
        model.scale.copy_(ridge.moments.scale(len(matrix.x)))
        weight = ridge.solve(nodes.sample(free, _LINEAR_ROWS).clone(), _LINEAR_PENALTY)
        model.linear.copy_(weight / model.scale.where(model.scale > 0, 1)[:, None])
    return model


def _projected(model: Informed, graph: Graph, weight: Tensor) -> Tensor:
    if not len(weight):
        return weight.new_zeros(graph.num_nodes, weight.shape[1])
    if graph.is_thin:
        return model.projected(graph.features.whole, weight)
    return nodes.mapped(lambda x: model.projected(x, weight), graph.x)


def _finite(x: Tensor) -> Tensor:
    """An estimator's features may have gaps."""
    return x if x.is_sparse else x.where(x.isfinite(), x.nanmean(0).nan_to_num())


def _judged(labels: Labels, free: Tensor, held_out: Tensor, is_fitted: bool) -> Decision:
    """By the log-likelihood of each label under a correction that did not see it."""
    truth, count = labels.sample().classes[:, None], len(labels.rows)
    now, was = (p.gather(1, truth).clamp(min=1e-6) for p in (held_out, free))
    gains = (now / was).log()
    error = float(gains.std(correction=0)) / len(truth) ** 0.5
    is_used = len(truth) < FEWEST_LABELS or float(gains.mean()) >= -_ERRORS * error
    if not is_used:
        reason = "Labels that were held out were predicted better without the others."
    elif not is_fitted:
        why = "too few" if len(truth) < FEWEST_LABELS else "all of one class"
        reason = f"The {count:,} labels are {why}, so they only inform their neighbours."
    else:
        reason = (
            f"The {count:,} labels recalibrated the scores, and informed nearby and similar nodes."
        )
        if labels.origin == "other":
            reason += " They were not drawn at random, so the class shares stay."
    scores = {"labels": float(count), "held_out_gain": float(gains.mean()), "error": error}
    return Decision("labels", is_used, reason, scores)
