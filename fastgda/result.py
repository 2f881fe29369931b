"""What `adapt` returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fastgda.assessment.assessment import Drift
from fastgda.assessment.drift import drift_of
from fastgda.exporting import export
from fastgda.graph.checks import AnyGraph, scored_store
from fastgda.graph.edits import GraphEdits
from fastgda.graph.graph import Graph
from fastgda.graph.matrix import is_mostly_zeros
from fastgda.graph.relations import Relations
from fastgda.labels.drawing import chances_of
from fastgda.models.informed import GIVEN_LABELS
from fastgda.models.predictor import Call, OutputKind, Wrapper
from fastgda.models.profile import Profile
from fastgda.models.reach import hops_of_model
from fastgda.prediction import corrected, probabilities_of
from fastgda.report import page
from fastgda.saving.models import decode_model
from fastgda.saving.runs import decode_graph, encode_run, save_run
from fastgda.saving.scores import decode_scores, read_run
from fastgda.scored import Scored


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Scored):
    """What `adapt` returns. Rows are in the order of the nodes, on the device of the run.

    `model(graph)` gives logits whose softmax, or for independent labels sigmoid, is
    `probabilities`. So does `model(x, edge_index, ...)`, with the tensors that your model takes.

    Attributes:
        probabilities: (n, C), as are the unadapted `probabilities_before`.
        node_ids: A pyarrow array. They are row numbers if the graph had no ids.
        edits: The columns `removed` from `edge_index`, the (2, m) edges `added`, and the change
            of the features as `factor @ basis`.

    Examples:
        >>> result = fastgda.adapt(model, target)
        >>> again = result.model(result.graph).softmax(1)
        >>> torch.allclose(again, result.probabilities, atol=1e-4)
        True
    """

    model: nn.Module
    feature_names: list[str] | None
    edits: GraphEdits
    original: Graph

    @property
    def profile(self) -> Profile | None:
        return Profile.of(self.model)

    def drifts(self) -> list[Drift]:
        return self._drifts

    def chances(self) -> Tensor:
        own = self.probabilities_before
        return chances_of(own, Relations.of(self.original, len(own), own.device).plain())

    def flipped_edges(self) -> tuple[Tensor | None, Tensor | None]:
        edges, removed = self.original.edge_index, self.edits.removed
        return None if removed is None else edges[:, removed.to(edges.device)], self.edits.added

    @cached_property
    def _drifts(self) -> list[Drift]:
        graph = replace(self.original, is_thin=is_mostly_zeros(self.original.x))
        return drift_of(graph, self.probabilities_before, self.profile, self.feature_names)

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
    def hops(self) -> int | None:
        """A node's scores depend on the subgraph within this many hops of it, in either direction.

        None if they depend on the whole graph.
        """
        if not isinstance(self.model, Wrapper) or self.report.unit != "nodes":
            return None
        own = hops_of_model(self.model.predictor, self.original)
        more = getattr(self.model, "hops", 0)
        return None if own is None or more == math.inf else own + more

    @torch.no_grad()
    def correct(self, scores: Any, graph: AnyGraph, *, output: OutputKind | None = None) -> Tensor:
        """The (n, C) adapted probabilities for the same model's other `scores`, as of tomorrow."""
        logits = corrected(self.model, scores, graph, output).to(self.probabilities)
        return probabilities_of(logits, self.report.is_multilabel)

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
        parts = encode_run(self, self.model, self.original, self.edits)
        save_run(path, parts, [(scores, self.write_scores), (report, self.write_report)], overwrite)

    def write_report(
        self,
        path: str | Path,
        labels: Tensor | Sequence[int] | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        """Write one self-contained HTML page. With `labels`, it also scores the run."""
        page.write_page(self, path, labels, overwrite)

    def _repr_html_(self) -> str:
        return page.summary(self.report)


def load(
    path: str | Path,
    model: Any = None,
    *,
    call: Call | None = None,
    proposal: nn.Module | None = None,
) -> Result:
    """Open what `result.save` wrote, on the CPU. No code is unpickled or imported.

    Args:
        model: If the adapted model was of a class of your own, an instance to fill; or the
            estimator that was adapted.
        call: The function that `adapt` was given, if any.
        proposal: If a method of your own proposed a module of your own, an instance to fill.

    Returns:
        The whole result.

    Examples:
        >>> fastgda.adapt(model, target).save("run")
        >>> fastgda.load("run").report.method
        'auto'
    """
    saved = read_run(path)
    model = decode_model(saved, model, call, proposal)
    return Result(model=model, **decode_scores(saved), **decode_graph(saved))
