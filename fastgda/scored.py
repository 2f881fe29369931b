"""The scores of a finished run, and all that follows from them without the model or the graph."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from torch import Tensor

from fastgda.assessment import Assessment, assessed
from fastgda.assessment.assessment import Drift, positive_class_of
from fastgda.assessment.thresholds import Crossings, check_threshold, crossings
from fastgda.io.scores import write_scores
from fastgda.labels.drawing import to_label
from fastgda.labels.given import Labels
from fastgda.models.profile import Profile
from fastgda.record import Report, Sample


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scored(ABC):
    probabilities: Tensor  # (n, C)
    probabilities_before: Tensor  # (n, C), from the unadapted model
    node_ids: pa.Array  # row numbers, if the graph had no ids
    report: Report
    sample: Sample
    labels: Labels | None = None  # those that were given

    @property
    @abstractmethod
    def profile(self) -> Profile | None: ...

    @abstractmethod
    def drifts(self) -> list[Drift]: ...

    @abstractmethod
    def chances(self) -> Tensor:
        """(n,) each node's relative chance of being drawn by `to_label`."""

    @abstractmethod
    def flipped_edges(self) -> tuple[Tensor | None, Tensor | None]:
        """Those removed and those added, each (2, m)."""

    @cached_property
    def predictions(self) -> Tensor:
        """(n,) class numbers, or for independent labels (n, K) zeros and ones."""
        is_multilabel = self.report.is_multilabel
        return (self.probabilities > 0.5).long() if is_multilabel else self.probabilities.argmax(1)

    @property
    def class_names(self) -> list[str]:
        return list(self.report.class_names)

    @cached_property
    def positive_class(self) -> int:
        """The number of the class that `threshold`, precision and recall are about."""
        stated = self.report.positive_class
        return positive_class_of(stated, self.class_names, None, self.probabilities_before)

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
        return assessed(
            self.held_out_probabilities,
            self.probabilities_before,
            self.drifts(),
            profile=self.profile,
            labels=self.labels,
            class_names=self.class_names,
            positive=self.positive_class,
            threshold=self.report.threshold,
        )

    def to_label(self, count: int) -> Tensor:
        """The rows of the unlabelled nodes that are most worth labelling.

        Label all of them, or a random part. `adapt`, `assess` and `evaluate` recognise the draw on
        this model and graph, and weigh its labels so that their estimates stay unbiased.
        """
        return to_label(self.chances(), count, self.labels).to(self.probabilities.device)

    def crossings(self, threshold: float | None = None) -> Crossings:
        """How many nodes reach the threshold before and after, and which of them cross it."""
        if (threshold := self.report.threshold if threshold is None else threshold) is None:
            raise ValueError("give a threshold, here or to adapt")
        check_threshold(threshold)
        pair = self.probabilities_before, self.probabilities
        before, after = (p[:, self.positive_class] for p in pair)
        return crossings(before, after, threshold)

    def write_scores(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write each id with its prediction and probabilities, after and before, as a table."""
        has_threshold = self.report.threshold is not None
        write_scores(
            path,
            self.node_ids,
            self.probabilities,
            self.class_names,
            before=self.probabilities_before,
            crossed=self.crossings().of_all(len(self.node_ids)) if has_threshold else None,
            multilabel=self.report.is_multilabel,
            overwrite=overwrite,
        )

    def __repr__(self) -> str:
        return str(self.report)
