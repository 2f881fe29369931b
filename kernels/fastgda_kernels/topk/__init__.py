"""The k largest inner products of each query with a bank, with no queries × bank storage."""

from importlib.util import find_spec
from typing import Literal

import torch
from torch import Tensor

from fastgda_kernels.checks import check_matrices
from fastgda_kernels.topk import cells, faiss_index
from fastgda_kernels.topk.scan import search_all

LARGE_BANK = 20_000  # a smaller bank is searched exactly: an index would not repay its cost

Library = Literal["auto", "native", "faiss"]


def topk(
    queries: Tensor,
    bank: Tensor,
    k: int,
    *,
    exact: bool = True,
    recall: float = 0.95,
    probes: int | None = None,
    backend: Library = "auto",
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """The (n, k) scores and bank rows of each query's largest inner products, best first.

    Scores are float32 (float64 for float64 inputs) and have no gradient. In an exact search by
    the native kernels, the lower row comes first among equal scores.

    Args:
        queries: (n, h).
        bank: (m, h), with m ≥ k.
        exact: If false, a large bank is clustered into cells and only a query's nearest cells are
            searched.
        recall: The share of true neighbours to find when not exact. The number of cells to search
            is measured on a sample of the queries.
        probes: A fixed number of cells to search instead, which makes the cost about linear.
        backend: "native", "faiss", or "auto": FAISS for a large bank on a GPU if its GPU build is
            installed, and otherwise the native kernels, which are the faster on a CPU.
        seed: Fixes the clustering and the sample.

    Examples:
        >>> fastgda.ops.topk(torch.tensor([[1.0, 2.0]]), torch.eye(2), 1)
        (tensor([[2.]]), tensor([[1]]))
    """
    check_matrices(queries=queries, bank=bank)
    if not 1 <= k <= len(bank):
        raise ValueError(f"k must be from 1 to the bank's {len(bank)} rows, not {k}")
    if not 0 < recall < 1 or (probes is not None and probes < 1):
        raise ValueError(f"recall must lie in (0, 1) and probes be ≥ 1, not {recall} and {probes}")
    if backend not in ("auto", "native", "faiss"):
        raise ValueError(f'backend must be "auto", "native" or "faiss", not {backend!r}')
    common = torch.promote_types(queries.dtype, bank.dtype)
    if torch.is_autocast_enabled(bank.device.type) and common == torch.float32 and bank.is_cuda:
        common = torch.get_autocast_dtype(bank.device.type)
    queries, bank = queries.detach().to(common), bank.detach().to(common)
    return _topk(queries, bank, k, exact, recall, probes, backend, seed)


@torch.library.custom_op("fastgda::topk", mutates_args=())
def _topk(
    queries: Tensor,
    bank: Tensor,
    k: int,
    exact: bool,
    recall: float,
    probes: int | None,
    backend: str,
    seed: int,
) -> tuple[Tensor, Tensor]:
    if len(queries) == 0:
        return _outputs(queries, bank, k)
    queries, bank = queries.contiguous(), bank.contiguous()
    large = len(bank) >= LARGE_BANK
    use_faiss = backend == "faiss" or (backend == "auto" and large and _faiss_suits(bank, k))
    # FAISS works on the stream of the current card, whichever card has the tensors.
    with torch.autocast(bank.device.type, enabled=False), torch.cuda.device_of(bank):
        plan = None if exact or not large else cells.plan(queries, bank, k, recall, probes, seed)
        if plan is None:
            return (faiss_index.search_all if use_faiss else search_all)(queries, bank, k)
        scores, rows = (faiss_index if use_faiss else cells).search(queries, bank, k, plan)
        # A query whose cells hold fewer than k rows searches the whole bank.
        short = (rows[:, -1] < 0).nonzero()[:, 0]
        if len(short):
            scores[short], rows[short] = search_all(queries[short], bank, k)
        return scores, rows


def _faiss_suits(bank: Tensor, k: int) -> bool:
    wanted = bank.is_cuda and bank.dtype == torch.float32 and k <= faiss_index.LARGEST_GPU_K
    return wanted and find_spec("faiss") is not None and faiss_index.has_gpu_build()


@_topk.register_fake
def _outputs(queries: Tensor, bank: Tensor, k: int, *_: object) -> tuple[Tensor, Tensor]:
    shape, wide = (queries.shape[0], k), torch.promote_types(queries.dtype, torch.float32)
    return queries.new_empty(shape, dtype=wide), queries.new_empty(shape, dtype=torch.int64)
