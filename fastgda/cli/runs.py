"""The commands that look at a saved run: `evaluate`, `report` and `to-label`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import fastgda
from fastgda.cli.command import Answer
from fastgda.cli.inputs import Encoding, IdColumn, LabelColumn
from fastgda.cli.labels import LABELS, Listing
from fastgda.cli.outputs import Given, check_apart

if TYPE_CHECKING:
    from fastgda.scored import Scored

Run = Annotated[Path, Argument(help="A saved run.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier outputs.")]


@dataclass
class LabelColumns:
    """By default, they are called as in the model's training table."""

    id_column: IdColumn = None
    label_column: LabelColumn = None
    encoding: Encoding = None


def evaluate(
    run: Run,
    labels: Annotated[Path, Argument(help=LABELS)],
    *,
    columns: LabelColumns,
    listing: Listing,
) -> Answer:
    """Score a run against labels, before and after adaptation."""
    from fastgda.saving.scores import SavedScores

    result = SavedScores.read(run)
    y = listing.read(labels, result.node_ids, result.class_names, result, columns)
    evaluation = fastgda.evaluate(result, y)
    text = str(evaluation)
    if evaluation.gain is None and not result.report.is_multilabel:
        text += "\nIf all other nodes are of one class, name it with --unlisted-class."
    return Answer(text, {"nodes": len(y), "labelled": int((y >= 0).sum())} | evaluation.to_dict())


def report(
    run: Run,
    out: Annotated[Path | None, Option(help="An HTML page to write.")] = None,
    labels: Annotated[Path | None, Option(help=f"For the page. {LABELS}")] = None,
    overwrite: Overwrite = False,
    *,
    columns: LabelColumns,
    listing: Listing,
    given: Given,
) -> Answer:
    """Print what a run did and which files are its outputs, or write it as an HTML page."""
    from fastgda.io.atomic import check_page
    from fastgda.report.page import write_page
    from fastgda.saving.scores import SavedScores

    if out is not None:
        check_apart([out], given)
        check_page(out, overwrite=overwrite)
    result = SavedScores.read(run)
    if out is None:
        outputs = result.saved.outputs()
        states = {True: "is this run's", False: "has been replaced or removed"}
        lines = (f"{path} {states[is_own]}" for path, is_own in outputs.items())
        return Answer(
            "\n".join([run_text(result), *lines]), {"outputs": outputs} | run_values(result)
        )
    known = result.node_ids, result.class_names, result
    y = None if labels is None else listing.read(labels, *known, columns)
    write_page(result, out, y, overwrite)
    return Answer(f"{run_text(result)}\nreport: {out}", {"report": out} | run_values(result))


def to_label(
    run: Run,
    count: Annotated[int, Argument(min=1, help="How many nodes.")],
    *,
    out: Annotated[Path, Option(help="The table to fill in: .csv, .tsv or .parquet.")],
    overwrite: Overwrite = False,
    given: Given,
) -> Answer:
    """List the nodes that are most worth labelling, with an empty column for their labels."""
    from fastgda.io.scores import write_ids
    from fastgda.saving.scores import SavedScores

    check_apart([out], given)
    result = SavedScores.read(run)
    ids = result.node_ids.take(result.to_label(count).numpy())
    write_ids(out, ids, overwrite=overwrite)
    return Answer(
        f"Fill in these {count:,} labels, and pass the file as --labels.\nnodes: {out}",
        {"nodes": out, "ids": ids.to_pylist()},
    )


def run_text(result: "Scored") -> str:
    if result.report.is_multilabel:
        return str(result)
    lines = [str(result), str(result.assessment)]
    if result.report.threshold is not None:
        lines.append(f"For {result.assessment.positive_class!r}, {result.crossings()}.")
    return "\n".join(lines)


def run_values(result: "Scored") -> dict[str, Any]:
    values: dict[str, Any] = {}
    if not result.report.is_multilabel:
        values["assessment"] = result.assessment.to_dict()
    if result.report.threshold is not None:
        found = result.crossings()
        values["crossings"] = found._asdict() | {"up": len(found.up), "down": len(found.down)}
    return values | {"cautions": result.report.cautions} | result.report.to_dict()
