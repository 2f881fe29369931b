"""An adapted model that labels of the target have corrected further."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fastgda.graph.features import LazyMatrix, built, linear
from fastgda.graph.relations import Path, Relations
from fastgda.models.adapted import Adapted, spared
from fastgda.models.logits import FLOOR, floored, mixture
from fastgda.models.predictor import Inputs, Wrapper
from fastgda.models.smoothing import hops_of

GIVEN_LABELS = "given_labels"  # the field of a graph from which they travel along its edges
OWN_SHARE = 0.5  # of a neighbour's, in the mean around a node
_OPINIONS = 5
_FURTHEST = 3.0  # standard deviations of a dense feature
_MANY_CLASSES = 32  # above which the opinions are no features, as that costs C² a node


def pinned(logits: Tensor, given: Tensor) -> Tensor:
    """A node that has a label gets it."""
    truth = given[:, None] == torch.arange(logits.shape[1], device=given.device)
    return torch.where(given[:, None] >= 0, (truth.to(logits.dtype) - 1) * 2 * FLOOR, logits)


class Informed(Wrapper):
    """t · mixture(s · q, q + Σ weights[k] · opinion[k] + bias, weight) + offset, for logits q.

    The opinions are q, the unadapted logits, a linear model of q, the neighbours' mean of q and of
    that model, the residuals of labelled nodes nearby, and a ridge regression of those residuals.
    s and t are the two values of `sharpness`.
    """

    def __init__(
        self,
        base: Any,
        num_features: int,
        num_classes: int,
        paths: Sequence[Path],
        is_dense: bool,
        reads_own: bool,
        weight: float = 0.5,
    ) -> None:
        super().__init__()
        self.base, self.weight, self.num_classes = base, weight, num_classes
        self._config = {"num_features": num_features, "num_classes": num_classes, "paths": paths}
        self._config |= {"is_dense": is_dense, "reads_own": reads_own}

        def zeros(*shape: int) -> Tensor:
            return nn.Buffer(torch.zeros(shape))

        self.centre, self.scale = zeros(num_features), zeros(num_features)
        self.linear, self.own, self.around = (zeros(num_features, num_classes) for _ in range(3))
        self.bounds, self.degree_moments = zeros(2, num_classes), zeros(2)
        self.means, self.sizes = zeros(_OPINIONS, num_classes), zeros(_OPINIONS)
        self.first, self.variance = zeros(1 + num_classes), zeros()
        self.sharpness = nn.Buffer(torch.ones(2))
        self.extra = zeros(
            1 + _OPINIONS * num_classes * (num_classes <= _MANY_CLASSES), num_classes
        )
        self.weights = zeros(_OPINIONS + 2)
        self.bias = zeros(num_classes)
        self.offset = zeros(num_classes)

    @property
    def config(self) -> dict[str, Any]:
        return self._config | {"weight": self.weight}

    @property
    def hops(self) -> int:
        return getattr(self.base, "hops", 0) + hops_of(self.config["paths"])

    def logits(self, inputs: Inputs) -> Tensor:
        untouched = spared(inputs)
        if self.config["reads_own"]:
            return self.corrected(self.predictor.logits(inputs), untouched)
        free = self.base.logits(inputs)
        return self._informed(free, free, untouched)

    def corrected(self, logits: Tensor, inputs: Inputs) -> Tensor:
        """From the unadapted logits."""
        free = self.base.corrected(logits, inputs) if isinstance(self.base, Adapted) else logits
        return self._informed(logits if self.config["reads_own"] else free, free, inputs)

    def standardised(self, x: Tensor) -> Tensor:
        return ((x - self.centre) * self.scale).nan_to_num().clamp(-_FURTHEST, _FURTHEST)

    def projected(self, x: Tensor, weight: Tensor) -> Tensor:
        """The standardised features times `weight`. Sparse ones are neither built nor clamped."""
        if self.config["is_dense"]:
            return linear(self.standardised(built(x).to_dense().to(weight.dtype)), weight.T)
        weight = weight * self.scale[:, None]
        x = x if isinstance(x, LazyMatrix) else x.to_dense().to(weight.dtype)
        return linear(x, weight.T).nan_to_num() - self.centre @ weight

    def opinions(
        self, own: Tensor, logits: Tensor, fitted: Tensor, relations: Relations
    ) -> list[Tensor]:
        fitted = fitted.clamp(self.bounds[0], self.bounds[1])
        both = torch.cat([logits - self.means[0], fitted], 1)
        near = relations.near(both, self.config["paths"])
        return [logits, own, fitted, near[:, : self.num_classes], near[:, self.num_classes :]]

    def standard(self, opinions: list[Tensor]) -> list[Tensor]:
        return [(each - self.means[k]) / self.sizes[k] for k, each in enumerate(opinions)]

    def first_probabilities(self, logits: Tensor, standard: Tensor) -> Tensor:
        """With only their sharpness and bias refitted. Residuals are taken against these."""
        return (logits + self.first[0] * standard + self.first[1:]).softmax(1)

    def propagated(
        self, given: Tensor, logits: Tensor, standard: Tensor, relations: Relations
    ) -> Tensor:
        """The mean residual of the other labelled nodes nearby, nearer 0 if they are few."""
        is_known = (given >= 0)[:, None].to(logits.dtype)
        truth = given[:, None] == torch.arange(self.num_classes, device=given.device)
        residuals = is_known * (truth.to(logits.dtype) - self.first_probabilities(logits, standard))
        sums = relations.total(torch.cat([residuals, is_known], 1), self.config["paths"])
        return sums[:, :-1] / (sums[:, -1:] + 1) / (2 * self.variance.sqrt())

    def extras(self, degree: Tensor, opinions: list[Tensor]) -> Tensor:
        """The ridge regression's features beside `x`."""
        mean, std = self.degree_moments[0], self.degree_moments[1]
        size = (degree.log1p() - mean) / std * self.num_classes**0.5
        return torch.cat([size, *(opinions if self.num_classes <= _MANY_CLASSES else ())], 1)

    def combined(
        self,
        logits: Tensor,
        opinions: list[Tensor],
        nearby: Tensor,
        own: Tensor,
        around: Tensor,
        relations: Relations,
    ) -> Tensor:
        """Before the offset. `own` and `around` are the features times those weights."""
        degree = relations.degree(logits, self.config["paths"])
        near = relations.near(around, self.config["paths"])
        learnt = own + near + OWN_SHARE * around / (degree + 1)
        learnt = (learnt + self.extras(degree, opinions) @ self.extra).clamp(-FLOOR, FLOOR)
        proposed = logits + self.bias
        for weight, opinion in zip(self.weights, [*opinions, nearby, learnt], strict=True):
            proposed = torch.addcmul(proposed, opinion, weight)
        return self.sharpness[1] * mixture(self.sharpness[0] * logits, proposed, self.weight)

    def _informed(self, own: Tensor, free: Tensor, inputs: Inputs) -> Tensor:
        own, logits = floored(own), floored(free)
        relations, parts = Relations(*inputs[1:], logits.shape[0]), [torch.zeros_like(logits)] * 3
        if self.config["num_features"]:
            weights = torch.cat([self.linear, self.own, self.around], 1)
            parts = [*self.projected(inputs.x, weights).chunk(3, 1)]
        opinions = self.standard(self.opinions(own, logits, parts[0], relations))
        nearby = torch.zeros_like(logits)
        if (given := inputs.fields.of_scored().get(GIVEN_LABELS)) is not None:
            nearby = self.propagated(given, logits, opinions[0], relations)
        final = self.combined(logits, opinions, nearby, parts[1], parts[2], relations) + self.offset
        return final if given is None else pinned(final, given)
