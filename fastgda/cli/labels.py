"""The options that give labels, a threshold and limits."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import fastgda
from fastgda.cli.inputs import Loaded, ReadingOptions, is_image_folder, or_false

LABELS = "A table of ids and labels, a whole graph with labels, or images filed by class."


@dataclass
class Listing:
    listed_class: Annotated[
        str | None,
        Option(help="The class of every row of --picked, or else of the labels. Ids then suffice."),
    ] = None
    unlisted_class: Annotated[
        str | None, Option(help="The class of every node that the labels do not name.")
    ] = None

    def read(self, labels: Any, ids: Any, classes: list[str], like: Any, columns: Any) -> Any:
        """`columns` has the options that name them."""
        if is_image_folder(labels):
            import pyarrow as pa

            from fastgda.datasets.images import image_files

            files = image_files(labels, classes=classes)
            names = [files.classes[label] if label >= 0 else "" for label in files.y.tolist()]
            table = pa.table({"id": files.paths, "label": names})
            return fastgda.io.read_labels(table, ids, classes, **asdict(self))
        return fastgda.io.read_labels(
            labels,
            ids,
            classes,
            like=like,
            id_column=or_false(columns.id_column),
            label_column=columns.label_column,
            encoding=columns.encoding,
            **asdict(self),
        )


@dataclass
class Evidence:
    labels: Annotated[Path | None, Option(help=LABELS)] = None
    picked: Annotated[
        Path | None, Option(help="More labels that are no random sample, such as chargebacks.")
    ] = None
    random_labels: Annotated[
        bool | None,
        Option(
            "--random-labels/--picked-labels",
            help="How they were drawn. By default at random, unless they show otherwise.",
        ),
    ] = None
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="The probability at which you act.")
    ] = None
    positive_class: Annotated[
        str | None, Option(help="The class of that probability. By default the rarest.")
    ] = None

    def options(self, loaded: Loaded, listing: Listing, reading: ReadingOptions) -> dict[str, Any]:
        """For `adapt` and `assess`."""
        from fastgda.graph.checks import scored_store
        from fastgda.io.schema import Schema, node_ids_of

        options = {name: value for name, value in asdict(self).items() if name != "picked"}
        if self.labels is None and self.picked is None:
            if listing != Listing() or self.random_labels is not None:
                raise ValueError("there are options for labels, but none are given; set labels")
            return options
        store = scored_store(loaded.graph, loaded.options["node_type"])
        named = [name.removeprefix("p_") for name in getattr(loaded.model, "columns", ())]
        names = Schema.of(loaded.model).class_names or (named if len(named) > 1 else None)
        if not (names := names or Schema.of(store).class_names):
            raise ValueError("labels need the names of the model's classes; set class_names")
        like = store if named else loaded.model
        ids = node_ids_of(store, store.num_nodes)
        if self.picked is None:
            return options | {"labels": listing.read(self.labels, ids, names, like, reading)}
        picked = listing.read(self.picked, ids, names, like, reading)
        if self.labels is None:
            return options | {"labels": picked, "random_labels": False}
        sample = Listing().read(self.labels, ids, names, like, reading)
        is_random = self.random_labels is not False and sample >= 0
        return options | {"labels": sample.where(sample >= 0, picked), "random_labels": is_random}


_Least = Annotated[float | None, Option(min=0, max=1, help="Exit with 5 below this estimate.")]


@dataclass
class Limits:
    max_drift: Annotated[
        float | None, Option(min=0, help="Exit with 5 if a feature drifts further; 0.2 is small.")
    ] = None
    min_accuracy: _Least = None
    min_precision: _Least = None
    min_recall: _Least = None

    def __bool__(self) -> bool:
        return self != Limits()

    def breaches(self, assessment: Any) -> list[str]:
        return assessment.breaches(**asdict(self))
