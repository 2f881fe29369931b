"""A mixture's input: checked once, then read in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastgda.io.arrays import as_tensor
from fastgda.scale import ranks, scratch
from fastgda_kernels.backends import with_float64
from fastgda_kernels.em import Samples

_CHUNK_ELEMENTS = 2**25


@dataclass(frozen=True)
class Dataset:
    """Samples that stay where they are, on disk if need be, until a chunk of them is needed."""

    samples: Samples
    batched: bool  # whether the user's x had the leading dimension
    device: torch.device
    chunk_size: int | None

    @property
    def dtype(self) -> torch.dtype:
        x = self.samples.x
        return torch.float32 if x.is_floating_point() and x.itemsize <= 4 else torch.float64

    def chunks(self, dtype: torch.dtype, problems: int = 1) -> Iterator[Samples]:
        datasets, n, width = self.samples.x.shape
        size = self.chunk_size or max(256, _CHUNK_ELEMENTS // (max(datasets, problems) * width))
        for start in range(0, n, size):
            x, *rest = (t if t is None else t[:, start : start + size] for t in self.samples)
            assert x is not None
            yield Samples(x.to(self.device, dtype), *rest)
            scratch.release(x)

    def rows(self, dataset: Tensor, index: Tensor) -> Tensor:
        """x[dataset[b], index[b, j]], as (B, m, d)."""
        x = self.samples.x
        return x[dataset.to(x.device)[:, None], index.to(x.device)].to(self.device, self.dtype)


def as_dataset(
    x: Any,
    sample_weight: Any,
    labels: Any,
    domains: Any,
    device: torch.device | str | None,
    chunk_size: int | None,
) -> Dataset:
    x = as_tensor(x)
    if x.ndim not in (2, 3) or not x.numel() or x.is_complex() or x.layout != torch.strided:
        raise ValueError(
            "x must be real, dense and not empty, with the shape (samples, features) or "
            f"(batch, samples, features); got {x.dtype} of the shape {tuple(x.shape)}"
        )
    batched, device = x.ndim == 3, with_float64(torch.device(device or x.device))
    x = x if batched else x[None]

    def per_sample(values: Any, name: str, whole: bool) -> Tensor | None:
        if values is None:
            return None
        tensor = as_tensor(values)
        if tensor.shape not in ((), x.shape[1:2], x.shape[:2]):
            raise ValueError(
                f"{name} must have one value for each of the {x.shape[1]} samples; "
                f"got the shape {tuple(tensor.shape)}"
            )
        if whole and tensor.is_floating_point():
            raise ValueError(f"{name} must be integers, not {tensor.dtype}")
        return tensor.to(device, torch.int64 if whole else torch.float64).expand(x.shape[:2])

    weight = per_sample(sample_weight, "sample_weight", whole=False)
    if weight is not None:
        if not (weight.isfinite().all() and weight.min() >= 0 and weight.sum(1).min() > 0):
            raise ValueError("sample_weight must be finite, not negative and not all zero")
        weight = weight / (ranks.all_sum(weight.sum(1, True)) / ranks.all_count(weight.T))
    labels, domains = per_sample(labels, "labels", True), per_sample(domains, "domains", True)
    if domains is not None and domains.min() < 0:
        raise ValueError("domains must be numbered from 0")

    data = Dataset(Samples(x, weight, labels, domains), batched, device, chunk_size)
    if not all(chunk.x.sum().isfinite() for chunk in data.chunks(data.dtype)):
        raise ValueError("x contains NaN or infinity")
    return data
