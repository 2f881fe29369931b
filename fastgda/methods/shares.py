"""Class shares: estimating them without labels, and shifting logits to meet them."""

import torch
from torch import Tensor

from fastgda.methods.signals import answer_shares, directions, standard
from fastgda.scale import batches, nodes, ranks
from fastgda_kernels.dense import linear, softmax

SHARPNESS = 3.0  # the deviation of the logits behind pseudo-labels
EXACT_PASSES = 70  # with which `share_bias` is exact even for a very sure model
_SINKHORN_STEPS, _EM_STEPS = 15, 5
_FLOOR = 1e-3  # on variances of standardised scores, and on the size of a cluster
_LEAST_SHARE = 1e-5
_MANY_CLASSES = 128


def share_bias(logits: Tensor, shares: Tensor, passes: int = 1) -> Tensor:
    """A bias with which softmax(logits + bias) has about the given mean (Sinkhorn's iteration).

    More passes meet each share to a thousandth of it, which takes longer the surer the logits are.
    """
    bias, goal = shares.log() - nodes.mean(logits), shares * ranks.all_count(logits)
    for _ in range(passes):
        odds = (logits + bias).T.contiguous().softmax(0).clamp_(min=1e-20)
        factor = torch.ones_like(shares)
        for _ in range(_SINKHORN_STEPS):
            last, factor = factor, goal / ranks.all_sum(odds @ (factor @ odds).reciprocal_())
        bias += factor.log()
        if (factor / last).log().abs().max() < 1e-3:
            break
    return bias


@batches.undivided()
def sample_bias(logits: Tensor, shares: Tensor) -> Tensor:
    """`share_bias` for a sample that is whole on every rank."""
    return share_bias(logits, shares)


def estimated_shares(own: Tensor, scores: Tensor, start: Tensor | None = None) -> Tensor:
    """The class shares behind new `scores`, for the sample on which the model's logits are `own`.

    A shift adds an offset to a model's logits, and so skews its shares. Clusters in the scores do
    not move with an offset. But they split a dominant class more readily than they find a rare one,
    so the model's shares give way to theirs only as far as its answers are spread over the classes.
    """
    predicted = softmax(own).mean(0).clamp(min=_LEAST_SHARE)
    sharp = SHARPNESS * standard(scores)
    labels = softmax(sharp + sample_bias(sharp, predicted if start is None else start))
    middle = (labels / labels.sum(0).clamp(min=_FLOOR)).mean(1) @ sharp  # of the class means
    z = directions(sharp - middle)
    found = softmax(linear(z, *clusters(z, labels))).mean(0)
    evenness = (1 - answer_shares(own).square().sum()) / (1 - 1 / own.shape[1])
    return predicted.lerp(found, evenness.square()).clamp(min=_LEAST_SHARE)


def clusters(z: Tensor, labels: Tensor, steps: int = _EM_STEPS) -> tuple[Tensor, Tensor]:
    """EM from soft labels, for Gaussians with one covariance, on standardised scores.

    Their log-posterior is linear: z @ slopes.T + bias.
    """
    if z.shape[1] > _MANY_CLASSES:
        return _clusters_by_column(z, labels, steps)
    total = linear(z.T, z.T) / len(z) + _FLOOR * torch.eye(z.shape[1]).to(z)
    for step in range(1, steps + 1):
        sizes = labels.sum(0) + _FLOOR
        means = linear(labels.T, z.T) / sizes[:, None]
        within = total - (means.T * sizes) @ means / len(z)
        slopes = torch.linalg.solve(within, means.T).T
        bias = sizes.log() - (means * slopes).sum(1) / 2
        if step < steps:
            labels = floored_softmax(linear(z, slopes, bias))
    return slopes, bias


def _clusters_by_column(z: Tensor, labels: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """The same where a class stands out in its own column alone, at n·C a step and not n·C²."""
    for _ in range(steps):
        shares = labels.mean(0).clamp(_LEAST_SHARE, 1 - _LEAST_SHARE)
        gaps = ((labels * z).mean(0) / (shares * (1 - shares))).clamp(min=0)
        within = (1 - (shares * (1 - shares) * gaps.square()).mean()).clamp(min=_FLOOR)
        slopes = gaps / within
        bias = shares.log() - slopes * gaps * (0.5 - shares)
        labels = floored_softmax(torch.addcmul(bias, z, slopes))
    return slopes.diag(), bias


def floored_softmax(logits: Tensor) -> Tensor:
    """No probability is small enough to be denormal, which would slow a CPU's products."""
    return softmax(logits.clamp(min=logits.amax(1, True) - 30))
