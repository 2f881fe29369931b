"""A whole run as a folder: its scores, its model and its graph, with its outputs."""

from itertools import permutations
from pathlib import Path
from typing import Any

import psutil
from torch import nn

from fastgda.graph.edits import GraphEdits
from fastgda.graph.graph import Graph
from fastgda.io.atomic import check_output_file, check_page
from fastgda.io.scores import scores_format
from fastgda.saving.folder import Output, Saved, check_destination, write_saved
from fastgda.saving.graphs import decode_fields, decode_matrix, encode_fields, encode_matrix
from fastgda.saving.models import encode_model
from fastgda.saving.scores import encode_scores
from fastgda.saving.switching import final_place
from fastgda.scored import Scored
from fastgda.training.state import State, prefixed

# name -> what shows that fastgda wrote the file
_USUAL_OUTPUTS = {"scores.csv": b'"id","prediction","p_', "report.html": b"<title>fastgda"}


Parts = tuple[dict[str, Any], State]  # entries of the manifest, and tensors


def encode_run(run: Scored, model: nn.Module, graph: Graph, edits: GraphEdits) -> Parts:
    (entries, tensors), (more, groups) = encode_model(model), encode_scores(run)
    groups["features"], groups["edits"] = encode_matrix(graph.x), vars(edits)
    groups["edges"] = {"index": graph.edge_index, "weight": graph.edge_weight}
    entries["fields"], groups["fields"] = encode_fields(graph.fields)
    entries["graph"] = {"shape": list(graph.x.shape), "sparse": graph.x.is_sparse}
    for name, group in groups.items():
        tensors |= prefixed(name, {key: value for key, value in group.items() if value is not None})
    return entries | more, tensors


def save_run(path: str | Path, parts: Parts, named: list[tuple[Any, Any]], overwrite: bool) -> None:
    """`named` has the place of the scores and of the page, or None, each with its writer."""
    asked: list[Output] = [(Path(file), write) for file, write in named if file is not None]
    check_run_destination(path, named[0][0], named[1][0], overwrite)

    def outputs() -> list[Output]:
        """Those that an earlier run left under the usual names are written again too."""
        places = {final_place(file) for file, _ in asked}
        usual = (Path(path, name).expanduser() for name in _USUAL_OUTPUTS)
        return asked + [
            (file, write)
            for file, (_, write) in zip(usual, named, strict=True)
            if final_place(file) not in places and _is_earlier_output(file)
        ]

    write_saved(path, "run", *parts, outputs, overwrite=overwrite)


def check_run_destination(
    path: str | Path, scores: str | Path | None, report: str | Path | None, overwrite: bool
) -> None:
    """Raise what saving a run with these outputs would raise about the paths."""
    files = [Path(file).expanduser() for file in (scores, report) if file is not None]
    places = [Path(path).expanduser().resolve(), *map(final_place, files)]
    pairs = permutations(range(len(places)), 2)
    if any(places[j].is_relative_to(places[i]) for i, j in pairs if i):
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


def decode_graph(saved: Saved) -> dict[str, Any]:
    """The `original` graph, its `edits` and its `feature_names`."""
    with saved.decoding():
        edges, about = saved.group("edges"), saved.manifest["graph"]
        names, (rows, columns) = saved.manifest["feature_names"], about["shape"]
        saved.require(columns == len(names or range(columns)), "graph")
        if not about["sparse"] and (size := 4 * rows * columns) > psutil.virtual_memory().total:
            raise ValueError(
                f"{saved.path} was altered, or is too large: its features take {size >> 30:,} GiB"
            )
        x = decode_matrix(saved.group("features"), about["shape"], about["sparse"])
        graph = Graph(x, edges["index"], edges.get("weight"), fields=decode_fields(saved))
        edits = GraphEdits(**saved.group("edits"))
        return {"original": graph, "edits": edits, "feature_names": names}
