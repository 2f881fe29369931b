"""Finding a model's calling convention by trying it on a graph. What is in doubt is refused."""

from collections.abc import Iterator
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from io import StringIO
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fastgda.graph.graph import Graph
from fastgda.io.names import listed
from fastgda.models.copying import unwrapped
from fastgda.models.outputs import candidates, kind_of, needs_history, scores_in
from fastgda.models.predictor import Call, Inputs, OutputKind, Predictor, Wrapper
from fastgda.models.signature import ONES
from fastgda.torch_internals import tree_leaves

_NEVER_MEANT = ("train_mask", "val_mask", "test_mask", "ptr", "given_labels")
_USE_CALL = "say how to call it with call=, as in call=lambda model, g: model(g.x, g.edge_index)"


class Stated(NamedTuple):
    """What the user says of a model."""

    call: Call | None = None
    output: OutputKind | None = None
    node_type: str | None = None

    def completed_by(self, model: Any) -> "Stated":
        """An adapted model remembers what was said of its base."""
        if self.output not in (None, *get_args(OutputKind)):
            raise ValueError(
                f"output must be one of {listed(get_args(OutputKind))}, not {self.output!r}"
            )
        if not isinstance(model := unwrapped(model), Wrapper):
            return self
        own = model.predictor
        if own.takes == "call" and not (self.call or own.call):
            raise ValueError("this model was adapted with call=; give the same function")
        return Stated(
            self.call or own.call,
            self.output or own.convention.output,
            self.node_type or own.convention.node_type,
        )


class Unscored(ValueError):
    """The model does not give scores for this graph."""


class Examined(NamedTuple):
    predictor: Predictor
    scores: Tensor  # as the model gave them
    touched: set[str]  # the fields that any operation read


def fresh_inputs(predictor: Predictor, graph: Graph) -> Inputs:
    """Copies, since a model may write to them."""
    x, edge_index, weight = graph.x.clone(), graph.edge_index.clone(), graph.edge_weight
    weight = None if weight is None else weight.clone()
    return predictor.typed(Inputs(x, edge_index, weight, graph.fields.mapped(Tensor.clone)))


def odd_type(graph: Graph, dtype: torch.dtype) -> torch.dtype | None:
    """That of `x`, if a model that works in `dtype` might need it as it is."""
    own = graph.x.dtype
    return own if not own.is_floating_point or own.itemsize > dtype.itemsize else None


def examined(
    model: nn.Module, graph: Graph, stated: Stated, rows: set[int], codes: torch.dtype | None
) -> Examined:
    """`model` must give so many `rows`. `codes` is the type of the user's `x`, if it is odd."""
    predictor, out, touched = _first_that_runs(model, graph, stated, codes)
    if not torch.is_grad_enabled() and needs_history(out):
        with torch.enable_grad():
            out = predictor.raw_output(fresh_inputs(predictor, graph))
    try:
        part, scores = scores_in(out, rows, graph.fields.node_type)
    except LookupError as error:
        raise Unscored(*error.args) from None
    if isinstance(model, Wrapper):
        kind = False, model.predictor.convention.is_multilabel
    else:
        kind = kind_of(scores, stated.output)
    predictor.convention = replace(
        predictor.convention,
        part=part,
        gives_probabilities=kind[0],
        is_multilabel=kind[1],
        output=stated.output,
        node_type=graph.fields.node_type,
    )
    _refuse_open_arguments(predictor, graph, scores)
    return Examined(predictor, scores, touched)


def with_order(predictor: Predictor, graph: Graph) -> Predictor:
    """It remembers the order of its tensors, for a graph with only the fields that it reads."""
    names = [*dict.fromkeys(["x", "edge_index", *graph.fields.tensor_names()])]
    if graph.edge_weight is not None and predictor.weights_it_gets(graph.fields):
        names.insert(2, "edge_weight")
    if predictor.takes == "tensors":
        own = predictor.signature.sources(names).values()
        names = [*dict.fromkeys([*(name for name in own if name != ONES), *names])]
    predictor.convention = replace(predictor.convention, order=tuple(names))
    return predictor


def answers(predictor: Predictor, graph: Graph, **extra: Any) -> Tensor | None:
    """The model's scores, or None if it fails. Any random draws are the same each time."""
    quiet = redirect_stderr(StringIO())  # torch.fx prints its errors
    with suppress(Exception), quiet, torch.random.fork_rng([]):
        out = predictor.raw_output(fresh_inputs(predictor, graph), **extra)
        return dict(candidates(out))[tuple(predictor.convention.part)]
    return None


def are_same(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None or first.shape != second.shape:
        return False
    return torch.allclose(first, second.to(first), 1e-5, 1e-6, equal_nan=True)


def run_on(model: nn.Module, graph: Graph, stated: Stated) -> Any:
    """What the model returns, whatever that is."""
    return _first_that_runs(model, graph, stated, None)[1]


class _Watch(TorchFunctionMode):
    """Notes which tensors any operation is given."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.update(map(id, tree_leaves((args, kwargs))))
        return func(*args, **(kwargs or {}))


def _first_that_runs(
    model: nn.Module, graph: Graph, stated: Stated, codes: torch.dtype | None
) -> tuple[Predictor, Any, set[str]]:
    failures: list[tuple[Predictor, Exception]] = []
    for way in _ways(model, graph, stated):
        found = []
        for integers in [None] if codes is None else [None, str(codes).removeprefix("torch.")]:
            predictor = Predictor(model, stated.call, codes=integers, **way)
            inputs = fresh_inputs(predictor, graph)
            try:
                with torch.random.fork_rng([]), _Watch() as watch:
                    out = predictor.raw_output(inputs)
            except (MemoryError, torch.OutOfMemoryError):
                raise
            except Exception as error:  # the user's own code
                failures.append((predictor, error))
                continue
            entries = inputs.fields.entries()
            found.append((predictor, out, {e.name for e in entries if id(e.value) in watch.seen}))
        if found:  # with integers as the user has them, unless real numbers give the same
            pairs = zip(*(candidates(each[1]) for each in (found[0], found[-1])), strict=False)
            return found[0] if all(are_same(a[1], b[1]) for a, b in pairs) else found[-1]
    predictor, cause = failures[codes is not None]
    raise Unscored(_explained(predictor, graph, cause)) from cause


def _ways(model: nn.Module, graph: Graph, stated: Stated) -> Iterator[dict[str, Any]]:
    if isinstance(model, Wrapper) or stated.call is not None:
        yield {"takes": "inputs" if isinstance(model, Wrapper) else "call", "copies_weights": False}
        return
    signature = Predictor(model).signature
    for takes in signature.takes:
        if takes == "tensors" and signature.takes_keywords:
            names = _spare_fields(signature.sources(_names(graph)).values(), graph)
            for keywords in names, [name for name in names if name.startswith("edge_")]:
                yield {"takes": takes, "keywords": tuple(keywords)}
        yield {"takes": takes, "copies_weights": False}
        if takes == "data" and graph.edge_weight is not None:
            yield {"takes": takes, "copies_weights": True}


def _refuse_open_arguments(predictor: Predictor, graph: Graph, scores: Tensor) -> None:
    """An argument that gets nothing must not be one that would read a field that goes nowhere."""
    if predictor.takes != "tensors":
        return
    signature, names = predictor.signature, _names(graph)
    sources = signature.sources(names)
    spare = _spare_fields([*sources.values(), *predictor.convention.keywords], graph)
    spare = [name for name in spare if name not in _NEVER_MEANT]
    arguments = signature.unfilled(names, required=False)
    arguments += [argument for argument, name in sources.items() if name == ONES]
    if "edge_weight" in arguments and "edge_attr" in sources.values():  # PyG's GCN takes it unread
        bare = replace(graph, fields=graph.fields.only({*names} - {"edge_attr"}))
        spare += ["edge_attr"] * are_same(answers(predictor, bare), answers(predictor, graph))
    for argument in arguments:
        for name in (name for name in spare if _may_be_meant(argument, name, graph)):
            inputs = fresh_inputs(predictor, graph)
            value = inputs.fields.named(*inputs[:2]).get(name, inputs.edge_weight)
            with torch.no_grad():
                other = answers(predictor, graph, **{argument: value})
                has_run = other is not None and other.shape == scores.shape
                if has_run and not are_same(other, answers(predictor, graph)):
                    raise ValueError(
                        f"the model's argument {argument} may be meant for the graph's {name}; "
                        f"give them one name, or {_USE_CALL}"
                    )


def _may_be_meant(argument: str, name: str, graph: Graph) -> bool:
    """PyG's usual arguments say what they are for."""
    if argument in ("edge_weight", "edge_attr") and name in graph.fields.of_edges:
        return graph.fields.of_edges[name].is_floating_point() and "time" not in name
    return argument not in ("batch", "batch_size", "num_nodes", "size")


def _names(graph: Graph) -> list[str]:
    names = [*graph.fields.named(graph.x, graph.edge_index)]
    return names + ["edge_weight"] * (graph.edge_weight is not None)


def _spare_fields(given: Any, graph: Graph) -> list[str]:
    names = graph.fields.tensor_names() + ["edge_weight"] * (graph.edge_weight is not None)
    return [name for name in names if name not in ("x", "edge_index", *given)]


def _explained(predictor: Predictor, graph: Graph, error: Exception) -> str:
    cause = f"{type(error).__name__}: {error}"
    if predictor.takes == "call":
        return f"call(model, graph) failed with {cause}"
    if predictor.takes == "inputs":
        assert isinstance(predictor.model, Wrapper)
        return _explained(predictor.model.predictor, graph, error)
    sources = predictor.signature.sources(names := _names(graph))
    lacking = predictor.signature.unfilled(names, required=True)
    width, expected = graph.x.shape[1], _input_width(predictor.model)
    is_plain = not graph.fields.node_type and not any(
        isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in predictor.model.modules()
    )
    if is_plain and width and expected not in (None, width) and not lacking and not graph.fields:
        return f"wrong feature width: the model takes {expected} features and x has {width}"
    lacking = lacking or [argument for argument, name in sources.items() if name == ONES]
    hint = ""
    if lacking and predictor.takes == "tensors":
        hint += f"; the graph has no field called {listed(lacking)}"
    if is_plain and expected not in (None, width):
        hint += f"; its first layer takes {expected} features"
    if predictor.takes == "data" and "None" in cause:
        hint += "; the labels y never reach a model"
    call = ", ".join(sources.values()) if predictor.takes == "tensors" else "graph"
    return f"model({call}) failed on nodes with {width} features ({cause}){hint}; {_USE_CALL}"


def _input_width(model: nn.Module) -> int | None:
    names = "in_channels", "in_features"
    sizes = (getattr(layer, name, None) for layer in model.modules() for name in names)
    widths = [size for size in sizes if isinstance(size, int) and size > 0]
    widths += [p.shape[1] for p in model.parameters() if p.dim() == 2]
    return next(iter(widths), None)
