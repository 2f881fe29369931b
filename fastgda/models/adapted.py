"""What a judged method returns: the base model, and one replaceable proposal mixed into it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fastgda.graph.features import LazyMatrix, linear
from fastgda.graph.neighbours import STEPS
from fastgda.graph.relations import Path, Relations
from fastgda.models.copying import unwrapped
from fastgda.models.logits import log_probabilities, mixture
from fastgda.models.predictor import Inputs, Predictor, Wrapper
from fastgda.models.smoothing import RELATION_STEPS, Smoothing, hops_of, smooth_along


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
    and `high` so that a node with wild features cannot sway its neighbours. Edges of
    several types are smoothed along `paths`, by their `path_weights`.
    """

    def __init__(
        self,
        num_features: int,
        num_classes: int,
        restart: float,
        paths: Sequence[Path] | None = None,
        path_weights: Sequence[float] = (),
    ) -> None:
        super().__init__()
        self.config: dict[str, Any] = {
            "num_features": num_features,
            "num_classes": num_classes,
            "restart": restart,
            "paths": paths,
            "path_weights": path_weights,
        }
        self.smoothing = Smoothing(restart)
        self.weight = nn.Buffer(torch.zeros(num_features, num_classes))
        self.gains = nn.Buffer(torch.zeros(4))
        self.mix = nn.Buffer(torch.eye(num_classes))
        self.low, self.high, self.bias = (nn.Buffer(torch.zeros(num_classes)) for _ in range(3))

    @property
    def hops(self) -> int:
        paths = self.config["paths"]
        reach = STEPS if paths is None else RELATION_STEPS * hops_of(paths)
        return reach * (self.smoothing.restart < 1)

    def forward(self, logits: Tensor, inputs: Inputs) -> Tensor:
        (a, b, c, d), (x, edge_index, edge_weight, _) = self.gains, inputs
        z = log_probabilities(logits)
        u = linear(x.to(self.weight.dtype), self.weight.T).nan_to_num().clamp(self.low, self.high)
        if self.config["paths"] is None:
            smoothed = self.smoothing(c * z + d * u, edge_index, edge_weight)
        else:
            how = (self.config[name] for name in ("paths", "path_weights", "restart"))
            smoothed = smooth_along(Relations(*inputs[1:], z.shape[0]), c * z + d * u, *how)
        return torch.addmm(self.bias, a * z + b * u + smoothed, self.mix)


class Votes(nn.Module):
    """The proposal for bare scores, which needs only them and the edges.

        scale · (z + Σ strength · mean of the others' (p − centre) along a path) + bias

    p are the probabilities, and z their logarithms.
    """

    def __init__(self, num_classes: int, paths: Sequence[Path], strengths: Sequence[float]) -> None:
        super().__init__()
        self.config: dict[str, Any] = {
            "num_classes": num_classes,
            "paths": paths,
            "strengths": strengths,
        }
        self.centre, self.calibration = nn.Buffer(torch.zeros(num_classes)), Affine(num_classes)

    @property
    def hops(self) -> int:
        return hops_of(self.config["paths"])

    def forward(self, logits: Tensor, inputs: Inputs) -> Tensor:
        relations = Relations(*inputs[1:], logits.shape[0])
        scores, votes = log_probabilities(logits), logits.softmax(1) - self.centre
        for path, strength in zip(self.config["paths"], self.config["strengths"], strict=True):
            scores = scores + strength * relations.mean_of_others(votes, path)
        return self.calibration(scores)


class Retrained(nn.Module):
    """The proposal of a method that trains the model: a copy with new weights."""

    hops = 0  # beyond the model's own

    def __init__(self, model: Any, num_classes: int) -> None:
        super().__init__()
        self.config: dict[str, Any] = {"num_classes": num_classes}
        self.model, self.calibration = model, Affine(num_classes)

    def forward(self, logits: Tensor, inputs: Inputs) -> Tensor:
        return self.calibration(self.model.logits(inputs))


class Adapted(Wrapper):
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

    @property
    def num_classes(self) -> int:
        return len(self.offset)

    @property
    def hops(self) -> float:
        """Beyond the base's. A proposal that does not say may read the whole graph."""
        return 0 if self.proposal is None else getattr(self.proposal, "hops", math.inf)

    def logits(self, inputs: Inputs) -> Tensor:
        untouched = spared(inputs) if self.proposal is not None else inputs
        return self.corrected(self.base.logits(inputs), untouched)

    def corrected(self, logits: Tensor, inputs: Inputs) -> Tensor:
        """From the base's logits."""
        logits = self.calibration(logits)
        if self.proposal is not None:
            logits = mixture(logits, self.proposal(logits, inputs), self.weight)
        return logits + self.offset


class EachLabel(Wrapper):
    """For independent labels: each logit z is corrected alone, as the two classes [0, z]."""

    def __init__(self, base: Predictor, *heads: Adapted) -> None:
        super().__init__()
        self.base, self.config = base, dict[str, Any]()
        self.heads: Any = nn.ModuleList(heads)

    @property
    def num_classes(self) -> int:
        return len(self.heads)

    @property
    def hops(self) -> int:
        return max(head.hops for head in self.heads)

    def logits(self, inputs: Inputs) -> Tensor:
        untouched = spared(inputs)
        return self.corrected(self.base.logits(inputs), untouched)

    def corrected(self, logits: Tensor, inputs: Inputs) -> Tensor:
        pairs = [
            head.corrected(two_classes(logits, k), inputs) for k, head in enumerate(self.heads)
        ]
        return torch.stack([pair[:, 1] - pair[:, 0] for pair in pairs], 1)


def two_classes(logits: Tensor, label: int) -> Tensor:
    return torch.stack([torch.zeros_like(logits[:, label]), logits[:, label]], 1)


def base_of(model: nn.Module) -> nn.Module:
    """The model that the user first gave, without what `adapt` has put around it."""
    inner = unwrapped(model)
    return base_of(inner.predictor.model) if isinstance(inner, Wrapper) else model


def spared(inputs: Inputs) -> Inputs:
    """A model may write to x."""
    return inputs if isinstance(inputs.x, LazyMatrix) else inputs._replace(x=inputs.x.clone())
