"""Searching a bank of node rows that may be stored away, or spread over ranks."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from fastgda.scale import batches, ranks, scratch
from fastgda_kernels.topk import topk

_LEAST_BLOCK = 1 << 16  # rows
_SEARCHED_BLOCKS = 4  # for each query of an approximate search, which keeps its cost linear


def nearest(
    queries: Tensor, bank: Tensor, k: int, *, exact: bool, probes: int | None = None
) -> Tensor:
    """(n, k): the nodes whose rows of `bank` have the largest inner products with each query.

    Both are cut into blocks that fit. A block of queries meets its own block of the bank, the same
    block of the next ranks, and then the next blocks.
    """
    if not batches.is_divided():
        return topk(queries, bank, min(k, len(bank)), exact=exact, probes=probes)[1]
    starts, blocks = ranks.all_starts(len(bank)), 1
    if (batching := batches.current()) is not None:
        most = starts[-1] // ranks.world_size() // _LEAST_BLOCK
        blocks = max(1, min(most, -(-2 * bank.shape[1] // batching.columns)))
    meetings = list(product(range(blocks), range(ranks.world_size())))
    meetings = meetings if exact else meetings[:_SEARCHED_BLOCKS]
    probes = probes and max(1, probes // len(meetings))

    found = []
    for block in range(blocks):
        asking, scores, nodes = _block(queries, block, blocks)[0], [], []
        for block_step, rank_step in meetings:
            keys, first = _block(bank, (block + block_step) % blocks, blocks)
            keys = ranks.rotated(keys, rank_step)
            first = int(ranks.rotated(torch.tensor([starts[ranks.rank()] + first]), rank_step))
            best = topk(asking, keys, min(k, len(keys)), exact=exact, probes=probes)
            scores.append(best[0])
            nodes.append(best[1] + first)
        order = torch.cat(scores, 1).argsort(dim=1, descending=True, stable=True)
        found.append(torch.cat(nodes, 1).gather(1, order[:, :k]))
    return torch.cat(found)


def nearest_pairs(x: Tensor, k: int, *, exact: bool) -> Tensor:
    """(2, pairs): each row with the k rows nearest to it by Euclidean distance, less itself."""

    def lifted(part: Tensor) -> tuple[Tensor, Tensor]:  # a·b − ½‖b‖² ranks b by ‖a − b‖
        return F.pad(part, (0, 1), value=1), torch.cat([part, part.square().sum(1, True) / -2], 1)

    queries, bank = batches.by_rows(lifted, x)
    near = nearest(queries, bank, k, exact=exact)
    own = torch.arange(len(x), device=near.device) + ranks.all_starts(len(x))[ranks.rank()]
    own = own[:, None].expand_as(near)
    return torch.stack([own, near])[:, own != near]


def _block(x: Tensor, block: int, blocks: int) -> tuple[Tensor, int]:
    """On the device, and the number of its first row."""
    start, stop = len(x) * block // blocks, len(x) * (block + 1) // blocks
    loaded = batches.resident(x.detach()[start:stop])
    scratch.release(x)
    return loaded, start
