"""Learning what is inside a model by running it on a tiny graph."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from fastgda.graph.graph import Graph, fields_on
from fastgda.models.convention import Unscored, answers, are_same, fresh_inputs
from fastgda.models.outputs import history
from fastgda.models.predictor import Predictor, Wrapper

_NODES, _EDGES = 48, 200
_EXACT_CODES = 2**24


class Tap(NamedTuple):
    """Where the embedding is: at the input or the output of a named layer."""

    layer: str
    is_input: bool


def tiny_graph(
    graph: Graph, device: torch.device, dtype: torch.dtype, nodes: int = _NODES, edges: int = _EDGES
) -> Graph:
    """Some of the graph's features, on random edges with loops, repeats and isolated nodes."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(graph.num_nodes, (nodes,), generator=generator).to(graph.x.device)
    edge_index = torch.randint(2, nodes, (2, edges), generator=generator).to(device)
    edge_index[:, 0] = nodes - 1  # some models count the nodes from the edges
    edge_index = edge_index[:, edge_index[1].argsort(stable=True)]  # and some need them sorted
    x = graph.x.index_select(0, rows).to_dense().to(device, dtype)
    fields = fields_on(graph.fields.made_up(rows, edge_index), device, dtype)
    if graph.edge_weight is None:
        return Graph(x, edge_index, fields=fields)
    # Loops get one weight: which of two on a node counts is not defined on a GPU.
    weight = (0.5 + torch.rand(edges, generator=generator)).to(x)
    weight = weight.masked_fill(edge_index[0] == edge_index[1], 2)
    return Graph(x, edge_index, weight, fields=fields)


def find_embedding(predictor: Predictor, tiny: Graph, embedding: str | None) -> Tap | None:
    """None if the model has no hidden layer to read."""
    names = dict(predictor.model.named_modules())
    if embedding is not None and embedding not in names:
        raise ValueError(
            f"embedding={embedding!r} is not among the model's layers: {list(names)[1:]}"
        )
    layers = dict(_layers(predictor.model)) if embedding is None else {embedding: names[embedding]}
    calls: list[tuple[str, Any, Any]] = []
    with ExitStack() as hooks:
        for name, layer in layers.items():

            def record(_: Any, args: Any, kwargs: Any, output: Any, name: str = name) -> None:
                calls.append((name, first_input(args, kwargs), output))

            hooks.enter_context(layer.register_forward_hook(record, with_kwargs=True))
        out = predictor.raw_output(fresh_inputs(predictor, tiny))
    for key in predictor.convention.part:
        out = out[key]
    kind = tiny.fields.node_type
    calls = [(name, of_type(given, kind), of_type(made, kind)) for name, given, made in calls]
    if kind is not None and out.grad_fn is not None:  # other types have layers of their own
        behind = history(out)
        calls = [each for each in calls if getattr(each[2], "grad_fn", None) in behind]
    tap = _find_tap(calls, out) if embedding is None else Tap(embedding, False)
    if embedding is not None and not (calls and _is_node_matrix(calls[-1][2])):
        raise ValueError(f"embedding={embedding!r} must name a layer that gives a row per node")
    return tap


def fields_read(predictor: Predictor, tiny: Graph, touched: set[str]) -> list[str]:
    """Those that the model touches or misses. PyG's layers touch edge features that they ignore."""
    names = tiny.fields.tensor_names()
    expected = answers(predictor, tiny) if names else None
    for name in [*names]:
        if name not in touched or name == "edge_attr":
            rest = tiny.fields.only([other for other in names if other != name])
            if are_same(answers(predictor, replace(tiny, fields=rest)), expected):
                names.remove(name)
    return names


@torch.no_grad()
def refuse_rounding(predictor: Predictor, graph: Graph, tiny: Graph) -> None:
    """Methods work on `x` in the model's type, which must not lose what the model reads."""
    own = predictor.model.predictor if isinstance(predictor.model, Wrapper) else predictor
    has_codes = "int" in (own.convention.codes or "")
    is_lost = has_codes and bool(graph.x.to_dense().abs().max() > _EXACT_CODES)
    if not is_lost and graph.x.is_floating_point():
        exact = Predictor(
            predictor.model, predictor.call, **predictor.config | {"codes": "float64"}
        )
        found = answers(exact, replace(tiny, x=tiny_graph(graph, tiny.device, graph.x.dtype).x))
        rounded = None if found is None else answers(predictor, tiny)
        if found is not None and rounded is not None:
            is_lost = not agree(rounded, found.to(rounded))
    if is_lost:
        raise Unscored("the model reads more digits of x than its own type holds")


def of_type(value: Any, node_type: str | None) -> Any:
    """The scored nodes' part of what a layer takes or gives."""
    if node_type is None:
        return value
    if isinstance(value, tuple) and len(value) == 2:  # the sources and the targets of a relation
        return value[1]
    return value.get(node_type) if isinstance(value, dict) else value


def agree(actual: Tensor, expected: Tensor) -> bool:
    """Equal but for rounding, judged against how much the scores vary between nodes."""
    scale = (expected - expected.mean(0)).abs().max() + 1e-2 * expected.abs().max()
    return actual.shape == expected.shape and bool((actual - expected).abs().max() <= 2e-3 * scale)


def first_input(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs.get("x", kwargs.get("input"))


def _layers(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The layers that hold a matrix. A convolution counts as one, whatever is inside it."""
    for name, child in module.named_children():
        if isinstance(child, torch.jit.ScriptModule):
            continue
        whole = isinstance(child, MessagePassing)
        if any(p.dim() > 1 for p in child.parameters(recurse=whole)):
            yield prefix + name, child
        else:
            yield from _layers(child, f"{prefix}{name}.")


def _find_tap(calls: list[tuple[str, Any, Any]], out: Tensor) -> Tap | None:
    if not calls:
        return None
    name, given, returned = calls[-1]
    if _is_node_matrix(returned) and returned.numel() != out.numel():
        return Tap(name, False)  # the model's own code turns this into scores
    # An input without a gradient is the raw features, which no step could move.
    return Tap(name, True) if _is_node_matrix(given) and given.requires_grad else None


def _is_node_matrix(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dim() == 2 and len(value) == _NODES
