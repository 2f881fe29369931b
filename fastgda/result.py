"""What `adapt` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from fastgda.assessment import Assessment, assessed
from fastgda.assessment.assessment import positive_class_of
from fastgda.assessment.thresholds import Crossings, check_threshold, crossings
from fastgda.exporting import export
from fastgda.graph.checks import AnyGraph, scored_store
from fastgda.graph.edits import GraphEdits
from fastgda.graph.graph import Graph
from fastgda.graph.matrix import is_mostly_zeros
from fastgda.graph.relations import Relations
from fastgda.io import write_scores
from fastgda.io.atomic import atomic_write, check_page
from fastgda.labels.drawing import Labels, to_label
from fastgda.models.informed import GIVEN_LABELS
from fastgda.models.predictor import OutputKind, Wrapper
from fastgda.models.profile import Profile
from fastgda.models.reach import hops_of_model
from fastgda.prediction import corrected, probabilities_of
from fastgda.report import Report, Sample, page


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Rows are in the order of the graph's nodes, and tensors are on the device of the run.

    `model(graph)` gives logits whose softmax, or for independent labels sigmoid, is
    `probabilities`. So does `model(x, edge_index, ...)`, with the tensors that your model takes.
    """

    model: nn.Module
    probabilities: Tensor  # (n, C)
    probabilities_before: Tensor  # (n, C), from the unadapted model
    node_ids: pa.Array  # row numbers, if the graph had no ids
    feature_names: list[str] | None
    report: Report
    edits: GraphEdits
    original: Graph
    sample: Sample
    labels: Labels | None = None  # those that were given

    @cached_property
    def predictions(self) -> Tensor:
        """(n,) class numbers, or for independent labels (n, K) zeros and ones."""
        is_multilabel = self.report.is_multilabel
        return (self.probabilities > 0.5).long() if is_multilabel else self.probabilities.argmax(1)

    @property
    def class_names(self) -> list[str]:
        return list(self.report.class_names)

    @cached_property
    def graph(self) -> Any:
        """The adapted graph, built on first use. Its features are dense if they were adapted."""
        graph = self.edits.apply(self.original)
        codes = self.model.predictor.convention.codes if isinstance(self.model, Wrapper) else None
        x = graph.x if codes is None else graph.x.to(getattr(torch, codes))
        fields = graph.fields
        if self.labels is not None and self.report.unit == "nodes":
            fields = fields.adding(GIVEN_LABELS, self.labels.of_all(len(x)).to(graph.device))
        data = fields.data(x, graph.edge_index, graph.edge_weight)
        store = scored_store(data, graph.fields.node_type)
        store.feature_names = self.feature_names
        store.node_ids = self.node_ids if self.report.unit == "nodes" else None
        return data

    @cached_property
    def positive_class(self) -> int:
        """The number of the class that `threshold`, precision and recall are about."""
        return positive_class_of(
            self.report.positive_class, self.class_names, None, self.probabilities_before
        )

    @cached_property
    def held_out_probabilities(self) -> Tensor:
        """`probabilities`, but for each labelled node those of a fit that did not see its label."""
        if (labels := self.labels) is None or labels.held_out is None:
            return self.probabilities
        return self.probabilities.index_copy(0, labels.rows, labels.held_out)

    @cached_property
    def assessment(self) -> Assessment:
        """Estimates for the adapted scores of the nodes without a label, and the drift."""
        if self.report.is_multilabel:
            raise ValueError("independent labels cannot be assessed")
        graph = self.original
        return assessed(
            self.held_out_probabilities,
            self.probabilities_before,
            replace(graph, is_thin=is_mostly_zeros(graph.x)),
            profile=Profile.of(self.model),
            labels=self.labels,
            class_names=self.class_names,
            feature_names=self.feature_names,
            positive=self.positive_class,
            threshold=self.report.threshold,
        )

    def crossings(self, threshold: float | None = None) -> Crossings:
        """How many nodes reach the threshold before and after, and which of them cross it."""
        if (threshold := self.report.threshold if threshold is None else threshold) is None:
            raise ValueError("give a threshold, here or to adapt")
        check_threshold(threshold)
        pair = self.probabilities_before, self.probabilities
        before, after = (p[:, self.positive_class] for p in pair)
        return crossings(before, after, threshold)

    def to_label(self, count: int) -> Tensor:
        """The rows of the unlabelled nodes that are most worth labelling.

        Label all of them, or a random part. `adapt` and `assess` recognise the draw on this model
        and graph, and weigh its labels so that their estimates stay unbiased.
        """
        own = self.probabilities_before
        return to_label(own, Relations.of(self.original, len(own), own.device), count, self.labels)

    @cached_property
    def hops(self) -> int | None:
        """A node's scores depend on the subgraph within this many hops of it, in either direction.

        None if they depend on the whole graph.
        """
        if not isinstance(self.model, Wrapper) or self.report.unit != "nodes":
            return None
        own = hops_of_model(self.model.predictor, self.original)
        return None if own is None else own + getattr(self.model, "hops", 0)

    @torch.no_grad()
    def correct(self, scores: Any, graph: AnyGraph, *, output: OutputKind | None = None) -> Tensor:
        """The (n, C) adapted probabilities for the same model's other `scores`, as of tomorrow."""
        return probabilities_of(
            corrected(self.model, scores, graph, output).to(self.probabilities),
            self.report.is_multilabel,
        )

    def export(self, path: str | Path, *, overwrite: bool = False) -> list[str]:
        """Write `model` as a `torch.export` (.pt2) or ONNX (.onnx) program that gives logits.

        It takes graphs of any size. Returns the names of its inputs, in order. Where scores or
        an estimator were adapted, `x` is the probabilities.
        """
        return export(self.model, self.original, self.probabilities_before, path, overwrite)

    def save(
        self,
        path: str | Path,
        *,
        scores: str | Path | None = None,
        report: str | Path | None = None,
        overwrite: bool = False,
    ) -> None:
        """Write a folder for `fastgda.load`. A failure or a kill leaves what was there before.

        Args:
            scores: Where to write the scores too, as `report` is for the page. Those in the folder
                appear at the same instant as the run, which records the checksums of both.
            overwrite: Whether to replace a saved run, with any `scores.csv` and `report.html` that
                fastgda wrote in its folder. Other files there are kept.
        """
        from fastgda.saving.runs import save

        save(self, path, scores, report, overwrite)

    def write_scores(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write each id with its prediction and probabilities, after and before, as a table."""
        table = self.node_ids, self.probabilities, self.class_names
        crossed = (
            None if self.report.threshold is None else self.crossings().of_all(len(self.node_ids))
        )
        write_scores(
            path,
            *table,
            before=self.probabilities_before,
            crossed=crossed,
            multilabel=self.report.is_multilabel,
            overwrite=overwrite,
        )

    def write_report(
        self,
        path: str | Path,
        labels: Tensor | Sequence[int] | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        """Write one self-contained HTML page. With `labels`, it also scores the run."""
        check_page(path, overwrite=overwrite)
        html = page.page(self, labels)
        with atomic_write(path, overwrite=overwrite) as staged:
            staged.write_text(html, encoding="utf-8")

    def __repr__(self) -> str:
        return str(self.report)

    def _repr_html_(self) -> str:
        return page.summary(self.report)
