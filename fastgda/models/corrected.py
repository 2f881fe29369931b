"""The model that the default method saved in format version 1."""

from typing import Any

import torch
from torch import Tensor, nn

from fastgda.graph.features import linear
from fastgda.graph.neighbours import STEPS
from fastgda.models.predictor import Inputs, Predictor, Wrapper
from fastgda.models.smoothing import Smoothing


class Corrected(Wrapper):
    """With z = base(x, edges): (1 − trust)·z + trust·(smooth(x @ weight + z @ mix) + bias).

    Nothing in it belongs to one node, so it runs on any graph with the same features.
    """

    def __init__(
        self, base: Predictor, num_features: int, num_classes: int, restart: float, trust: float
    ) -> None:
        super().__init__()
        self.base, self.restart, self.trust = base, restart, trust
        self.config: dict[str, Any] = {
            "num_features": num_features,
            "num_classes": num_classes,
            "restart": restart,
            "trust": trust,
        }
        self.smoothing = Smoothing(restart)
        self.weight = nn.Buffer(torch.zeros(num_features, num_classes))
        self.mix = nn.Buffer(torch.eye(num_classes))
        self.bias = nn.Buffer(torch.zeros(num_classes))

    @property
    def hops(self) -> int:
        return STEPS * (self.restart < 1)

    def logits(self, inputs: Inputs) -> Tensor:
        x, edge_index, edge_weight, _ = inputs
        own = linear(x.to(self.weight.dtype), self.weight.T)  # first: a model may write to x
        logits = self.base.logits(inputs)
        scores = own + logits @ self.mix
        if self.restart < 1:
            scores = self.smoothing(scores, edge_index, edge_weight)
        return logits.lerp(scores + self.bias, self.trust)
