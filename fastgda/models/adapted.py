"""What a judged method returns: the base model, and one replaceable proposal mixed into it."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fastgda.graph.features import LazyMatrix, linear
from fastgda.models.corrected import Corrected
from fastgda.models.predictor import Predictor, standard_inputs
from fastgda.models.smoothing import Smoothing

_SUREST = 20.0  # nats


def log_probabilities(logits: Tensor) -> Tensor:
    """With a floor, so that a few very sure nodes do not outweigh the rest."""
    return logits.log_softmax(1).clamp(min=-_SUREST)


def mixture(own: Tensor, proposed: Tensor, weight: float) -> Tensor:
    """log((1 − weight)·softmax(own) + weight·softmax(proposed))."""
    return torch.logaddexp(
        own.log_softmax(1) + math.log1p(-weight), proposed.log_softmax(1) + math.log(weight)
    )


class Affine(nn.Module):
    """scale · logits + bias."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.scale = nn.Buffer(torch.ones(()))
        self.bias = nn.Buffer(torch.zeros(num_classes))

    def forward(self, logits: Tensor) -> Tensor:
        return torch.addcmul(self.bias, logits, self.scale)


class Correction(nn.Module):
    """The default method's proposal, which needs only scores, features and edges.

        (a·z + b·u + smooth(c·z + d·u)) @ mix + bias

    z are the log-probabilities, (a, b, c, d) the `gains`, and u is x @ weight, kept between `low`
    and `high` so that a node with wild features cannot sway its neighbours.
    """

    def __init__(self, num_features: int, num_classes: int, restart: float) -> None:
        super().__init__()
        self.config: dict[str, Any] = {
            "num_features": num_features,
            "num_classes": num_classes,
            "restart": restart,
        }
        self.smoothing = Smoothing(restart)
        self.weight = nn.Buffer(torch.zeros(num_features, num_classes))
        self.gains = nn.Buffer(torch.zeros(4))
        self.mix = nn.Buffer(torch.eye(num_classes))
        self.low, self.high, self.bias = (nn.Buffer(torch.zeros(num_classes)) for _ in range(3))

    def forward(
        self, logits: Tensor, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None
    ) -> Tensor:
        a, b, c, d = self.gains
        z = log_probabilities(logits)
        u = linear(x.to(self.weight.dtype), self.weight.T).nan_to_num().clamp(self.low, self.high)
        scores = a * z + b * u + self.smoothing(c * z + d * u, edge_index, edge_weight)
        return torch.addmm(self.bias, scores, self.mix)


class Retrained(nn.Module):
    """The proposal of a method that trains the model: a copy with new weights."""

    def __init__(self, model: nn.Module, num_classes: int) -> None:
        super().__init__()
        self.config: dict[str, Any] = {"num_classes": num_classes}
        self.model, self.calibration = model, Affine(num_classes)

    def forward(
        self, logits: Tensor, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None
    ) -> Tensor:
        return self.calibration(self.model(x, edge_index, edge_weight))


class Adapted(nn.Module):
    """With z = calibration(base(x, edges)): mixture(z, proposal(z, x, edges), weight) + offset.

    Nothing in it belongs to one node, so it runs on any graph with the same features.
    """

    def __init__(
        self, base: Predictor, proposal: nn.Module | None = None, *, num_classes: int, weight: float
    ) -> None:
        super().__init__()
        self.base, self.calibration = base, Affine(num_classes)
        self.proposal, self.weight = proposal, weight
        self.offset = nn.Buffer(torch.zeros(num_classes))

    @property
    def config(self) -> dict[str, Any]:
        return {"num_classes": len(self.offset), "weight": self.weight}

    def forward(
        self, x: Tensor, edge_index: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        x, edge_index, edge_weight = standard_inputs(self, x, edge_index, edge_weight)
        untouched = x if isinstance(x, LazyMatrix) else x.clone()  # a model may write to x
        logits = self.calibration(self.base(x, edge_index, edge_weight))
        if self.proposal is not None:
            proposed = self.proposal(logits, untouched, edge_index, edge_weight)
            logits = mixture(logits, proposed, self.weight)
        return logits + self.offset


def base_of(model: nn.Module) -> nn.Module:
    """The model that the user first gave, without what `adapt` has put around it."""
    inner = getattr(model, "_orig_mod", model)  # what torch.compile wraps
    if isinstance(inner, Adapted | Corrected):
        return base_of(inner.base)
    return base_of(inner.model) if isinstance(inner, Predictor) else model
