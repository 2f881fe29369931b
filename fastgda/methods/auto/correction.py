"""The family of corrections, and the fits that place their thresholds."""

from typing import NamedTuple

import torch
from torch import Tensor

from fastgda.scale import nodes, ranks
from fastgda_kernels.dense import softmax

_FLOOR = 1e-3  # on variances of standardised scores, and on the size of a cluster


class Correction(NamedTuple):
    """smooth(x @ weight + logits @ mix) + bias."""

    weight: Tensor  # (d, C)
    mix: Tensor  # (C, C)
    bias: Tensor  # (C,)
    restart: float

    def then(self, matrix: Tensor, bias: Tensor) -> "Correction":
        """This correction, followed by scores @ matrix + bias."""
        return Correction(
            self.weight @ matrix, self.mix @ matrix, self.bias @ matrix + bias, self.restart
        )

    def towards(self, other: "Correction", share: float) -> "Correction":
        """A weighted mean of two corrections with one restart."""
        weight, mix, bias = (a.lerp(b, share) for a, b in zip(self[:3], other[:3], strict=True))
        return Correction(weight, mix, bias, self.restart)


def identity(scores: Tensor) -> Tensor:
    return torch.eye(scores.shape[1], dtype=scores.dtype, device=scores.device)


def share_bias(logits: Tensor, shares: Tensor) -> Tensor:
    """A bias with which softmax(logits + bias) has about the given mean (Sinkhorn's iteration)."""
    start, count = shares.log() - nodes.mean(logits), ranks.size(logits)
    odds = (logits + start).T.contiguous().softmax(0).clamp_(min=1e-20)
    factor = torch.ones_like(shares)
    for _ in range(15):
        factor = shares * count / ranks.total(odds @ (factor @ odds).reciprocal_())
    return start + factor.log()


def exact_share_bias(logits: Tensor, shares: Tensor) -> Tensor:
    """The same to a thousandth of each share, which takes longer the surer the model is."""
    bias = torch.zeros_like(shares)
    for _ in range(1000):
        found = nodes.mean(logits, lambda rows: softmax(rows.add(bias)))  # noqa: B023
        step = (shares / found.clamp(min=1e-12)).log()
        if step.abs().max() < 1e-3:
            break
        bias += step
    return bias


def clusters(z: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """EM from soft labels, for Gaussians with one covariance, on standardised scores.

    Their log-posterior is linear, z @ matrix + bias, so it folds into a correction.
    """
    total, columns, labels = _total(z), z.T.contiguous(), labels.T
    for _ in range(30):
        sizes, means, within = _moments(z, total, labels)
        matrix = torch.linalg.solve(within, means.T)
        bias = sizes.log() - (means.T * matrix).sum(0) / 2
        labels = torch.addmm(bias[:, None], matrix.T, columns).softmax(0)
    return matrix, bias


def separation(z: Tensor, labels: Tensor) -> float:
    """Nats a node gains from one Gaussian per class over one for all: ½ log(|total| / |within|)."""
    total = _total(z)
    return float(total.logdet() - _moments(z, total, labels.T)[2].logdet()) / 2


def _total(z: Tensor) -> Tensor:
    return ranks.total(z.T @ z) / ranks.size(z) + _FLOOR * identity(z)


def _moments(z: Tensor, total: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each class's size and mean, and the covariance within classes. `labels` is (C, n)."""
    sums = ranks.total(torch.cat([labels @ z, labels.sum(1, True)], 1))
    sizes = sums[:, -1] + _FLOOR
    means = sums[:, :-1] / sizes[:, None]
    return sizes, means, total - (means.T * sizes) @ means / sums[:, -1].sum()
