"""An adapted model as a `torch.export` or ONNX program, which runs without fastgda."""

import warnings
from contextlib import redirect_stderr
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fastgda.graph.fields import Entry
from fastgda.graph.graph import Graph
from fastgda.graph.typed import TypedFields
from fastgda.io.atomic import atomic_write, check_output_file
from fastgda.models.convention import answers
from fastgda.models.copying import copied
from fastgda.models.foreign import Estimator, Scores
from fastgda.models.predictor import Inputs, Predictor, Wrapper
from fastgda.models.probe import agree, tiny_graph

_SIZES = [(48, 200), (61, 173)]  # nodes and edges of the graphs that it is traced and checked on


def export(
    model: nn.Module, graph: Graph, scores: Tensor, path: str | Path, overwrite: bool
) -> list[str]:
    """Returns the names of the program's inputs. `scores` stand in for an estimator."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".pt2", ".onnx"):
        raise ValueError(f"{path}: a program is exported as .pt2 or .onnx")
    if not isinstance(model, Wrapper):
        raise ValueError("a model that was fine-tuned on images cannot be exported")
    check_output_file(path, overwrite=overwrite)
    model = copied(model).cpu().eval()
    if isinstance(model.predictor.model, Estimator):
        graph, own = replace(graph, x=scores), model.predictor
        own.model, own.convention = Scores(), replace(own.convention, codes=None, takes="tensors")
        own.signature = Predictor(own.model).signature
    programs = [_Program(model, example) for example in _examples(model, graph)]
    program, names = programs[0], programs[0].names
    shapes = [
        {int("edge_index" in name): torch.export.Dim.AUTO} if each.dim() else None
        for name, each in zip(names, program.example, strict=True)
    ]
    with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()), torch.no_grad():
        try:
            exported = torch.export.export(
                program, program.example, dynamic_shapes=(tuple(shapes),), strict=False
            )
            other = programs[-1]
            if not agree(exported.module()(*other.example), other(*other.example)):
                raise RuntimeError("it gives other scores on a graph of another size")
        except Exception as error:  # the user's own code
            raise ValueError(
                f"torch cannot export this model: {str(error).splitlines()[0]}"
            ) from error
        exported.example_inputs = None if suffix == ".pt2" else exported.example_inputs  # real rows
        with atomic_write(path, overwrite=overwrite) as staged:
            if suffix == ".pt2":
                torch.export.save(exported, staged)
            else:
                onnx = torch.onnx.export(
                    exported, input_names=names, output_names=["logits"], verbose=False
                )
                assert onnx is not None
                onnx.save(staged, external_data=False)
    return names


class _Program(nn.Module):
    """It takes one tensor for each of `names`, in the order of the model's own arguments."""

    def __init__(self, model: Wrapper, graph: Graph) -> None:
        super().__init__()
        self.model, self._graph = model, graph
        convention, fields = model.predictor.convention, graph.fields
        scored = fields.node_type
        x = graph.x if convention.codes is None else graph.x.to(getattr(torch, convention.codes))
        entries = [Entry(scored or "nodes", "x", x)] if graph.x.shape[1] else []
        if scored is None:
            entries.append(Entry("edges", "edge_index", graph.edge_index))
        if graph.edge_weight is not None:
            entries.append(Entry("edges", "edge_weight", graph.edge_weight))
        entries += [each for each in fields.entries() if isinstance(each.value, Tensor)]
        order = [*convention.order, *(each.name for each in entries)]
        types = [*getattr(fields, "stores", ())]
        self._entries = sorted(
            entries,
            key=lambda e: (order.index(e.name), types.index(e.place) if e.place in types else 0),
        )
        self.example = tuple(each.value.to_dense().clone() for each in self._entries)
        self.names = [
            ".".join([name, *([place] if isinstance(place, str) else place)])
            if place in types
            else name
            for place, name, _ in self._entries
        ]

    def forward(self, *tensors: Tensor) -> Tensor:
        graph = self._graph
        given = [e._replace(value=value) for e, value in zip(self._entries, tensors, strict=True)]
        of_x = (graph.fields.node_type or "nodes") if graph.x.shape[1] else None
        places = {"x": of_x, "edge_index": "edges", "edge_weight": "edges"}
        core: Any = {e.name: e.value for e in given if places.get(e.name, ...) == e.place}
        rest = [each for each in given if places.get(each.name, ...) != each.place]
        constants = [each for each in graph.fields.entries() if not isinstance(each.value, Tensor)]
        fields = graph.fields.holding(rest + constants)
        if isinstance(fields, TypedFields):
            counts = {e.place: e.value.shape[0] for e in given if e.name == "x"}
            fields = replace(fields, sizes={**fields.sizes, **counts})
        rows = next((e.value.shape[0] for e in rest if e.place == "nodes"), graph.num_nodes)
        x = core["x"] if "x" in core else torch.zeros(rows, 0)
        inputs = Inputs(x, core.get("edge_index"), core.get("edge_weight"), fields)
        return self.model.logits(self.model.predictor.typed(inputs))


def _examples(model: Wrapper, graph: Graph) -> list[Graph]:
    """Two small graphs of different sizes or, if the model runs on no other, its own graph."""
    graph = replace(graph, fields=graph.fields.only(model.predictor.convention.order))
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
    ways = [graph.fields]
    if isinstance(graph.fields, TypedFields):
        others = graph.fields.sizes.keys() - {graph.fields.scored}
        lacks_x = any("x" not in graph.fields.stores[kind] for kind in others)
        ways = [*ways[lacks_x:], replace(graph.fields, keeps_others=True)]  # whose number is fixed
    for fields in ways:
        like = replace(graph, fields=fields)
        examples = [tiny_graph(like, torch.device("cpu"), dtype, *size) for size in _SIZES]
        if answers(model.predictor, examples[0]) is not None:
            return examples
    return [graph.to(torch.device("cpu"), dtype)]
