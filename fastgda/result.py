"""What `adapt` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from torch import Tensor, nn
from torch_geometric.data import Data

from fastgda.evaluation import evaluate
from fastgda.graph.edits import GraphEdits
from fastgda.graph.graph import Graph
from fastgda.io import write_scores
from fastgda.io.atomic import atomic_write, check_page
from fastgda.report import Report, Sample, page


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Rows are in the order of the graph's nodes, and tensors are on the device of the run.

    `model(graph.x, graph.edge_index)`, with `graph.edge_weight` if there is one, gives logits whose
    softmax is `probabilities`.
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

    @cached_property
    def predictions(self) -> Tensor:
        return self.probabilities.argmax(1)

    @property
    def class_names(self) -> list[str]:
        return list(self.report.class_names)

    @cached_property
    def graph(self) -> Data:
        """The adapted graph, built on first use. Its features are dense if they were adapted."""
        graph = self.edits.apply(self.original)
        names = {"node_ids": self.node_ids, "feature_names": self.feature_names}
        return Data(graph.x, graph.edge_index, edge_weight=graph.edge_weight, **names)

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
        """Write each id with its prediction and probabilities, as Parquet, CSV or TSV."""
        write_scores(path, self.node_ids, self.probabilities, self.class_names, overwrite=overwrite)

    def write_report(
        self,
        path: str | Path,
        labels: Tensor | Sequence[int] | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        """Write one self-contained HTML page. With `labels`, it also scores the run."""
        check_page(path, overwrite=overwrite)
        html = page.page(self, None if labels is None else evaluate(self, labels))
        with atomic_write(path, overwrite=overwrite) as staged:
            staged.write_text(html, encoding="utf-8")

    def __repr__(self) -> str:
        return str(self.report)

    def _repr_html_(self) -> str:
        return page.summary(self.report)
