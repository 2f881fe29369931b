"""Putting a model's standard layers on the fast path.

`accelerate` gives layers of a model new methods that use the same parameters. A layer keeps its
own code whenever it is called with other edges than the graph's, or in a way not covered here.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch_geometric.nn as pyg
from torch import Tensor, nn

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.bipartite import Bipartite
from fastgda.graph.features import built, linear
from fastgda.graph.hops import Hop
from fastgda.graph.neighbours import Neighbours
from fastgda.models import convolutions
from fastgda.models.convolutions import NextHop
from fastgda.models.one_hop import one_hop
from fastgda.models.paths import FAST
from fastgda.models.smoothing import Smoothing
from fastgda.scale import batches
from fastgda_kernels.messages import MOST_FEATURES

_MOST_RELATIONS = 16  # each takes a row for every node


class Edges(NamedTuple):
    """The edges of a call: what the model is given, and how its layers reach the real ones."""

    edge_index: Tensor
    next_hop: NextHop
    weight_for: Callable[[Tensor | None], Tensor | None]  # from the weights that a layer is given
    whole: Adjacency | None  # unless the graph is divided


@dataclass
class Binding:
    edges: Edges | None = None  # of the call in progress
    declined: dict[int, str] = field(default_factory=dict)  # why, by the id of a covered layer


class Form(NamedTuple):
    """The fast form of a class of layer."""

    function: Callable[..., Tensor]
    carried: str = "edge_weight"  # the argument that follows `edge_index`
    aggregations: tuple[str, ...] = ("add", "sum")
    method: str = "forward"  # that it replaces
    is_divisible: bool = True  # if not, the layer runs its own code on a divided graph


_WITH_MEAN = ("add", "sum", "mean")
_FORMS: dict[type, Form] = {
    pyg.GCNConv: Form(convolutions.gcn),
    pyg.GINConv: Form(convolutions.gin),
    pyg.SGConv: Form(convolutions.sgc),
    pyg.APPNP: Form(convolutions.appnp),
    pyg.SAGEConv: Form(convolutions.gather, aggregations=_WITH_MEAN, method="propagate"),
    pyg.GraphConv: Form(convolutions.gather, aggregations=_WITH_MEAN, method="propagate"),
    pyg.GATConv: Form(convolutions.gat, "edge_attr"),
    pyg.GATv2Conv: Form(convolutions.gatv2, "edge_attr", is_divisible=False),
    pyg.TransformerConv: Form(convolutions.transformer, "edge_attr", is_divisible=False),
    pyg.GINEConv: Form(convolutions.gine, "edge_attr", is_divisible=False),
    pyg.RGCNConv: Form(convolutions.rgcn, "edge_type", _WITH_MEAN, is_divisible=False),
}


def accelerate(model: nn.Module, binding: Binding) -> None:
    for layer in model.modules():
        # Exact types only: a subclass may compute something else.
        if type(layer) in (nn.Linear, pyg.Linear):
            layer.forward = partial(_linear, layer)
        elif isinstance(layer, pyg.MessagePassing | Smoothing):
            whole = None if _obstacle(layer) else _FORMS[type(layer)]
            divided = Form(_smooth if type(layer) is Smoothing else _in_one_hop)
            divided = whole if whole and whole.is_divisible else divided
            own = getattr(layer, divided.method)
            vars(layer)[divided.method] = partial(_route, layer, binding, whole, divided, own)


def are_divisible(model: nn.Module) -> bool:
    """Whether the layers that are fast on a whole graph are so on a divided one too."""
    return all(_FORMS[kind].is_divisible for kind in {*map(type, model.modules())} & {*_FORMS})


def layer_paths(model: nn.Module, binding: Binding, obstacle: str | None) -> dict[str, str]:
    """After a call: for each message-passing layer, `FAST` or why it ran its own code."""
    return {
        f"{name or 'model'} ({type(layer).__name__})": _obstacle(layer)
        or obstacle
        or binding.declined.get(id(layer), FAST)
        for name, layer in model.named_modules()
        if isinstance(layer, pyg.MessagePassing)
    }


def _obstacle(layer: Any) -> str | None:
    if (form := _FORMS.get(type(layer))) is None:
        return "there is no fast form of its class"
    if layer.flow != "source_to_target" or layer.aggr not in form.aggregations:
        return "there is no fast form of its aggregation or flow"
    if getattr(layer, "lin_src", None) is not None:
        return "it takes two kinds of node"
    if type(layer) is pyg.GINEConv and layer.lin is None:
        return "it has no edge_dim"
    if getattr(layer, "lin_edge", None) and getattr(layer, "fill_value", "mean") != "mean":
        return "there is no fast form of its fill_value"
    if type(layer) is pyg.RGCNConv and (layer.num_blocks or layer.num_relations > _MOST_RELATIONS):
        return f"it has blocks, or over {_MOST_RELATIONS} relations"
    return None


def _route(
    layer: Any, binding: Binding, whole: Any, divided: Any, own: Any, /, *args: Any, **kwargs: Any
) -> Tensor:
    edges = binding.edges
    if edges is None or (form := divided if edges.whole is None else whole) is None:
        return own(*args, **kwargs)
    leading = ("edge_index",) if form.method == "propagate" else ("x", "edge_index")
    given = dict(zip((*leading, form.carried, "size", "other"), args, strict=False)) | kwargs
    x, edge_index, carried = (given.pop(name, None) for name in ("x", "edge_index", form.carried))
    if form.function is _in_one_hop:
        given.pop("edge_attr", None)  # PyG's stock models pass the weights under both names
    x, targets = x if isinstance(x, tuple) and form.method == "propagate" else (x, x)
    if form.carried == "edge_attr" and carried is not None:
        is_read = type(layer) is not pyg.GATConv or layer.lin_edge is not None
        carried = (carried[:, None] if carried.dim() == 1 else carried) if is_read else None

    is_plain = isinstance(x, Tensor) and x.dim() == 2 and x.is_floating_point()
    if not is_plain or any(isinstance(each, Tensor) or each for each in given.values()):
        refusal = "further arguments, or two kinds of node"
    elif edge_index is edges.edge_index:
        if not (refusal := _unfit(layer, form, carried, edges)):
            carried = edges.weight_for(carried) if form.carried == "edge_weight" else carried
            return form.function(layer, x, edges.next_hop, carried)
    elif form.method == "propagate" and (links := _relation(edges, edge_index, x, targets)):
        return form.function(layer, x, lambda: Hop(links), carried, len(targets))
    else:
        refusal = "one relation's edges, or edges that the model made"
    binding.declined[id(layer)] = f"it is given {refusal}"
    return own(*args, **kwargs)


def _unfit(layer: Any, form: Form, carried: Tensor | None, edges: Edges) -> str:
    """Why the form cannot take what the edges carry, if it cannot."""
    if form.carried == "edge_type":
        own = edges.whole.fields.of_edges.values() if edges.whole else ()
        return "" if any(carried is each for each in own) else "edge types that the model made"
    if carried is None:
        return "no edge features" * (type(layer) is pyg.GINEConv)
    if form.carried == "edge_weight":
        return "further arguments" * (carried.dim() != 1)
    has_map = getattr(layer, "lin" if type(layer) is pyg.GINEConv else "lin_edge") is not None
    if not has_map or carried.requires_grad or carried.shape[1] > MOST_FEATURES:
        return f"edge features that are learnt, or over {MOST_FEATURES} of them"
    return ""


def _relation(edges: Edges, edge_index: Any, x: Tensor, targets: Any) -> Any:
    """The index of one of a typed graph's relations, or None for other edges."""
    links = getattr(edges.whole and edges.whole.fields, "links", {}).values()
    if edges.whole is None or targets is None or not any(edge_index is each for each in links):
        return None
    sizes = len(x), len(targets)
    make = partial(Bipartite, edge_index, *sizes, edges.whole.dtype)
    return edges.whole.derived(edge_index, *sizes, make=make)


def _linear(layer: Any, input: Tensor) -> Tensor:
    return linear(input, layer.weight, layer.bias)


def _smooth(layer: Smoothing, x: Tensor, hop: NextHop, weight: Tensor | None) -> Tensor:
    def step(edges: Adjacency, scores: Tensor) -> Tensor:
        scores = batches.resident(scores)
        return Neighbours(edges.edge_index, weight, scores).smooth(scores, layer.restart)

    return hop().run(step, lambda: (x,))


def _in_one_hop(layer: Any, x: Tensor, hop: NextHop, weight: Tensor | None) -> Tensor:
    return hop().run(partial(one_hop, layer, weight), lambda: (built(x),))
