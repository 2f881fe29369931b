"""A `Result` as JSON and tensors, and back."""

from dataclasses import fields, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import torch
from torch import nn

from fastgda.graph.edits import GraphEdits
from fastgda.graph.graph import Graph
from fastgda.io.atomic import check_output_file, check_page
from fastgda.io.schema import Schema
from fastgda.io.scores import scores_format
from fastgda.labels.drawing import Labels
from fastgda.models.predictor import Call
from fastgda.models.profile import Profile
from fastgda.report import Report, Sample
from fastgda.result import Result
from fastgda.saving.folder import Output, Saved, check_destination, read_saved, write_saved
from fastgda.saving.graphs import decode_fields, decode_matrix, encode_fields, encode_matrix
from fastgda.saving.models import decode_model, decode_schema, encode_model
from fastgda.saving.switching import final_place
from fastgda.training.state import State, prefixed

# name -> what shows that fastgda wrote the file
_USUAL_OUTPUTS = {"scores.csv": b'"id","prediction","p_', "report.html": b"<title>fastgda"}


def load(path: str | Path, model: Any = None, *, call: Call | None = None) -> Result:
    """Open what `result.save` wrote, on the CPU. No code is unpickled or imported.

    Args:
        model: If the adapted model was of a class of your own, an instance to fill; or the
            estimator that was adapted.
        call: The function that `adapt` was given, if any.
    """
    saved = read_run(path)
    return _decode(saved, decode_model(saved, model, call))


def without_model(saved: Saved) -> Result:
    """Enough to evaluate or report a run, whatever the class of its model."""
    decode_schema(saved).attach(stand_in := nn.Module())
    with saved.decoding():
        if entry := saved.manifest.get("profile"):
            Profile.from_dict(entry).attach(stand_in)
    return _decode(saved, stand_in)


def save(
    result: Result,
    path: str | Path,
    scores: str | Path | None,
    report: str | Path | None,
    overwrite: bool,
) -> None:
    named = [(scores, result.write_scores), (report, result.write_report)]
    asked: list[Output] = [(Path(file), write) for file, write in named if file is not None]
    check_run_destination(path, scores, report, overwrite)

    def outputs() -> list[Output]:
        """Those that an earlier run left under the usual names are written again too."""
        places = {final_place(file) for file, _ in asked}
        usual = (Path(path, name).expanduser() for name in _USUAL_OUTPUTS)
        return asked + [
            (file, write)
            for file, (_, write) in zip(usual, named, strict=True)
            if final_place(file) not in places and _is_earlier_output(file)
        ]

    entries, tensors = encode_model(result.model)
    graph = result.original
    groups: dict[str, dict[str, Any]] = {
        "scores": {"after": result.probabilities, "before": result.probabilities_before},
        "features": encode_matrix(graph.x),
        "edges": {"index": graph.edge_index, "weight": graph.edge_weight},
        "edits": {part.name: getattr(result.edits, part.name) for part in fields(GraphEdits)},
        "ids": _encode_ids(result.node_ids),
        "sample": result.sample._asdict(),
    }
    if result.labels is not None:
        groups["labels"] = result.labels._asdict()
        entries["labels"] = groups["labels"].pop("origin")
    entries["fields"], groups["fields"] = encode_fields(graph.fields)
    for name, group in groups.items():
        tensors |= prefixed(name, {key: value for key, value in group.items() if value is not None})
    entries["graph"] = {"shape": list(graph.x.shape), "sparse": graph.x.is_sparse}
    entries["report"] = result.report.to_dict()
    write_saved(path, "run", entries, tensors, outputs, overwrite=overwrite)


def check_run_destination(
    path: str | Path, scores: str | Path | None, report: str | Path | None, overwrite: bool
) -> None:
    """Raise what saving a run with these outputs would raise about the paths."""
    files = [Path(file).expanduser() for file in (scores, report) if file is not None]
    places = [Path(path).expanduser().resolve(), *map(final_place, files)]
    if any(
        places[j].is_relative_to(places[i]) for i, j in permutations(range(len(places)), 2) if i
    ):
        raise ValueError("each output needs its own path")
    check_destination(path, "run", overwrite)
    if scores is not None:
        scores_format(scores)
        check_output_file(scores, overwrite=overwrite)
    if report is not None:
        check_page(report, overwrite=overwrite)


def _is_earlier_output(file: Path) -> bool:
    if not file.is_file() or file.is_symlink():
        return False
    with file.open("rb") as stream:
        return _USUAL_OUTPUTS[file.name] in stream.read(1024)


def read_run(path: str | Path) -> Saved:
    saved = read_saved(path)
    if saved.manifest.get("kind") != "run":
        raise ValueError(
            f"{path} is a saved model, not a run; adapt it, or open it with load_model"
        )
    return saved


def _decode(saved: Saved, model: nn.Module) -> Result:
    with saved.decoding():
        scores, edges, about = saved.group("scores"), saved.group("edges"), saved.manifest["graph"]
        report, (rows, columns) = Report.from_dict(saved.manifest["report"]), about["shape"]
        schema, (count, classes) = Schema.of(model), scores["after"].shape
        names = list(report.class_names)
        saved.require(len(names) == classes and schema.class_names in (None, names), "class_names")
        saved.require(
            (rows == count or report.unit == "graphs")
            and columns == len(schema.feature_names or range(columns)),
            "graph",
        )
        if not about["sparse"] and (size := 4 * rows * columns) > psutil.virtual_memory().total:
            raise ValueError(
                f"{saved.path} was altered, or is too large: its features take {size >> 30:,} GiB"
            )
        x = decode_matrix(saved.group("features"), about["shape"], about["sparse"])
        if "largest_move" not in saved.manifest["report"]:  # before format 3
            move = float((scores["after"] - scores["before"]).abs().max())
            report = replace(report, largest_move=move)
        return Result(
            model=model,
            probabilities=scores["after"],
            probabilities_before=scores["before"],
            node_ids=_decode_ids(saved.group("ids")),
            feature_names=saved.manifest["feature_names"],
            report=report,
            edits=GraphEdits(**saved.group("edits")),
            original=Graph(x, edges["index"], edges.get("weight"), fields=decode_fields(saved)),
            sample=Sample(*(saved.group("sample")[name] for name in Sample._fields)),
            labels=(origin := saved.manifest.get("labels"))
            and Labels(**saved.group("labels"), origin=origin),
        )


def _encode_ids(ids: pa.Array) -> State:
    """Integers as they are. Id i of strings is the UTF-8 text[offsets[i]:offsets[i + 1]]."""
    if pa.types.is_integer(ids.type):
        return {"numbers": torch.tensor(ids.to_numpy())}
    _, offsets, text = pa.concat_arrays([ids.cast(pa.large_string())]).buffers()  # unsliced
    offsets = np.frombuffer(offsets, np.int64, len(ids) + 1)
    return {"offsets": torch.tensor(offsets), "text": torch.tensor(np.frombuffer(text, np.uint8))}


def _decode_ids(parts: State) -> pa.Array:
    if "numbers" in parts:
        return pa.array(parts["numbers"].numpy())
    buffers = (pa.py_buffer(parts[name].numpy()) for name in ("offsets", "text"))
    ids = pa.LargeStringArray.from_buffers(len(parts["offsets"]) - 1, *buffers)
    ids.validate(full=True)
    return ids.cast(pa.string())
