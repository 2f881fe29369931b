"""The commands that look at a saved run: `evaluate` and `report`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import fastgda
from fastgda.cli.command import Answer
from fastgda.cli.inputs import Encoding, IdColumn, LabelColumn, is_image_folder, or_false
from fastgda.cli.outputs import Given, check_apart

if TYPE_CHECKING:
    from torch import Tensor

    from fastgda.result import Result

Run = Annotated[Path, Argument(help="A saved run.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier outputs.")]
_LABELS = "A table of ids and labels, a whole graph with labels, or images filed by class."


@dataclass
class LabelOptions:
    """By default, the columns are called as in the model's training table."""

    id_column: IdColumn = None
    label_column: LabelColumn = None
    encoding: Encoding = None

    def read(self, path: Path, result: "Result") -> "Tensor":
        ids, classes = result.node_ids, result.class_names
        if is_image_folder(path):
            import pyarrow as pa

            from fastgda.datasets.images import image_files

            files = image_files(path, classes=classes)
            names = [files.classes[label] if label >= 0 else "" for label in files.y.tolist()]
            return fastgda.io.read_labels(
                pa.table({"id": files.paths, "label": names}), ids, classes
            )
        return fastgda.io.read_labels(
            path,
            ids,
            classes,
            like=result.model,
            id_column=or_false(self.id_column),
            label_column=self.label_column,
            encoding=self.encoding,
        )


def evaluate(
    run: Run, labels: Annotated[Path, Argument(help=_LABELS)], *, reading: LabelOptions
) -> Answer:
    """Score a run against labels, before and after adaptation."""
    from fastgda.evaluation import positive_class
    from fastgda.saving.runs import read_run, without_model

    result = without_model(read_run(run))
    y = reading.read(labels, result)
    evaluation, count = fastgda.evaluate(result, y), int((y >= 0).sum())
    values = {name: scores._asdict() for name, scores in evaluation._asdict().items()}
    positive = result.class_names[positive_class(y)] if len(result.class_names) == 2 else None
    remark = "" if positive is None else f" The positive class of auprc is {positive!r}."
    return Answer(
        f"{count:,} of {len(y):,} nodes have a label.{remark}\n{evaluation}",
        {"nodes": len(y), "labelled": count, "positive_class": positive, **values},
    )


def report(
    run: Run,
    out: Annotated[Path | None, Option(help="An HTML page to write.")] = None,
    labels: Annotated[Path | None, Option(help=f"For the page. {_LABELS}")] = None,
    overwrite: Overwrite = False,
    *,
    reading: LabelOptions,
    given: Given,
) -> Answer:
    """Print what a run did and which files are its outputs, or write it as an HTML page."""
    from fastgda.io.atomic import check_page
    from fastgda.saving.runs import read_run, without_model

    if out is not None:
        check_apart([out], given)
        check_page(out, overwrite=overwrite)
    result = without_model(saved := read_run(run))
    if out is None:
        outputs = saved.outputs()
        states = {True: "is this run's", False: "has been replaced or removed"}
        lines = (f"{path} {states[is_own]}" for path, is_own in outputs.items())
        return Answer("\n".join([str(result), *lines]), {"outputs": outputs} | run_values(result))
    result.write_report(
        out, None if labels is None else reading.read(labels, result), overwrite=overwrite
    )
    return Answer(f"{result}\nreport: {out}", {"report": out} | run_values(result))


def run_values(result: "Result") -> dict[str, Any]:
    return {"cautions": result.report.cautions} | result.report.to_dict()
