"""Learning what a model is by running it on a tiny graph."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from fastgda.graph.graph import Graph
from fastgda.models.predictor import Predictor

_NODES, _EDGES = 48, 200
_FAILURES = (RuntimeError, TypeError, IndexError, ValueError, AttributeError, AssertionError)
_KEEPS_VALUES = ("Squeeze", "View", "Reshape", "Select", "Slice", "Clamp", "Clone", "ToCopy")


class Tap(NamedTuple):
    """Where the embedding is: at the input or the output of a named layer."""

    layer: str
    is_input: bool


class Findings(NamedTuple):
    gives_probabilities: bool
    tap: Tap | None  # None: the model has no hidden layer to read


def tiny_graph(graph: Graph, device: torch.device, dtype: torch.dtype) -> Graph:
    """Some of the graph's features, on random edges with loops, repeats and isolated nodes."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.randint(graph.num_nodes, (_NODES,), generator=generator).to(graph.x.device)
    edge_index = torch.randint(2, _NODES, (2, _EDGES), generator=generator).to(device)
    edge_index[:, 0] = _NODES - 1  # some models count the nodes from the edges
    edge_index = edge_index[:, edge_index[1].argsort(stable=True)]  # and some need them sorted
    x = graph.x.index_select(0, rows).to_dense().to(device, dtype)
    if graph.edge_weight is None:
        return Graph(x, edge_index)
    # Loops get one weight: which of two on a node counts is not defined on a GPU.
    weight = (0.5 + torch.rand(_EDGES, generator=generator)).to(x)
    return Graph(x, edge_index, weight.masked_fill(edge_index[0] == edge_index[1], 2))


def examine(predictor: Predictor, tiny: Graph, embedding: str | None) -> Findings:
    """Check that the model can score this graph, and find its embedding."""
    names = dict(predictor.model.named_modules())
    if embedding is not None and embedding not in names:
        raise ValueError(
            f"embedding={embedding!r} is not among the model's layers: {list(names)[1:]}"
        )
    layers = (
        {embedding: names[embedding]} if embedding is not None else dict(_layers(predictor.model))
    )
    calls: list[tuple[str, Any, Any]] = []
    with ExitStack() as hooks:
        for name, layer in layers.items():

            def record(_: Any, args: Any, kwargs: Any, output: Any, name: str = name) -> None:
                calls.append((name, first_input(args, kwargs), output))

            hooks.enter_context(layer.register_forward_hook(record, with_kwargs=True))
        out = _checked_output(predictor, tiny)
    tap = _find_tap(calls, out) if embedding is None else Tap(embedding, False)
    if embedding is not None and not (calls and _is_node_matrix(calls[-1][2])):
        raise ValueError(f"embedding={embedding!r} must name a layer that gives a row per node")
    return Findings(_are_probabilities(out), tap)


def refuse_edge_data(predictor: Predictor, graph: Graph, tiny: Graph) -> None:
    """A model that reads the graph's `edge_attr` or `edge_type` would be scored without it."""
    if graph.num_edges == 0:
        return
    edges = torch.arange(_EDGES) * graph.num_edges // _EDGES
    weight = None if graph.edge_weight is None else graph.edge_weight[edges].to(tiny.x)

    def output(**others: Tensor) -> Tensor | None:
        with suppress(*_FAILURES), torch.random.fork_rng([]):
            return predictor.raw_output(*copies(tiny.x, tiny.edge_index, weight), **others)
        return None

    for name, values in graph.edge_data.items():
        given = output(**{name: values[edges % len(values)].to(tiny.x.device)})
        if isinstance(given, Tensor) and ((bare := output()) is None or not agree(bare, given)):
            raise ValueError(
                f"the model reads the graph's {name}, but edges can only carry an edge_weight; "
                f"if {name} is a weight for each edge, set graph.edge_weight = graph.{name}"
            )


def copies(*inputs: Tensor | None) -> list[Any]:
    return [None if tensor is None else tensor.clone() for tensor in inputs]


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


def _checked_output(predictor: Predictor, tiny: Graph) -> Tensor:
    try:
        out = predictor.raw_output(*copies(tiny.x, tiny.edge_index, tiny.edge_weight))
    except _FAILURES as error:
        width, expected = tiny.x.shape[1], _input_width(predictor.model)
        if expected not in (None, width):
            cause = f"wrong feature width: the model takes {expected} features and x has {width}"
        else:
            cause = f"model(x, edge_index) failed on nodes with {width} features: {error}"
        raise ValueError(cause) from error
    if not isinstance(out, Tensor) or out.dim() not in (1, 2) or len(out) != _NODES:
        found = f"shape {tuple(out.shape)}" if isinstance(out, Tensor) else type(out).__name__
        raise ValueError(f"the model must return one row of scores per node, not {found}")
    return out


def _input_width(model: nn.Module) -> int | None:
    sizes = (
        getattr(m, name, None) for m in model.modules() for name in ("in_channels", "in_features")
    )
    matrices = (p.shape[1] for p in model.parameters() if p.dim() == 2)
    return next(
        (size for size in sizes if isinstance(size, int) and size > 0), next(matrices, None)
    )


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


def _are_probabilities(out: Tensor) -> bool:
    if out.numel() > _NODES:
        return bool((out >= 0).all() and (out.sum(1) - 1).abs().max() < 1e-4)
    if not 0 <= out.min() <= out.max() <= 1:
        return False
    # One column in [0, 1] may be either, so ask what computed it.
    step = out.grad_fn
    while step is not None and any(word in step.name() for word in _KEEPS_VALUES):
        step = step.next_functions[0][0]
    return step is None or step.name().startswith(("Sigmoid", "Softmax", "ExpBackward"))
