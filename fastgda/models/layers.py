"""Standard layers on the fast kernels.

`accelerate` gives layers of a model new methods that use the same parameters. A layer keeps its
own code whenever it is called with other edges than the bound ones, or in a way not covered here.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.features import built, linear, mixed
from fastgda.graph.hops import Hop
from fastgda.graph.neighbours import Neighbours
from fastgda.models.one_hop import one_hop
from fastgda.models.smoothing import Smoothing
from fastgda.scale import batches

FAST = "fast"


class Edges(NamedTuple):
    """The edges of a call: what the model is given, and how its layers reach the real ones."""

    edge_index: Tensor
    next_hop: Callable[[], Hop]
    weight_for: Callable[[Tensor | None], Tensor | None]  # from the weights that a layer is given
    is_divided: bool


@dataclass
class Binding:
    edges: Edges | None = None  # of the call in progress
    declined: dict[int, str] = field(default_factory=dict)  # why, by the id of a covered layer


def accelerate(model: nn.Module, binding: Binding) -> None:
    for layer in model.modules():
        # Exact types only: a subclass may compute something else.
        if type(layer) in (nn.Linear, pyg.Linear):
            layer.forward = partial(_linear, layer)
        elif _obstacle(layer) is None:
            name, method, _ = _CONVOLUTIONS[type(layer)]
            setattr(
                layer, name, partial(_route, layer, binding, method, name, getattr(layer, name))
            )
        elif isinstance(layer, pyg.MessagePassing | Smoothing):
            method = _smooth if type(layer) is Smoothing else _other
            route = partial(_route_if_divided, layer, binding, method, layer.forward)
            vars(layer)["forward"] = route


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
    if type(layer) not in _CONVOLUTIONS:
        return "there is no fast form of its class"
    if layer.flow != "source_to_target" or layer.aggr not in _CONVOLUTIONS[type(layer)][2]:
        return "there is no fast form of its aggregation or flow"
    if any(getattr(layer, name, None) is not None for name in ("lin_edge", "lin_src")):
        return "it takes edge features, or two kinds of node"
    return None


def _route(
    layer: Any, binding: Binding, fast: Any, name: str, own: Any, /, *args: Any, **kwargs: Any
) -> Tensor:
    leading = ("edge_index",) if name == "propagate" else ("x", "edge_index")
    given = dict(zip((*leading, "edge_weight", "size", "other"), args, strict=False)) | kwargs
    x, edge_index = given.pop("x", None), given.pop("edge_index", None)
    weight = given.pop("edge_weight", None)
    given.pop("edge_attr", None)  # attention without edge features ignores it
    if isinstance(x, tuple) and name == "propagate":
        x = x[0]
    edges, has_more = binding.edges, any(isinstance(v, Tensor) or v for v in given.values())
    is_plain = isinstance(x, Tensor) and x.dim() == 2 and (weight is None or weight.dim() == 1)
    if edges is None or edge_index is not edges.edge_index or has_more or not is_plain:
        if edges is not None:
            is_ours = edge_index is edges.edge_index
            what = (
                "further arguments"
                if is_ours
                else "one relation's edges, or edges that the model made"
            )
            binding.declined[id(layer)] = f"it is given {what}"
        return own(*args, **kwargs)
    return fast(layer, x, edges.next_hop, edges.weight_for(weight))


def _route_if_divided(
    layer: Any, binding: Binding, method: Any, own: Any, /, *args: Any, **kwargs: Any
) -> Tensor:
    if binding.edges is None or not binding.edges.is_divided:
        return own(*args, **kwargs)
    return _route(layer, binding, method, "forward", own, *args, **kwargs)


def _linear(layer: Any, input: Tensor) -> Tensor:
    return linear(input, layer.weight, layer.bias)


def _gcn(layer: Any, x: Tensor, hop: Callable[[], Hop], weight: Tensor | None) -> Tensor:
    def weighting(edges: Adjacency) -> Tensor:
        if not layer.normalize:
            return edges.summing(weight)
        return edges.symmetric(weight, layer.add_self_loops, 2.0 if layer.improved else 1.0)

    return linear(mixed(hop(), weighting, x), layer.lin.weight, layer.bias)


def _gin(layer: Any, x: Tensor, hop: Callable[[], Hop], _: Tensor | None) -> Tensor:
    return layer.nn(mixed(hop(), lambda edges: edges.summing(loop=1 + layer.eps), x))


def _gat(layer: Any, x: Tensor, hop: Callable[[], Hop], _: Tensor | None) -> Tensor:
    def inputs() -> tuple[Tensor, Tensor]:
        # One product gives each head's score for a node as a source and as a target.
        attention = [torch.block_diag(*side[0]) for side in (layer.att_src, layer.att_dst)]
        return (hidden := layer.lin(x)), linear(hidden, torch.cat(attention))

    def step(edges: Adjacency, hidden: Tensor, sides: Tensor) -> Tensor:
        rows, (as_source, as_target) = edges.pattern.rows, batches.resident(sides).chunk(2, 1)
        scores = edges.at_sources(as_source) + rows.spread(as_target)
        present = edges.looped() if layer.add_self_loops else edges.summing()
        shares = rows.softmax(F.leaky_relu(scores, layer.negative_slope), present[:, None])
        return edges.aggregate(F.dropout(shares, layer.dropout, layer.training), hidden)

    out = hop().run(step, inputs)
    out = out if layer.concat else out.unflatten(1, (layer.heads, -1)).mean(1)
    out = out if layer.bias is None else out.add_(layer.bias)
    return out if layer.res is None else out + layer.res(x)


def _sgc(layer: Any, x: Tensor, hop: Callable[[], Hop], weight: Tensor | None) -> Tensor:
    for _ in range(layer.K):
        x = mixed(hop(), lambda edges: edges.symmetric(weight, layer.add_self_loops), x)
    return layer.lin(x)


def _appnp(layer: Any, x: Tensor, hop: Callable[[], Hop], weight: Tensor | None) -> Tensor:
    def step(edges: Adjacency, home: Tensor) -> Tensor:
        loops, out = layer.add_self_loops, home
        entries = edges.symmetric(weight, loops) if layer.normalize else edges.summing(weight)
        for _ in range(layer.K):
            entries = F.dropout(entries, layer.dropout, layer.training)
            walked = edges.aggregate(entries, out)
            out = batches.by_rows(partial(torch.lerp, weight=layer.alpha), walked, home)
        return out

    return hop().run(step, lambda: (built(x),))


def _gather(layer: Any, x: Tensor, hop: Callable[[], Hop], weight: Tensor | None) -> Tensor:
    weighting = Adjacency.averaging if layer.aggr == "mean" else Adjacency.summing
    return mixed(hop(), lambda edges: weighting(edges, weight), x)


def _smooth(layer: Smoothing, x: Tensor, hop: Callable[[], Hop], weight: Tensor | None) -> Tensor:
    def step(edges: Adjacency, scores: Tensor) -> Tensor:
        scores = batches.resident(scores)
        return Neighbours(edges.edge_index, weight, scores).smooth(scores, layer.restart)

    return hop().run(step, lambda: (x,))


def _other(layer: Any, x: Tensor, hop: Callable[[], Hop], weight: Tensor | None) -> Tensor:
    return hop().run(partial(one_hop, layer, weight), lambda: (built(x),))


_SUM = ("add", "sum")
# The method to replace, its replacement, and the aggregations that this covers.
_CONVOLUTIONS: dict[type, tuple[str, Callable[..., Tensor], tuple[str, ...]]] = {
    pyg.GCNConv: ("forward", _gcn, _SUM),
    pyg.GINConv: ("forward", _gin, _SUM),
    pyg.GATConv: ("forward", _gat, _SUM),
    pyg.SGConv: ("forward", _sgc, _SUM),
    pyg.APPNP: ("forward", _appnp, _SUM),
    pyg.SAGEConv: ("propagate", _gather, (*_SUM, "mean")),
    pyg.GraphConv: ("propagate", _gather, (*_SUM, "mean")),
}
