"""The prior over latents: a Gaussian for each class, with weights for each domain."""

import torch
from torch import Tensor

from fastgda.mixture import GaussianMixture
from fastgda.scale import batches, nodes, ranks
from fastgda.training.state import State
from fastgda_kernels.dense import linear, softmax

_HEAVIEST = 4  # a target sample counts for at most this many source samples
_LEAST_DRAWS = 2048  # a small target is drawn several times over
_LARGEST_SPREAD = 8.0  # of the logits; real classes have heavier tails than Gaussians


class Prior:
    """One standard Gaussian until it is first refitted. The components share their covariance."""

    def __init__(self, classes: int, like: Tensor, size_ratio: float) -> None:
        """Both domains weigh the same, unless the target is under a quarter of the source."""
        self.masses, width = like.new_tensor([1, min(1, _HEAVIEST * size_ratio)]), like.shape[1]
        self.means = like.new_zeros(classes, width)
        self.whitener = torch.eye(width).to(like) * width**0.5  # latents have unit length
        self.weights = like.new_full((2, classes), 1 / classes)

    @batches.undivided()
    def refit(
        self, source: Tensor, labels: Tensor, target: Tensor, r: Tensor, noise: float
    ) -> None:
        """A step of stochastic EM: source latents keep their labels, and the target's draw theirs.

        `r` are the target's responsibilities, and `noise` the variance of a latent about its mean.
        Both are samples, whole on every rank.
        """
        copies = -(-_LEAST_DRAWS // len(target))
        strata = (torch.arange(copies)[:, None] + torch.rand(len(r))).to(r) / copies
        drawn = (r.cumsum(1)[:, :-1] < strata[..., None]).sum(2).flatten()
        sizes = torch.tensor([len(source), len(drawn)], device=r.device)
        domains = torch.arange(2, device=r.device).repeat_interleave(sizes)
        mixture = GaussianMixture(
            len(self.means),
            covariance_type="tied",
            reg_covar=noise,
            max_iter=1,
            tol=0,
            weights_init=self.weights.mean(0),
            means_init=self.means,
            precisions_init=self.whitener @ self.whitener.T,
        ).fit(
            torch.cat([source, *[target] * copies]),
            labels=torch.cat([labels, drawn]),
            domains=domains,
            sample_weight=(self.masses / sizes)[domains],
        )
        self.means.copy_(mixture.means_)
        self.whitener.copy_(mixture.precisions_cholesky_)
        self.weights.copy_(mixture.domain_weights_)

    def distances(self, latents: Tensor) -> Tensor:
        """(n, C) squared Mahalanobis distances."""
        z, means = (linear(rows, self.whitener.T) for rows in (latents, self.means))
        return z.square().sum(1, True) + linear(z, -2 * means, means.square().sum(1))

    def evidence(self, target: Tensor, r: Tensor) -> Tensor:
        """Log-densities of the target's latents, each left out of the means that it helped fit."""
        own = r / (ranks.all_count(r) * (self.masses @ self.weights) / self.masses[1] + 1)
        logits = nodes.mapped(self.distances, target) / (1 - own).square() / -2
        logits = logits - logits.mean(1, True)
        deviation = (nodes.squares(logits) / (ranks.all_count(logits) * logits.shape[1] - 1)).sqrt()
        return logits / (deviation / _LARGEST_SPREAD).clamp(min=1)

    def error(self, source: Tensor, labels: Tensor) -> float:
        """The share of source latents whose likeliest component is not their class."""
        likeliest = (self.weights[0].log() - self.distances(source) / 2).argmax(1)
        return float((likeliest != labels).float().mean())

    def state(self) -> State:
        return {"means": self.means, "whitener": self.whitener, "weights": self.weights}


def balanced(logits: Tensor, shares: Tensor, pull: float) -> Tensor:
    """The softmax with each class reweighted by (shares / q)^pull, where q is its resulting share.

    The weights stay moderate, so they move doubtful samples and leave clear ones alone.
    """
    bias = torch.zeros_like(shares)
    for _ in range(8):
        found = nodes.mean(logits, lambda rows: softmax(rows + bias)) + 1e-4  # noqa: B023
        bias += (pull * (shares / found).log() - bias) / (1 + pull)
    return softmax(logits + bias)
