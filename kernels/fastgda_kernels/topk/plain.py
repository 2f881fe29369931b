"""Top-k search in chunked torch."""

import sys
from collections.abc import Iterable

import torch
from torch import Tensor

LARGEST_K = sys.maxsize
TASK_QUERIES = 1024
_BANK_ROWS = 1 << 15


def no_results(queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Where every back end starts: scores of −inf and rows of −1."""
    shape, wide = (len(queries), k), torch.promote_types(queries.dtype, torch.float32)
    return queries.new_full(shape, -torch.inf, dtype=wide), queries.new_full(
        shape, -1, dtype=torch.int64
    )


def ranked(scores: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k best of some results, in order. Of equal scores, the lower row comes first."""
    rows, by_row = rows.sort(1)
    scores, order = scores.gather(1, by_row).sort(dim=1, descending=True, stable=True)
    return scores[:, :k].contiguous(), rows.gather(1, order[:, :k])


def _best(products: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Among them are the k best. Only a query with a tie at the last place needs a whole sort."""
    scores, places = products.topk(count := min(k + 1, products.shape[1]))
    if count > k:
        tied = (scores[:, -1] == scores[:, -2]).nonzero()[:, 0]
        found = products[tied].sort(dim=1, descending=True, stable=True)
        scores[tied], places[tied] = (each[:, :count] for each in found)
    return scores, places


def search(
    queries: Tensor, bank: Tensor, k: int, passes: Iterable[tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    scores, rows = no_results(queries, k)
    for order, tasks in passes:
        for first, last, start, stop in tasks.tolist():
            mine = order[first:last]
            for at in range(start, stop, _BANK_ROWS):
                part = bank[at : min(at + _BANK_ROWS, stop)].to(scores.dtype)
                found, places = _best(queries[mine].to(scores.dtype) @ part.T, k)
                both = torch.cat([scores[mine], found], 1), torch.cat([rows[mine], places + at], 1)
                scores[mine], rows[mine] = ranked(*both, k)
    return scores, rows
