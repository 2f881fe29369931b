"""The instance-prototype InfoNCE loss (GraphCTA, Eq. 7), with no n×n storage."""

from typing import Any

import torch
from torch import Tensor

from fastgda_kernels.backends import backend_for, select
from fastgda_kernels.checks import check_matrices, is_readable
from fastgda_kernels.dense import linear, unit_rows

_FEW_KEYS = 32  # whose similarities are smaller than the rows, so a CPU may as well store them
_LOWEST = -1e30  # stands for log 0 where −inf would give inf − inf


def infonce(
    z: Tensor,
    prototypes: Tensor,
    labels: Tensor,
    tau: float = 0.2,
    *,
    bank: Tensor | None = None,
    negatives: int | Tensor | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The mean over i of −log(e(zᵢ, μ_c) / (Σ_{j≠c} e(zᵢ, μⱼ) + Σ_{k≠i} e(zᵢ, z_k))).

    Here e(a, b) = exp(cos(a, b) / tau) and c = labels[i]. Differentiable in every matrix. 16-bit
    inputs and autocast use 16-bit products; sums and the result are float32.

    Args:
        z: (n, h) embeddings.
        prototypes: (C, h) class centres μ.
        labels: (n,) classes in [0, C).
        tau: The temperature.
        bank: (m, h) rows that replace z as the negatives. If m = n, row i is the memory of node i
            and is no negative of it.
        negatives: How many negatives to draw with `generator`, or their distinct row numbers.
            Their sum is rescaled to estimate the full one, and the cost is linear in n.

    Examples:
        >>> z, labels = torch.randn(50, 8), torch.randint(3, (50,))
        >>> fastgda.ops.infonce(z, torch.randn(3, 8), labels).shape
        torch.Size([])
    """
    _check(z, prototypes, labels, tau, bank)
    products = z.dtype
    if torch.is_autocast_enabled(z.device.type) and z.dtype == torch.float32:
        products = torch.get_autocast_dtype(z.device.type)
    wide = torch.promote_types(z.dtype, torch.float32)
    with torch.autocast(z.device.type, enabled=False):
        unit = unit_rows(z.to(wide))
        keys = None if bank is None else unit_rows(bank.to(wide))
        if isinstance(negatives, int):
            negatives = _draw(negatives, len(z if bank is None else bank), generator, z.device)
        similarity = unit @ unit_rows(prototypes.to(wide)).T
        instances = log_negatives(unit, keys, negatives, tau, products)
        return contrast(similarity / tau, labels.long(), instances)


def contrast(logits: Tensor, labels: Tensor, instances: Tensor) -> Tensor:
    """Eq. 7 from the (n, C) prototype logits and the (n,) log-sums over instance negatives."""
    own = labels[:, None]
    # The label's column is no negative, so the instances' term takes its place.
    denominator = logits.scatter(1, own, instances[:, None]).logsumexp(1)
    return (denominator - logits.gather(1, own)[:, 0]).mean()


def log_negatives(
    unit: Tensor, keys: Tensor | None, sample: Tensor | None, tau: float, products: torch.dtype
) -> Tensor:
    """log Σ_{k≠i} exp(unitᵢ·keys_k / tau) for rows of length ≤ 1, from all keys or a sample."""
    pool = unit if keys is None else keys
    aligned = len(pool) == len(unit)
    own = torch.arange(len(unit), device=unit.device)
    if not aligned:
        own = torch.full_like(own, -1)
    if sample is None:
        return _logsumexp(unit, keys, own, 1 / tau, products)
    if aligned:
        own = invert(sample, len(unit))
    return log_sampled(unit, pool.index_select(0, sample), own, len(pool) - aligned, tau, products)


def log_sampled(
    unit: Tensor, keys: Tensor, own: Tensor, others: int, tau: float, products: torch.dtype
) -> Tensor:
    """The same, where `keys` are drawn from `others` negatives and keys[own[i]] is row i, or −1."""
    sampled = len(keys) - (own >= 0).to(unit.dtype)
    if len(keys) <= _FEW_KEYS and backend_for(unit) == "cpu" and products == unit.dtype:
        is_own = own[:, None] == torch.arange(len(keys))
        sums = linear(unit, keys / tau).masked_fill(is_own, _LOWEST).logsumexp(1)
    else:
        sums = _logsumexp(unit, keys, own, 1 / tau, products)
    return sums + (others / sampled.clamp(min=1)).log()


def _check(z: Tensor, prototypes: Tensor, labels: Tensor, tau: float, bank: Tensor | None) -> None:
    check_matrices(z=z, prototypes=prototypes, bank=bank)
    if not tau > 0:
        raise ValueError(f"tau must be positive, not {tau}")
    if len(z) == 0 or (bank is not None and len(bank) == 0):
        raise ValueError("z and bank need at least one row")
    if labels.shape != (len(z),) or labels.is_floating_point():
        raise ValueError(
            f"labels must be {len(z)} integers, not {labels.dtype} of shape {tuple(labels.shape)}"
        )
    if is_readable(labels) and not 0 <= labels.min() <= labels.max() < len(prototypes):
        raise ValueError(f"labels must lie in [0, {len(prototypes)}), one class per prototype")


def _draw(count: int, rows: int, generator: Any, device: torch.device) -> Tensor | None:
    if count < 2:
        raise ValueError(f"negatives must be at least 2, not {count}")
    if count >= rows:
        return None
    source = device if generator is None else generator.device
    return torch.randperm(rows, generator=generator, device=source)[:count].to(device)


def invert(mapping: Tensor, size: int) -> Tensor:
    """inverse[mapping[i]] = i, and −1 elsewhere. Entries of −1 land in a spare slot."""
    inverse = mapping.new_full((size + 1,), -1)
    return inverse.index_put((mapping,), torch.arange(len(mapping), device=mapping.device))[:-1]


@torch.library.custom_op("fastgda::pair_logsumexp", mutates_args=())
def _logsumexp(
    queries: Tensor, keys: Tensor | None, skip: Tensor, scale: float, products: torch.dtype
) -> Tensor:
    """log Σ_{j≠skip[i]} exp(scale · queriesᵢ·keysⱼ). No keys: the queries, with skip[i] = i."""
    keys = None if keys is None else keys.to(products)
    return select(__name__, queries).logsumexp(queries.to(products), keys, skip, scale)


@torch.library.custom_op("fastgda::pair_pull", mutates_args=())
def _pull(
    queries: Tensor,
    keys: Tensor,
    skip: Tensor,
    scale: float,
    products: torch.dtype,
    by_query: Tensor | None,
    by_key: Tensor | None,
) -> Tensor:
    """Σ_{j≠skip[i]} wᵢⱼ·keysⱼ, with wᵢⱼ = gᵢ·exp(sᵢⱼ − lᵢ) + gⱼ·exp(sᵢⱼ − lⱼ).

    sᵢⱼ = scale · queriesᵢ·keysⱼ. `by_query` stacks (lᵢ, gᵢ) and `by_key` (lⱼ, gⱼ); an absent one
    drops its term. With l a log-sum and g its gradient, this is each gradient of the log-sums.
    """
    pull = select(__name__, queries).pull
    return pull(queries.to(products), keys.to(products), skip, scale, by_query, by_key)


_logsumexp.register_fake(lambda queries, *_: queries.new_empty(queries.shape[0]))
_pull.register_fake(lambda queries, *_: queries.new_empty(queries.shape))


def _save(ctx: Any, inputs: Any, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3], output)
    ctx.scale, ctx.products = inputs[3:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    queries, keys, skip, sums = ctx.saved_tensors
    terms = torch.stack([sums.clamp(min=_LOWEST), grad * ctx.scale])
    settings = ctx.scale, ctx.products
    to_queries = to_keys = None
    if keys is None:
        to_queries = _pull(queries, queries, skip, *settings, terms, terms)
    else:
        if ctx.needs_input_grad[0]:
            to_queries = _pull(queries, keys, skip, *settings, terms, None)
        if ctx.needs_input_grad[1]:
            to_keys = _pull(keys, queries, invert(skip, keys.shape[0]), *settings, None, terms)
    return to_queries, to_keys, None, None, None


_logsumexp.register_autograd(_backward, setup_context=_save)
