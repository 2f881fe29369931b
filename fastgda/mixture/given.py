"""Starts that come from the user: initial parameters in scikit-learn's shapes, or a last fit."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastgda.io.arrays import as_tensor
from fastgda.mixture.em import Mixtures, whiten


@dataclass(frozen=True)
class Given:
    covariance_type: str
    shape: tuple[int, int, int]  # data sets, components, features
    device: torch.device

    def fields(self, weights: Any, means: Any, precisions: Any, groups: int) -> dict[str, Tensor]:
        """The fields of `Mixtures` that the given parameters settle; all, if none is missing."""
        datasets, k, d = self.shape
        fields = {}
        if weights is not None:
            weights = self._read(weights, "weights_init", (k,))
            if weights.min() < 0 or (weights.sum(1) - 1).abs().max() > 1e-4:
                raise ValueError("weights_init must not be negative, and must sum to 1")
            fields["shares"] = weights[:, None].repeat(1, groups, 1) / groups
        if means is not None:
            fields["means"] = self._read(means, "means_init", (k, d))
        if precisions is not None:
            shape = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}
            rounding = torch.finfo(torch.result_type(as_tensor(precisions), 1.0)).eps
            precisions = self._read(precisions, "precisions_init", shape[self.covariance_type])
            if self.covariance_type in ("full", "tied"):
                precisions = _definite(precisions, rounding)
            root = whiten(precisions.reshape(self._covariance_shape))  # root rootᵀ = Σ
            fields["covariances"] = root @ root.mT if root.ndim == 4 else root.square()
            fields["whiteners"] = whiten(fields["covariances"])
            if not (root.isfinite().all() and fields["whiteners"].isfinite().all()):
                raise ValueError("precisions_init must be positive definite")
        if all(given is not None for given in (weights, means, precisions)):
            fields["dataset"] = torch.arange(datasets, device=self.device)
            fields["needs_float64"] = torch.zeros(datasets, dtype=torch.bool, device=self.device)
        return fields

    def resume(self, last: Mixtures, groups: int) -> Mixtures:
        if last.means.shape != self.shape or last.covariances.shape != self._covariance_shape:
            raise ValueError(
                "warm_start needs the batch size, n_components, features and covariance_type of "
                f"the last fit, whose means were {tuple(last.means.shape)}, not {self.shape}"
            )
        if last.shares.shape[1] != groups:
            last = last._replace(shares=last.shares.sum(1, True).repeat(1, groups, 1) / groups)
        return Mixtures(*(tensor.to(self.device) for tensor in last))

    @property
    def _covariance_shape(self) -> tuple[int, ...]:
        b, k, d = self.shape
        shapes = {"full": (k, d, d), "tied": (1, d, d), "diag": (k, d), "spherical": (k, 1)}
        return (b, *shapes[self.covariance_type])

    def _read(self, values: Any, name: str, shape: tuple[int, ...]) -> Tensor:
        tensor = as_tensor(values).to(self.device, torch.float64)
        if tensor.shape not in (shape, (self.shape[0], *shape)):
            raise ValueError(f"{name} must have the shape {shape}, not {tuple(tensor.shape)}")
        if not tensor.isfinite().all():
            raise ValueError(f"{name} contains NaN or infinity")
        return tensor.expand(self.shape[0], *shape).contiguous()


def _definite(matrices: Tensor, rounding: float) -> Tensor:
    """With fewer samples than features, a precision matrix's least eigenvalues are smaller than
    the rounding of its entries. Those that this has made negative are raised again."""
    values, vectors = torch.linalg.eigh(matrices)
    noise = rounding * values.norm(dim=-1, keepdim=True)
    if not (is_lost := (values > -noise) & (values < 1e-3 * noise)).any():
        return matrices
    return (vectors * noise.where(is_lost, values)[..., None, :]) @ vectors.mT
