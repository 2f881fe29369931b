"""Sending edges, or any other entries, to the ranks that own their nodes."""

from itertools import accumulate, pairwise

import torch
from torch import Tensor

from fastgda.scale import batches, ranks
from fastgda_kernels.dense import empty

_ENTRIES = 1 << 20  # at a time


def routed(
    num_nodes: int,
    nodes: Tensor,
    *values: Tensor,
    keep_own: bool = True,
    index: torch.dtype | None = None,
) -> list[Tensor]:
    """The entries, from all ranks in order, whose `nodes` are in this rank's shard.

    Each of `values` has the entries along its last axis. Without `keep_own`, only those that come
    from other ranks are returned. Integers arrive in the type `index`, if one is given.
    """
    ends, own = ranks.bounds(num_nodes), ranks.rank()
    shares = [(low, high if keep_own or low != ends[own] else low) for low, high in pairwise(ends)]
    parts = batches.slices(max(ranks.all_gather_objects(len(nodes))), _ENTRIES)

    def masks(part: slice) -> list[Tensor]:
        return [(nodes[part] >= low) & (nodes[part] < high) for low, high in shares]

    sent = torch.tensor([[int(mask.count_nonzero()) for mask in masks(part)] for part in parts])
    each = [1] * ranks.world_size()
    received = ranks.all_to_all(sent.T, each, each)  # (sender, part)
    *places, length = accumulate(received.sum(1).tolist(), initial=0)
    kinds = [x.new_empty(0, dtype=None if x.is_floating_point() else index) for x in values]
    results = [empty((*x.shape[:-1], length), kind) for x, kind in zip(values, kinds, strict=True)]
    for part, leaving, coming in zip(parts, sent.tolist(), received.T.tolist(), strict=True):
        order = torch.cat([mask.nonzero()[:, 0] for mask in masks(part)])
        for x, result in zip(values, results, strict=True):
            for row, into in zip(torch.atleast_2d(x), torch.atleast_2d(result), strict=True):
                came = ranks.all_to_all(row[part].index_select(0, order).to(into), leaving, coming)
                for place, piece in zip(places, came.split(coming), strict=True):
                    into[place : place + len(piece)] = piece
        places = [place + count for place, count in zip(places, coming, strict=True)]
    return results
