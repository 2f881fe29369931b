"""PyG's layers on the kernels. Each takes the layer, x, the next hop, and what the edges carry."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.bipartite import Bipartite
from fastgda.graph.features import built, linear, mixed
from fastgda.graph.hops import Hop
from fastgda.scale import batches
from fastgda_kernels.edges import Groups
from fastgda_kernels.messages import Messages

NextHop = Callable[[], Hop]


def gcn(layer: Any, x: Tensor, hop: NextHop, weight: Tensor | None) -> Tensor:
    def weighting(edges: Adjacency) -> Tensor:
        if not layer.normalize:
            return edges.summing(weight)
        return edges.symmetric(weight, layer.add_self_loops, 2.0 if layer.improved else 1.0)

    return linear(mixed(hop(), weighting, x), layer.lin.weight, layer.bias)


def gin(layer: Any, x: Tensor, hop: NextHop, _: Tensor | None) -> Tensor:
    return layer.nn(mixed(hop(), lambda edges: edges.summing(loop=1 + layer.eps), x))


def gine(layer: Any, x: Tensor, hop: NextHop, features: Tensor) -> Tensor:
    def step(edges: Adjacency, x: Tensor) -> Tensor:
        own = F.pad(features, (0, 0, 0, edges.num_nodes)), layer.lin.weight.T
        messages = Messages(edges.pattern, x, layer.lin.bias[None], *own, slope=0)
        return messages.summed(edges.summing()[:, None]).addcmul_(x, 1 + layer.eps)

    return layer.nn(hop().run(step, lambda: (built(x),)))


def gat(layer: Any, x: Tensor, hop: NextHop, features: Tensor | None) -> Tensor:
    def inputs() -> tuple[Tensor, Tensor]:
        # One product gives each head's score for a node as a source and as a target.
        attention = [torch.block_diag(*side[0]) for side in (layer.att_src, layer.att_dst)]
        return (hidden := layer.lin(x)), linear(hidden, torch.cat(attention))

    def step(edges: Adjacency, hidden: Tensor, sides: Tensor) -> Tensor:
        as_source, as_target = batches.resident(sides).chunk(2, 1)
        scores = edges.at_sources(as_source) + edges.pattern.rows.broadcast(as_target)
        if features is not None:
            attention = torch.block_diag(*layer.att_edge[0]) @ layer.lin_edge.weight
            scores = scores + linear(_with_loops(layer, edges, features), attention)
        shares = _attention(layer, edges, F.leaky_relu(scores, layer.negative_slope))
        return edges.aggregate(shares, hidden)

    return _finished(layer, hop().run(step, inputs), x)


def gatv2(layer: Any, x: Tensor, hop: NextHop, features: Tensor | None) -> Tensor:
    def inputs() -> tuple[Tensor, Tensor]:
        return (sources := layer.lin_l(x)), sources if layer.share_weights else layer.lin_r(x)

    def step(edges: Adjacency, sources: Tensor, targets: Tensor) -> Tensor:
        messages = Messages(edges.pattern, sources, targets, slope=layer.negative_slope)
        if features is not None:
            looped = _with_loops(layer, edges, features)
            messages = messages._replace(features=looped, matrix=layer.lin_edge.weight.T)
        scores = messages.scored(layer.att.flatten(1), layer.heads)
        return edges.aggregate(_attention(layer, edges, scores), sources)

    return _finished(layer, hop().run(step, inputs), x)


def transformer(layer: Any, x: Tensor, hop: NextHop, features: Tensor | None) -> Tensor:
    def step(edges: Adjacency, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        own: Any = {}
        if features is not None:
            padded = F.pad(features, (0, 0, 0, edges.num_nodes))
            own = {"features": padded, "matrix": layer.lin_edge.weight.T}
        scores = Messages(edges.pattern, keys, **own).scored(queries, layer.heads)
        shares = _attention(layer, edges, scores / layer.out_channels**0.5)
        if features is None:
            return edges.aggregate(shares, values)
        return Messages(edges.pattern, values, **own).summed(shares)

    out = hop().run(step, lambda: (layer.lin_query(x), layer.lin_key(x), layer.lin_value(x)))
    out = out if layer.concat else out.unflatten(1, (layer.heads, -1)).mean(1)
    if not layer.root_weight:
        return out
    if layer.lin_beta is None:
        return out + layer.lin_skip(x)
    root = layer.lin_skip(x)
    return out.lerp(root, layer.lin_beta(torch.cat([out, root, out - root], 1)).sigmoid())


def rgcn(layer: Any, x: Tensor, hop: NextHop, types: Tensor) -> Tensor:
    """One product gives each node a row for every relation and the root, and one sum picks them."""
    count, weight = layer.num_relations, layer.weight
    if layer.num_bases is not None:
        weight = (layer.comp @ weight.flatten(1)).view(count, *weight.shape[1:])
    weight = weight if layer.root is None else torch.cat([weight, layer.root[None]])

    def index(edges: Adjacency) -> tuple[Bipartite, Groups]:
        if len(types) and not 0 <= types.min() <= types.max() < count:
            raise ValueError(f"edge_type is out of range: the model has {count} relations")
        (source, target), n = edges.edge_index, edges.num_nodes
        nodes = torch.arange(n * (len(weight) - count), device=types.device)
        sources = torch.cat([source * len(weight) + types, nodes * len(weight) + count])
        ends = torch.stack([sources, torch.cat([target, nodes])])
        links = Bipartite(ends, n * len(weight), n, edges.dtype)
        return links, Groups.of(target * count + types, n * count)

    def step(edges: Adjacency, rows: Tensor) -> Tensor:
        links, groups = edges.derived(types, len(weight), count, make=partial(index, edges))
        shares = edges.summing()[: len(types)]
        if layer.aggr == "mean":
            sizes = groups.sum(shares[:, None])
            shares = shares * groups.broadcast(1 / (sizes + (sizes == 0)))[:, 0]
        shares = F.pad(shares, (0, edges.num_nodes * (len(weight) - count)), value=1)
        return links.aggregate(shares, rows.view(-1, layer.out_channels), layer.bias)

    return hop().run(step, lambda: (linear(x, weight.transpose(1, 2).flatten(0, 1)),))


def sgc(layer: Any, x: Tensor, hop: NextHop, weight: Tensor | None) -> Tensor:
    for _ in range(layer.K):
        x = mixed(hop(), lambda edges: edges.symmetric(weight, layer.add_self_loops), x)
    return layer.lin(x)


def appnp(layer: Any, x: Tensor, hop: NextHop, weight: Tensor | None) -> Tensor:
    def step(edges: Adjacency, home: Tensor) -> Tensor:
        loops, out = layer.add_self_loops, home
        entries = edges.symmetric(weight, loops) if layer.normalize else edges.summing(weight)
        for _ in range(layer.K):
            entries = F.dropout(entries, layer.dropout, layer.training)
            walked = edges.aggregate(entries, out)
            out = batches.by_rows(partial(torch.lerp, weight=layer.alpha), walked, home)
        return out

    return hop().run(step, lambda: (built(x),))


def gather(
    layer: Any, x: Tensor, hop: NextHop, weight: Tensor | None, targets: int | None = None
) -> Tensor:
    def weighting(edges: Adjacency) -> Tensor:
        return edges.averaging(weight) if layer.aggr == "mean" else edges.summing(weight)

    return mixed(hop(), weighting, x, targets)


def _attention(layer: Any, edges: Adjacency, scores: Tensor) -> Tensor:
    present = edges.looped() if getattr(layer, "add_self_loops", False) else edges.summing()
    shares = edges.pattern.rows.softmax(scores, present[:, None])
    return F.dropout(shares, layer.dropout, layer.training)


def _with_loops(layer: Any, edges: Adjacency, features: Tensor) -> Tensor:
    """A loop's features are the mean of those of the other edges into its node."""
    padded = F.pad(features, (0, 0, 0, edges.num_nodes))
    if layer.add_self_loops:
        present = F.pad(edges.looped()[: len(features)].detach(), (0, edges.num_nodes))[:, None]
        sums, sizes = (edges.pattern.rows.sum(each) for each in (padded * present, present))
        padded[len(features) :] = sums / (sizes + (sizes == 0))
    return padded


def _finished(layer: Any, out: Tensor, x: Tensor) -> Tensor:
    out = out if layer.concat else out.unflatten(1, (layer.heads, -1)).mean(1)
    out = out if layer.bias is None else out.add_(layer.bias)
    return out if layer.res is None else out + layer.res(x)
