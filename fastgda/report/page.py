"""A result as HTML: one page with no scripts and nothing to fetch, or a summary for notebooks."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

from fastgda.assessment.assessment import ALARM
from fastgda.assessment.thresholds import Crossings
from fastgda.evaluation import evaluate, labelled
from fastgda.io.atomic import atomic_write, check_page
from fastgda.record.report import Report
from fastgda.report import changes, charts
from fastgda.report.conclusion import conclusion_of, leads_of
from fastgda.scored import Scored

# Paul Tol's and Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933"]
_OTHER_COLOUR = "#b3bac4"
_LISTED_CLASSES, _LISTED_DRIFTS = 40, 10
_THRESHOLDS = {0.1, 0.5, 0.9}


def write_page(result: Scored, path: str | Path, labels: Any, overwrite: bool) -> None:
    check_page(path, overwrite=overwrite)
    html = page(result, labels)
    with atomic_write(path, overwrite=overwrite) as staged:
        staged.write_text(html, encoding="utf-8")


def page(result: Scored, labels: Tensor | Sequence[int] | None = None) -> str:
    """Without `labels`, the evidence is the run's own, each from a fit that did not see it."""
    report, assessment, crossings = result.report, None, None
    if labels is None and result.labels is not None:
        labels = result.labels.of_all(report.nodes)
    evaluation = None if labels is None else evaluate(result, labels)
    if not report.is_multilabel:
        assessment = result.assessment
        crossings = None if report.threshold is None else result.crossings()
    leads, has_moved = leads_of(evaluation), not report.is_unchanged
    curves = charts.curves(report.history) if has_moved else []
    drifts = [each for each in assessment.moved if each.drift] if assessment else []
    ways = {"Rose to it": crossings.up, "Fell below it": crossings.down} if crossings else {}
    crossed = {name: changes.crossing_nodes(result, rows) for name, rows in ways.items()}
    return _render(
        "page.html",
        report,
        conclusion=conclusion_of(report, evaluation, assessment, crossings),
        leads=leads,
        evaluation=evaluation,
        assessment=assessment,
        drift=drifts[:_LISTED_DRIFTS],
        alarm=ALARM,
        thresholds=_thresholds(result),
        crossed={name: rows for name, rows in crossed.items() if rows},
        reliability=_reliability(result, labels) if leads else [],
        maps=_maps(result),
        sampled=len(result.sample.nodes),
        coloured=report.largest_classes(len(_COLOURS)),
        curves=[each for each in curves if each.high > each.low],
        nodes=changes.changed_nodes(result) if has_moved and not report.is_multilabel else [],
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
        "share": lambda value: "–" if math.isnan(value) else f"{value:.1%}",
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


def _thresholds(result: Scored) -> list[Crossings]:
    """The user's, and some usual ones if there are two classes."""
    report = result.report
    is_telling = len(report.class_names) == 2 and not (report.is_multilabel or report.is_unchanged)
    stated = set() if report.threshold is None else {report.threshold}
    return [*map(result.crossings, sorted(stated | _THRESHOLDS if is_telling else stated))]


def _reliability(result: Scored, labels: Any) -> list[list[charts.Bin]]:
    """Before and after: of the positive class if there are two, and else of each answer."""
    known, found = labelled(result, labels), []
    for scores in result.probabilities_before, result.held_out_probabilities:
        scores = scores.cpu()[known.rows]
        classes = scores.argmax(1)
        if scores.shape[1] == 2:
            classes = torch.full_like(classes, result.positive_class)
        claimed = scores.gather(1, classes[:, None])[:, 0].float()
        found.append(charts.reliability(claimed, classes == known.classes, known.weights))
    return found if len(known.rows) >= 2 * charts.FEWEST_IN_BIN else []


def _maps(result: Scored) -> list[list[tuple[str, str]]]:
    """Each class's colour and dots, before and after, if the embeddings have changed."""
    report, sample, maps = result.report, result.sample, []
    if report.is_multilabel or report.method == "auto" or torch.equal(sample.before, sample.after):
        return []
    scores, colours = (result.probabilities_before, result.probabilities), _colours(report)
    for points, probabilities in zip(sample.maps(), scores, strict=True):
        labels = probabilities[sample.nodes].argmax(1).cpu()
        largest_first = labels.bincount().argsort(descending=True)[: len(labels.unique())].tolist()
        maps.append([(colours[c], charts.dots(points[labels == c])) for c in largest_first])
    return maps
