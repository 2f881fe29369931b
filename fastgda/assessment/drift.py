"""How far each feature, the degrees and the homophily are from those of the training graph."""

from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor

from fastgda.assessment.assessment import Drift
from fastgda.graph.graph import Graph
from fastgda.graph.matrix import FeatureMatrix
from fastgda.models.profile import Profile
from fastgda.scale import nodes

_CHANCE = 0.02  # that sampling alone gives any column a drift above 0
_SAMPLED_ROWS, _SAMPLED_EDGES = 1 << 15, 1 << 15
_LEAST_LOG_STD, FEWEST_NONZEROS = 0.25, 5


class Summary(NamedTuple):
    """What is compared, of a sample of `rows` nodes."""

    rows: int
    mean: Tensor
    std: Tensor
    nonzeros: Tensor  # their share
    log_mean: Tensor  # of log|x| over the non-zeros, as is `log_std`
    log_std: Tensor
    log_degree: tuple[float, float]  # the mean and deviation of log(1 + degree)
    homophily: float | None  # the share of the edges that join nodes with the same answer
    hubs: float  # Kish's number of independent nodes behind the edges, (Σ degree)² / Σ degree²


@torch.no_grad()
def summary_of(graph: Graph, answers: Tensor | None, among: Tensor | None = None) -> Summary:
    """`answers` are the model's, if it has one for each node. `among` masks the features' rows."""
    if graph.is_thin and graph.num_nodes <= _SAMPLED_ROWS and among is None:
        matrix = graph.matrix
    else:
        x = nodes.sample(graph.x, _SAMPLED_ROWS, among).float()
        x = x if x.is_sparse else x.nan_to_num()
        matrix = FeatureMatrix(x, graph.is_thin and x.shape[1] > 0)
    mean, variance, used = matrix.moments()
    values = matrix.x if matrix.pattern is None else matrix.values[:, None]
    logs = values.abs().log_().nan_to_num_(neginf=0)
    sums = [
        each.sum(0) if matrix.pattern is None else matrix.pattern.columns.sum(each)[:, 0]
        for each in (logs, logs.square())
    ]
    log_mean, log_square = (each / used.clamp(min=1) for each in sums)

    degrees = graph.edge_index[1].bincount(minlength=graph.num_nodes)
    hubs = graph.num_edges**2 / max(float(degrees.float().square().sum()), 1)
    degrees = nodes.sample(degrees, _SAMPLED_ROWS).float().log1p()
    ends = graph.edge_index[:, :: 1 + graph.num_edges // _SAMPLED_EDGES]
    ends, homophily = ends[:, ends[0] != ends[1]], None
    if answers is not None and ends.numel():
        homophily = float(torch.eq(*answers[ends.to(answers.device)]).float().mean())
    log_std = (log_square - log_mean.square()).clamp(min=0).sqrt()
    columns = mean, variance.sqrt(), used / len(matrix.x), log_mean, log_std
    log_degree = float(degrees.mean()), float(degrees.std(correction=0))
    rows = [each.cpu().double() for each in columns]
    return Summary._make([len(matrix.x), *rows, log_degree, homophily, hubs])


def drift_of(
    graph: Graph, own: Tensor, profile: Profile | None, names: list[str] | None
) -> list[Drift]:
    """The most moved first, given the model's `own` probabilities.

    Of a column's three comparisons, the largest effect counts.
    """
    if profile is None:
        return []
    now = summary_of(graph, own.argmax(1) if len(own) == graph.num_nodes else None)
    rows = min(profile.nodes, _SAMPLED_ROWS)
    mean, std, nonzeros, log_mean, log_std = (
        torch.tensor(getattr(profile, f"feature_{name}"), dtype=torch.float64)
        for name in ("mean", "std", "nonzeros", "log_mean", "log_std")
    )
    margin = NormalDist().inv_cdf(1 - _CHANCE / (2 * (3 * len(mean) + 2)))
    error = margin * (1 / rows + 1 / now.rows) ** 0.5
    effects = {
        "mean": (_apart(mean, now.mean, std, now.std, 1e-6 * mean.abs()) - error, mean, now.mean),
        "share of non-zeros": (_angle(nonzeros, now.nonzeros) - error, nonzeros, now.nonzeros),
    }
    if len(log_mean):  # a profile of format 2 has none
        counts = nonzeros * rows, now.nonzeros * now.rows
        size = _apart(log_mean, now.log_mean, log_std, now.log_std, _LEAST_LOG_STD)
        fewer = torch.minimum(*counts)
        size = size - _student(margin, fewer - 1) * (1 / counts[0] + 1 / counts[1]).sqrt()
        size[fewer < FEWEST_NONZEROS - 0.5] = -torch.inf
        effects["typical size"] = size, log_mean.exp(), now.log_mean.exp()
    sizes, sources, currents = (torch.stack(each) for each in zip(*effects.values(), strict=True))
    which = sizes.argmax(0, keepdim=True)
    names = names or [f"x{i}" for i in range(len(mean))]
    measures = [[*effects][each] for each in which[0].tolist()]
    columns = (each.gather(0, which)[0].tolist() for each in (sizes, sources, currents))
    found = [Drift(n, d, m, s, c) for n, m, d, s, c in zip(names, measures, *columns, strict=True)]

    def own_name(name: str) -> str:
        return f"{name} in the graph" if name in names else name

    if profile.log_degree and (profile.mean_degree or now.log_degree[0]):
        (before, spread), (after, other) = torch.tensor([profile.log_degree, now.log_degree])
        effect = float(_apart(before, after, spread, other, _LEAST_LOG_STD)) - error
        degrees = float(before.expm1()), float(after.expm1())
        found.append(Drift(own_name("degree"), effect, "typical size", *degrees))
    if profile.homophily is not None and now.homophily is not None:
        effect = float(_angle(*torch.tensor([profile.homophily, now.homophily])))
        effect -= max(error, margin * (2 / now.hubs) ** 0.5)
        found.append(Drift(own_name("homophily"), effect, "mean", profile.homophily, now.homophily))
    found.sort(key=lambda each: -each.drift)
    return [each if each.drift > 0 else each._replace(drift=0.0) for each in found]


def _student(z: float, freedom: Tensor) -> Tensor:
    """The quantile of Student's t that matches the normal one `z` (Peizer and Pratt, 1968)."""
    return (freedom * (z**2 * (freedom - 5 / 6) / (freedom - 2 / 3) ** 2).expm1()).sqrt()


def _apart(
    first: Tensor, second: Tensor, std: Tensor, other: Tensor, least: Tensor | float
) -> Tensor:
    """Cohen's d."""
    pooled = ((std.square() + other.square()) / 2).sqrt().clamp(min=least).clamp(min=1e-12)
    return (first - second).abs() / pooled


def _angle(first: Tensor, second: Tensor) -> Tensor:
    """Cohen's h, between two shares."""
    return 2 * (first.clamp(0, 1).sqrt().asin() - second.clamp(0, 1).sqrt().asin()).abs()
