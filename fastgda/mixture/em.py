"""EM for a batch of mixtures: the steps and the loop over them.

Passes over the data run in its own precision, and parameters are kept in float64. Where a
variance is a small difference of large sums, the pass is repeated in float64. Under ranks, each has
its own samples and all must be given the same start.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fastgda.mixture.data import Dataset
from fastgda.scale import ranks
from fastgda_kernels import em

_RESOLUTION = 1e-3  # float32 leaves about four digits of a variance this much below its sum
_EMPTY = 1e-10  # the share of the samples below which a component has none
_EPS = torch.finfo(torch.float64).eps


class Mixtures(NamedTuple):
    """B mixtures. A covariance and its whitener P, with PPᵀ = Σ⁻¹, have the shape
    (B, K, d, d) if full, (B, 1, d, d) if tied, (B, K, d) if diagonal and (B, K, 1) if spherical.
    """

    shares: Tensor  # (B, G, K): the joint probability of a domain and a component
    means: Tensor  # (B, K, d)
    covariances: Tensor
    whiteners: Tensor
    dataset: Tensor  # (B,): the data set that each mixture models
    needs_float64: Tensor  # (B,)

    @property
    def log_weights(self) -> Tensor:
        shares = self.shares + 1e-200  # a domain may lack a component, or have no samples
        return (shares / shares.sum(2, True)).log()

    def select(self, index: Tensor) -> "Mixtures":
        return Mixtures(*(tensor[index] for tensor in self))


class Fit(NamedTuple):
    mixtures: Mixtures
    bounds: Tensor  # (B, steps): mean log-likelihood before each step, the last one repeated
    steps: Tensor  # (B,)
    converged: Tensor  # (B,)


class _Moments(NamedTuple):
    log_likelihood: Tensor
    counts: Tensor
    means: Tensor
    covariances: Tensor
    summed: Tensor  # the mean squares from which the variances were subtracted


@dataclass(frozen=True)
class EM:
    data: Dataset
    covariance_type: str
    reg_covar: float

    def run(self, mixtures: Mixtures, bound: Tensor, max_iter: int, tol: float) -> Fit:
        """Step until the bound moves by less than `tol`. Converged mixtures leave the batch."""
        final = Mixtures(*(tensor.clone() for tensor in mixtures))
        active = torch.arange(len(bound), device=bound.device)
        steps, converged = torch.zeros_like(active), torch.zeros_like(active, dtype=torch.bool)
        bounds = [bound]
        for step in range(1, max_iter + 1):
            mixtures, bound = self.step(mixtures)
            done = (bound - bounds[-1][active]).abs() < tol
            bounds.append(bounds[-1].index_copy(0, active, bound))
            if step == max_iter or done.any():
                for kept, tensor in zip(final, mixtures, strict=True):
                    kept[active] = tensor
                steps[active], converged[active] = step, done
                active, mixtures = active[~done], mixtures.select(~done)
                if not len(active):
                    break
        return Fit(final, torch.stack(bounds, 1)[:, 1:], steps, converged)

    def step(self, old: Mixtures) -> tuple[Mixtures, Tensor]:
        """The next mixtures, and the mean log-likelihood of the old ones."""
        dtype = self._precision(old)
        log_likelihood, counts, means, covariances, summed = self._moments(old, dtype)
        # The second term outweighs float64's own rounding, whatever the scale of the data.
        ridge = self.reg_covar + 8 * _EPS * means.shape[2] * summed
        covariances = covariances + (ridge.diag_embed() if covariances.ndim == 4 else ridge)
        whiteners = whiten(covariances)
        scales = whiteners.diagonal(dim1=2, dim2=3) if whiteners.ndim == 4 else whiteners
        unresolved = ~(scales.square() * summed < 1 / _RESOLUTION).flatten(1).all(1)
        if dtype == torch.float32 and unresolved.any():
            return self.step(old._replace(needs_float64=unresolved))

        total = counts.sum((1, 2))
        shares = counts / total[:, None, None]
        new = Mixtures(shares, means, covariances, whiteners, old.dataset, unresolved)
        if (empty := shares.sum(1) < _EMPTY).any():
            new = self._revive(new, empty, old)
        if not new.whiteners.sum().isfinite():
            raise ValueError(
                "a component has collapsed onto too few distinct samples for a covariance; "
                "raise reg_covar or lower n_components"
            )
        return new, log_likelihood / total

    def posteriors(self, mixtures: Mixtures) -> Iterator[tuple[Tensor, Tensor]]:
        """Log-likelihoods (B, m) and responsibilities (B, m, K), a chunk at a time."""
        for chunk in self.data.chunks(self._precision(mixtures), len(mixtures.means)):
            if self.covariance_type == "tied":
                yield em.posterior(*_whitened(chunk, mixtures)[:2])
            else:
                yield em.posterior(chunk, _components(mixtures))

    def _precision(self, mixtures: Mixtures) -> torch.dtype:
        return torch.float64 if mixtures.needs_float64.any() else self.data.dtype

    def _moments(self, mixtures: Mixtures, dtype: torch.dtype) -> _Moments:
        tied = self.covariance_type == "tied"
        sums = None
        for chunk in self.data.chunks(dtype, len(mixtures.means)):
            if tied:
                part = _tied_statistics(chunk, mixtures)
            else:
                part = em.statistics(chunk, _components(mixtures))
            sums = part if sums is None else em.Statistics(*map(torch.add, sums, part))
        assert sums is not None
        sums = em.Statistics(*map(ranks.all_sum, sums))

        mass = sums.counts.sum(1)[..., None].clamp_min(1e-200)
        shift = sums.first / mass
        means = (_centre(mixtures) if tied else mixtures.means).to(dtype) + shift
        if sums.second.ndim == 3:
            summed = sums.second / mass
            covariances = summed - shift.square()
            if self.covariance_type == "spherical":
                covariances, summed = covariances.mean(2, True), summed.mean(2, True)
        else:
            if tied:
                explained, mass = (sums.first.mT @ shift)[:, None], mass.sum(1, True)
            else:
                explained = sums.first[..., :, None] * shift[..., None, :]
            covariances = (sums.second - explained) / mass[..., None]
            summed = sums.second.diagonal(dim1=2, dim2=3) / mass
        return _Moments(sums.log_likelihood, sums.counts, means, covariances, summed)

    def _revive(self, new: Mixtures, empty: Tensor, old: Mixtures) -> Mixtures:
        """Move empty components to the samples that `old` explains worst.

        Each gets the weight of one sample and the covariance of the heaviest component.
        """
        scores = torch.cat([scores for scores, _ in self.posteriors(old)], 1)
        if (weight := self.data.samples.weight) is not None:
            scores = scores.masked_fill(weight[new.dataset] == 0, torch.inf)
        lowest, worst = scores.topk(min(empty.shape[1], scores.shape[1]), largest=False)
        lowest = ranks.all_gather(lowest.T).T
        rows = ranks.all_gather(self.data.rows(new.dataset, worst).transpose(0, 1)).transpose(0, 1)
        chosen = lowest.argsort(dim=1, stable=True).gather(1, (empty.cumsum(1) - 1).clamp_min(0))
        rows = rows.take_along_dim(chosen[..., None], 1)
        shares = new.shares + empty[:, None] * new.shares.sum(2, True) / ranks.all_count(scores.T)
        new = new._replace(
            shares=shares / shares.sum((1, 2), True),
            means=torch.where(empty[..., None], rows, new.means),
        )
        if self.covariance_type != "tied":
            problem, component = empty.nonzero(as_tuple=True)
            heaviest = shares.sum(1).argmax(1)[problem]
            for tensor in (new.covariances, new.whiteners):
                tensor[problem, component] = tensor[problem, heaviest]
        return new


def whiten(covariances: Tensor) -> Tensor:
    """The upper triangular, or diagonal, P with PPᵀ = Σ⁻¹; not finite unless Σ is positive."""
    if covariances.ndim == 3:
        return covariances.rsqrt()
    lower, failed = torch.linalg.cholesky_ex(covariances)
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    inverse = torch.linalg.solve_triangular(lower, identity, upper=False)
    return inverse.masked_fill_(failed[..., None, None] > 0, torch.nan).mT


def _components(mixtures: Mixtures) -> em.Components:
    whiteners, means = mixtures.whiteners, mixtures.means
    whiteners = whiteners if whiteners.ndim == 4 else whiteners.expand_as(means)
    return em.Components(mixtures.log_weights, means, whiteners, mixtures.dataset)


def _centre(mixtures: Mixtures) -> Tensor:
    return mixtures.shares.sum(1, True) @ mixtures.means


def _whitened(chunk: em.Samples, mixtures: Mixtures) -> tuple[em.Samples, em.Components, Tensor]:
    """A tied mixture as one of unit spheres, after whitening once; also x minus the centre."""
    dataset, dtype = mixtures.dataset, chunk.x.dtype
    centre, whitener = _centre(mixtures).to(dtype), mixtures.whiteners[:, 0].to(dtype)
    centred = chunk.x.index_select(0, dataset).sub_(centre)
    samples = em.Samples(centred @ whitener, *(t if t is None else t[dataset] for t in chunk[1:]))
    log_det = mixtures.whiteners.diagonal(dim1=2, dim2=3).log().sum(2, True)
    means = ((mixtures.means - centre) @ whitener.double()).to(dtype)
    problems = torch.arange(len(dataset), device=dataset.device)
    log_weights = mixtures.log_weights + log_det
    return samples, em.Components(log_weights, means, torch.ones_like(means), problems), centred


def _tied_statistics(chunk: em.Samples, mixtures: Mixtures) -> em.Statistics:
    """Sums about the mixture's centre, with the second moments of all components in one."""
    samples, components, centred = _whitened(chunk, mixtures)
    sums = em.statistics(samples, components)
    first = sums.first + sums.counts.sum(1)[..., None] * components.means
    whitener = mixtures.whiteners[:, 0].to(centred.dtype).double()
    if samples.weight is not None:
        centred *= samples.weight.sqrt()[..., None]
    return sums._replace(
        first=torch.linalg.solve_triangular(whitener, first, upper=True, left=False),
        second=(centred.mT @ centred).double()[:, None],
    )
