"""The estimator: scikit-learn's `GaussianMixture`, on tensors and in batches."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Self

import torch
from torch import Tensor

from fastgda.mixture.data import Dataset, as_dataset
from fastgda.mixture.em import EM, Fit, Mixtures
from fastgda.mixture.given import Given
from fastgda.mixture.starts import start
from fastgda.scale import ranks


@dataclass(eq=False)
class GaussianMixture:
    """A mixture of Gaussians, with scikit-learn's names and meanings.

    `x` is a tensor or array (n, d), or (batch, n, d) for independent problems, which gives every
    result the same leading dimension. Samples are read `chunk_size` at a time and moved to
    `device`, so `x` may be a memory-mapped file. `random_state` is a seed or a `torch.Generator`.

    Examples:
        >>> fastgda.GaussianMixture(2, random_state=0).fit(torch.randn(200, 4)).means_.shape
        torch.Size([2, 4])
    """

    n_components: int = 1
    _: KW_ONLY
    covariance_type: Literal["full", "diag", "tied", "spherical"] = "full"
    tol: float = 1e-3
    reg_covar: float = 1e-6
    max_iter: int = 100
    n_init: int = 1
    init_params: Literal["kmeans", "k-means++"] = "kmeans"
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None
    random_state: int | torch.Generator | None = None
    warm_start: bool = False
    chunk_size: int | None = None
    device: torch.device | str | None = None
    _fit: Fit | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.covariance_type not in (kinds := ("full", "diag", "tied", "spherical")):
            raise ValueError(f"covariance_type must be in {kinds}, not {self.covariance_type!r}")
        if self.init_params not in (starts := ("kmeans", "k-means++")):
            raise ValueError(f"init_params must be in {starts}, not {self.init_params!r}")
        for name in ("n_components", "n_init", "chunk_size", "max_iter", "tol", "reg_covar"):
            bound = 0 if name in ("max_iter", "tol", "reg_covar") else 1
            if (value := getattr(self, name)) is not None and not value >= bound:
                raise ValueError(f"{name} must be at least {bound}, not {value}")

    def fit(
        self, x: Any, *, sample_weight: Any = None, labels: Any = None, domains: Any = None
    ) -> Self:
        """Run EM from `n_init` starts at once and keep the most likely result.

        Args:
            sample_weight: How many times each sample counts.
            labels: The component that each sample is clamped to, or −1 to leave it free.
            domains: Each sample's domain, from 0. Domains share the components and have
                their own weights.
        """
        self.__post_init__()
        data = as_dataset(x, sample_weight, labels, domains, self.device, self.chunk_size)
        datasets, n, _ = data.samples.x.shape
        if (n := ranks.all_starts(n)[-1]) < self.n_components:
            raise ValueError(f"n_components is {self.n_components}, but x has only {n} samples")
        if data.samples.labels is not None and data.samples.labels.max() >= self.n_components:
            raise ValueError(f"labels must be below n_components, which is {self.n_components}")

        model = EM(data, self.covariance_type, self.reg_covar)
        with torch.inference_mode():  # on small problems, torch's bookkeeping is much of the time
            mixtures = self._start(model)
            bound = mixtures.means.new_full(mixtures.dataset.shape, -math.inf)
            if self.warm_start and self._fit is not None and self._fit.bounds.numel():
                bound = self._fit.bounds[:, -1]
            fit = model.run(mixtures, bound, self.max_iter, self.tol)

        final = (fit.bounds[:, -1] if self.max_iter else bound).view(datasets, -1)
        best = final.argmax(1) + torch.arange(datasets, device=data.device) * final.shape[1]
        self._fit = Fit(fit.mixtures.select(best), *(tensor[best] for tensor in fit[1:]))
        self._batched, self._dtype = data.batched, data.dtype
        if self.tol and self.max_iter and not self._fit.converged.all():
            message = f"EM did not converge in {self.max_iter} steps; raise max_iter or tol"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return self

    def predict(self, x: Any, *, domains: Any = None) -> Tensor:
        """Each sample's most probable component. Without `domains`, their weights are pooled."""
        return self._out(torch.cat([r.argmax(2) for _, r in self._posteriors(x, domains)], 1))

    def predict_proba(self, x: Any, *, domains: Any = None) -> Tensor:
        return self._out(torch.cat([r for _, r in self._posteriors(x, domains)], 1))

    def fit_predict(self, x: Any) -> Tensor:
        return self.fit(x).predict(x)

    def score_samples(self, x: Any, *, domains: Any = None) -> Tensor:
        """Each sample's log-likelihood."""
        return self._out(torch.cat([scores for scores, _ in self._posteriors(x, domains)], 1))

    def score(self, x: Any, *, domains: Any = None) -> Tensor:
        return self.score_samples(x, domains=domains).mean(-1)

    def bic(self, x: Any, *, domains: Any = None) -> Tensor:
        scores = self.score_samples(x, domains=domains)
        return self._free_parameters(domains) * math.log(scores.shape[-1]) - 2 * scores.sum(-1)

    def aic(self, x: Any, *, domains: Any = None) -> Tensor:
        scores = self.score_samples(x, domains=domains)
        return 2 * self._free_parameters(domains) - 2 * scores.sum(-1)

    def sample(self, n_samples: int = 1) -> tuple[Tensor, Tensor]:
        """Random points (n_samples, d) and the component of each, in random order."""
        if n_samples < 1:
            raise ValueError(f"n_samples must be at least 1, not {n_samples}")
        shares, means, _, whiteners, *_ = self._fitted.mixtures
        generator = self._generator()
        weights, shape = shares.sum(1).to(generator.device), (len(means), n_samples, means.shape[2])
        labels = torch.multinomial(weights, n_samples, True, generator=generator).to(means.device)
        x = torch.randn(shape, generator=generator, device=generator.device).to(means)
        for b, k in (shares.sum(1) > 0).nonzero().tolist():
            rows, whitener = labels[b] == k, whiteners[b, k % whiteners.shape[1]]
            noise = x[b, rows] / whitener if whitener.ndim == 1 else x[b, rows] @ whitener.inverse()
            x[b, rows] = means[b, k] + noise
        return self._out(x), self._out(labels)

    @property
    def weights_(self) -> Tensor:
        return self._out(self._fitted.mixtures.shares.sum(1))

    @property
    def domain_weights_(self) -> Tensor:
        """(domains, n_components); a row sums to 1."""
        return self._out(self._fitted.mixtures.log_weights.exp())

    @property
    def means_(self) -> Tensor:
        return self._out(self._fitted.mixtures.means)

    @property
    def covariances_(self) -> Tensor:
        return self._out_matrices(self._fitted.mixtures.covariances)

    @property
    def precisions_cholesky_(self) -> Tensor:
        return self._out_matrices(self._fitted.mixtures.whiteners)

    @property
    def precisions_(self) -> Tensor:
        p = self._fitted.mixtures.whiteners
        return self._out_matrices(p @ p.mT if p.ndim == 4 else p.square())

    @property
    def lower_bounds_(self) -> Tensor:
        """The mean log-likelihood before each step."""
        return self._out(self._fitted.bounds[:, : int(self._fitted.steps.max())])

    @property
    def lower_bound_(self) -> Tensor:
        return torch.nn.functional.pad(self.lower_bounds_, (1, 0), value=-math.inf)[..., -1]

    @property
    def n_iter_(self) -> Tensor | int:
        return self._fitted.steps if self._batched else int(self._fitted.steps)

    @property
    def converged_(self) -> Tensor | bool:
        return self._fitted.converged if self._batched else bool(self._fitted.converged)

    @property
    def _fitted(self) -> Fit:
        if self._fit is None:
            raise ValueError("this GaussianMixture is not fitted yet; call fit first")
        return self._fit

    def _start(self, model: EM) -> Mixtures:
        domains, (datasets, _, width) = model.data.samples.domains, model.data.samples.x.shape
        groups = 1 if domains is None else max(ranks.all_gather_objects(int(domains.max()))) + 1
        given = Given(self.covariance_type, (datasets, self.n_components, width), model.data.device)
        if self.warm_start and self._fit is not None:
            return given.resume(self._fit.mixtures, groups)
        fields = given.fields(self.weights_init, self.means_init, self.precisions_init, groups)
        if len(fields) == len(Mixtures._fields):
            return Mixtures(**fields)
        restarts = 1 if "means" in fields else self.n_init
        lloyd, means = self.init_params == "kmeans", fields.get("means")
        mixtures = start(
            model, self.n_components, groups, restarts, means, lloyd, self._generator()
        )
        return mixtures._replace(**{name: t[mixtures.dataset] for name, t in fields.items()})

    def _posteriors(self, x: Any, domains: Any) -> Iterator[tuple[Tensor, Tensor]]:
        mixtures = self._fitted.mixtures
        data = as_dataset(x, None, None, domains, mixtures.means.device, self.chunk_size)
        self._check_matches_fit(data)
        if domains is None:
            mixtures = mixtures._replace(shares=mixtures.shares.sum(1, True))
        if not data.batched:  # every mixture scores the same samples
            mixtures = mixtures._replace(dataset=torch.zeros_like(mixtures.dataset))
        return EM(data, self.covariance_type, self.reg_covar).posteriors(mixtures)

    def _check_matches_fit(self, data: Dataset) -> None:
        (x, _, _, domains), (shares, means, *_) = data.samples, self._fitted.mixtures
        if x.shape[2] != means.shape[2]:
            raise ValueError(f"x has {x.shape[2]} features, but the fit had {means.shape[2]}")
        if data.batched and (not self._batched or len(x) != len(means)):
            raise ValueError(f"x is a batch of {len(x)}, but the fit was not")
        if domains is not None and domains.max() >= shares.shape[1]:
            raise ValueError(f"domains must be below {shares.shape[1]}, the number in the fit")

    def _free_parameters(self, domains: Any) -> int:
        shares, means, covariances, *_ = self._fitted.mixtures.select(torch.tensor(0))
        (components, width), groups = means.shape, 1 if domains is None else len(shares)
        entries = width * (width + 1) // 2 if covariances.ndim == 3 else covariances.shape[1]
        return len(covariances) * entries + components * width + groups * (components - 1)

    def _generator(self) -> torch.Generator:
        if isinstance(self.random_state, torch.Generator):
            return self.random_state
        generator = torch.Generator()
        seed = generator.seed() if self.random_state is None else int(self.random_state)
        return generator.manual_seed(seed)

    def _out(self, tensor: Tensor) -> Tensor:
        tensor = tensor.to(self._dtype, copy=True) if tensor.is_floating_point() else tensor
        return tensor if self._batched else tensor[0]

    def _out_matrices(self, tensor: Tensor) -> Tensor:
        shared = {"tied": 1, "spherical": 2}.get(self.covariance_type)
        return self._out(tensor if shared is None else tensor.squeeze(shared))
