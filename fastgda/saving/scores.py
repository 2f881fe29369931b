"""A run's scores as JSON and tensors, and back. It needs none of PyG, which is slow to import."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from fastgda.assessment.assessment import Drift
from fastgda.io.reading import Reading
from fastgda.labels.given import Labels
from fastgda.models.profile import Profile
from fastgda.record import Report, Sample
from fastgda.saving.folder import Saved, read_saved
from fastgda.scored import Scored


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SavedScores(Scored):
    """Enough to evaluate or report a run, whatever the class of its model."""

    saved: Saved

    @classmethod
    def read(cls, path: str | Path) -> "SavedScores":
        run = read_run(path)
        return cls(saved=run, **decode_scores(run))

    @property
    def profile(self) -> Profile | None:
        with self.saved.decoding():
            return (entry := self.saved.manifest.get("profile")) and Profile.from_dict(entry)

    @property
    def reading(self) -> Reading | None:
        return (entry := self.saved.manifest.get("reading")) and Reading.from_dict(entry)

    def drifts(self) -> list[Drift]:
        return [Drift(*each) for each in self.saved.manifest.get("drift", ())]

    def chances(self) -> Tensor:
        """Earlier formats have none, and equal ones draw a random sample."""
        return self.saved.group("scores").get("chances", torch.ones(self.report.nodes))

    def flipped_edges(self) -> tuple[Tensor | None, Tensor | None]:
        edits, edges = self.saved.group("edits"), self.saved.group("edges")["index"]
        return edges[:, edits["removed"]] if "removed" in edits else None, edits.get("added")


def read_run(path: str | Path) -> Saved:
    saved = read_saved(path)
    if saved.manifest.get("kind") != "run":
        raise ValueError(
            f"{path} is a saved model, not a run; adapt it, or open it with load_model"
        )
    return saved


def encode_scores(run: Scored) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The entries of the manifest, and groups of tensors."""
    entries: dict[str, Any] = {"report": run.report.to_dict(), "drift": run.drifts()}
    groups: dict[str, dict[str, Any]] = {
        "scores": {"after": run.probabilities, "before": run.probabilities_before},
        "ids": _encode_ids(run.node_ids),
        "sample": run.sample._asdict(),
    }
    groups["scores"]["chances"] = run.chances()
    if run.labels is not None:
        groups["labels"] = run.labels._asdict()
        entries["labels"] = groups["labels"].pop("origin")
    return entries, groups


def decode_scores(saved: Saved) -> dict[str, Any]:
    """The fields of `Scored`."""
    with saved.decoding():
        after, before = (saved.group("scores")[name] for name in ("after", "before"))
        report, origin = Report.from_dict(saved.manifest["report"]), saved.manifest.get("labels")
        names, (count, classes) = list(report.class_names), after.shape
        is_named = len(names) == classes and saved.manifest["class_names"] in (None, names)
        saved.require(is_named, "class_names")
        rows = saved.manifest["graph"]["shape"][0]
        saved.require(rows == count or report.unit == "graphs", "graph")
        if "largest_move" not in saved.manifest["report"]:  # before format 3
            report = replace(report, largest_move=float((after - before).abs().max()))
        return {
            "probabilities": after,
            "probabilities_before": before,
            "node_ids": _decode_ids(saved.group("ids")),
            "report": report,
            "sample": Sample(*(saved.group("sample")[name] for name in Sample._fields)),
            "labels": origin and Labels(**saved.group("labels"), origin=origin),
        }


def _encode_ids(ids: pa.Array) -> dict[str, Tensor]:
    """Integers as they are. Id i of strings is the UTF-8 text[offsets[i]:offsets[i + 1]]."""
    if pa.types.is_integer(ids.type):
        return {"numbers": torch.tensor(ids.to_numpy())}
    _, offsets, text = pa.concat_arrays([ids.cast(pa.large_string())]).buffers()  # unsliced
    offsets = np.frombuffer(offsets, np.int64, len(ids) + 1)
    return {"offsets": torch.tensor(offsets), "text": torch.tensor(np.frombuffer(text, np.uint8))}


def _decode_ids(parts: dict[str, Tensor]) -> pa.Array:
    if "numbers" in parts:
        return pa.array(parts["numbers"].numpy())
    buffers = (pa.py_buffer(parts[name].numpy()) for name in ("offsets", "text"))
    ids = pa.LargeStringArray.from_buffers(len(parts["offsets"]) - 1, *buffers)
    ids.validate(full=True)
    return ids.cast(pa.string())
