"""Any layer that reads only a node's own neighbours, run by its own code on a divided graph."""

from typing import Any

import torch
from torch import Tensor, nn

from fastgda.graph.adjacency import Adjacency
from fastgda.scale import batches, scratch
from fastgda.scale.products import extended

_ENTRIES_PER_ROW = 4  # such a layer makes several vectors per edge, so edges bound a batch too


def one_hop(layer: nn.Module, weight: Tensor | None, edges: Adjacency, x: Tensor) -> Tensor:
    """The layer on each batch of targets, with every edge into them and those edges' sources."""
    parameters = [p for p in layer.parameters() if p.requires_grad]
    return _OneHop.apply(layer, weight, edges, extended(x, edges.halo), *parameters)


class _OneHop(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        layer: Any,
        weight: Tensor | None,
        edges: Adjacency,
        x: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        ctx.given, ctx.batching = (layer, weight, edges, parameters), batches.current()
        ctx.save_for_backward(x)
        out = None
        for rows in _batches(edges):
            nodes, *subgraph = _subgraph(edges, weight, rows)
            part = layer(_rows(x, nodes), *subgraph)[: rows.stop - rows.start]
            if out is None:
                out = batches.stored_zeros((edges.num_nodes, part.shape[1]), part)
            scratch.release(out[rows].copy_(part))
        assert out is not None
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (layer, weight, edges, parameters), (x,) = ctx.given, ctx.saved_tensors
        with batches.batched(ctx.batching):
            sums = [batches.zeros_like(x), *map(torch.zeros_like, parameters)]
            for rows in _batches(edges):
                nodes, *subgraph = _subgraph(edges, weight, rows)
                with torch.enable_grad():
                    own = _rows(x, nodes).requires_grad_()
                    part = layer(own, *subgraph)[: rows.stop - rows.start]
                to_x, *slopes = torch.autograd.grad(
                    part, [own, *parameters], grad[rows].to(part), materialize_grads=True
                )
                scratch.release(sums[0].index_add_(0, nodes.to(x.device), to_x.to(x.device)))
                for total, slope in zip(sums[1:], slopes, strict=True):
                    total += slope
        return None, None, None, *sums


def _batches(edges: Adjacency) -> list[slice]:
    batching, pointer = batches.current(), edges.pattern.rows.pointer
    if batching is None:
        return [slice(0, edges.num_nodes)]
    goals = torch.arange(0, int(pointer[-1]), _ENTRIES_PER_ROW * batching.rows).to(pointer)
    starts = sorted({*torch.searchsorted(pointer, goals).tolist(), edges.num_nodes})
    return list(map(slice, starts, starts[1:]))


def _subgraph(edges: Adjacency, weight: Tensor | None, rows: slice) -> tuple[Tensor, ...]:
    """Its nodes, with the targets first, then its `edge_index`, and its weights if it has any."""
    groups, size = edges.pattern.rows, rows.stop - rows.start
    entries = groups.members[groups.pointer[rows.start] : groups.pointer[rows.stop]]
    entries = entries[entries < edges.edge_index.shape[1]]  # the pattern's own loops come last
    source = edges.pattern.columns.owner[entries].long()
    inside = (source >= rows.start) & (source < rows.stop)
    others, places = source[~inside].unique(return_inverse=True)
    source = (source - rows.start).masked_scatter_(~inside, places + size)
    nodes = torch.cat([torch.arange(rows.start, rows.stop, device=source.device), others])
    edge_index = torch.stack([source, groups.owner[entries].long() - rows.start])
    return (nodes, edge_index) if weight is None else (nodes, edge_index, weight[entries])


def _rows(x: Tensor, nodes: Tensor) -> Tensor:
    found = batches.resident(x.detach()[nodes.to(x.device)])
    scratch.release(x)
    return found
