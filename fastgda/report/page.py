"""A result as HTML: one page with no scripts and nothing to fetch, or a summary for notebooks."""

from typing import TYPE_CHECKING, Any

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined

from fastgda.evaluation import Evaluation
from fastgda.report import changes, charts
from fastgda.report.summary import Report

if TYPE_CHECKING:
    from fastgda.result import Result

# Paul Tol's and Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933"]
_OTHER_COLOUR = "#b3bac4"
_LISTED_CLASSES = 40


def page(result: "Result", evaluation: Evaluation | None = None) -> str:
    report, scores = result.report, (result.probabilities_before, result.probabilities)
    colours, maps = _colours(report), []
    for points, probabilities in zip(result.sample.maps(), scores, strict=True):
        labels = probabilities[result.sample.nodes].argmax(1).cpu()
        largest_first = labels.bincount().argsort(descending=True)[: len(labels.unique())].tolist()
        maps.append([(colours[c], charts.dots(points[labels == c])) for c in largest_first])
    return _render(
        "page.html",
        report,
        evaluation=evaluation,
        confidence=[float(p.amax(1).mean()) for p in scores],
        agreement=_agreement(result),
        histogram=charts.confidence_histogram(*scores),
        maps=maps,
        same_embeddings=torch.equal(result.sample.before, result.sample.after),
        sampled=len(result.sample.nodes),
        coloured=report.largest_classes(len(_COLOURS)),
        curves=charts.curves(report.history),
        nodes=changes.changed_nodes(result),
        edges=changes.changed_edges(result),
    )


def summary(report: Report) -> str:
    return _render("summary.html", report)


def _render(template: str, report: Report, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("fastgda.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "share": "{:.1%}".format,
        "figure": "{:.4g}".format,
        "words": lambda name: name.replace("_", " "),
    }
    return environment.get_template(template).render(
        report=report,
        colours=_colours(report),
        listed=report.largest_classes(_LISTED_CLASSES),
        **values,
    )


def _colours(report: Report) -> list[str]:
    own = dict(zip(report.largest_classes(len(_COLOURS)), _COLOURS, strict=False))
    return [own.get(c, _OTHER_COLOUR) for c in range(len(report.class_names))]


def _agreement(result: "Result") -> list[float] | None:
    """The share of the original edges that join one predicted class, before and after."""
    report, graph = result.report, result.original
    if (
        not graph.num_edges
        or graph.fields.node_type
        or report.is_multilabel
        or report.unit != "nodes"
    ):
        return None
    source, target = result.original.edge_index
    return [
        int(torch.count_nonzero(labels[source] == labels[target])) / len(source)
        for labels in (result.probabilities_before.argmax(1).short(), result.predictions.short())
    ]
