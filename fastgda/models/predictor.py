"""Any model behind one calling convention: (x, edge_index, edge_weight) in, (n, C) logits out."""

import inspect
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from fastgda.graph.features import LazyMatrix

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_WEIGHT_NAMES = ("weight", "weights", "w", "ew", "edge_attr")


class Predictor(nn.Module):
    """Wraps `model`, which stays an instance of its own class.

    Log-probabilities are logits already, one binary logit z becomes [0, z], and probabilities are
    logged if `gives_probabilities`.
    """

    def __init__(self, model: nn.Module, gives_probabilities: bool = False) -> None:
        super().__init__()
        self.model, self.gives_probabilities = model, gives_probabilities
        self.takes, self._weight_name, self._needs_weight = _read_signature(model)

    @property
    def takes_weights(self) -> bool:
        return self.takes == "data" or self._weight_name is not None

    @property
    def needs_weights(self) -> bool:
        return self._needs_weight

    def forward(
        self, x: Tensor, edge_index: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        out = self.raw_output(x, edge_index, edge_weight)
        out = out[:, None] if out.dim() == 1 else out
        if self.gives_probabilities:
            out = torch.cat([1 - out, out], 1) if out.shape[1] == 1 else out
            return out.clamp(min=torch.finfo(out.dtype).tiny).log()
        return torch.cat([torch.zeros_like(out), out], 1) if out.shape[1] == 1 else out

    def raw_output(
        self, x: Tensor, edge_index: Tensor | None, weight: Tensor | None, **others: Tensor
    ) -> Tensor:
        x, edge_index, weight = standard_inputs(self, x, edge_index, weight)
        if self.takes == "features":
            return self.model(x)
        if self.takes == "data":  # models keep weights under either name
            fields = {"edge_weight": weight, "edge_attr": weight} | others
            return self.model(Data(x, edge_index, **fields))
        if weight is None and self._needs_weight:
            weight = torch.ones_like(edge_index[0], dtype=x.dtype)
        if weight is not None and self._weight_name is not None:
            others = {self._weight_name: weight} | others
        return self.model(x, edge_index, **others)


def standard_inputs(
    model: nn.Module, x: Tensor, edge_index: Tensor | None, weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Dense features and weights of the model's own type, and an edge_index even for no edges."""
    if not isinstance(x, LazyMatrix):
        dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), x.dtype)
        x, weight = x.to_dense().to(dtype), None if weight is None else weight.to(dtype)
    if edge_index is None:
        edge_index = torch.empty(2, 0, dtype=torch.int64, device=x.device)
    return x, edge_index.long(), weight


def _read_signature(
    model: nn.Module,
) -> tuple[Literal["features", "data", "edges"], str | None, bool]:
    """What `forward` takes, the name of its edge weights, and whether it must have them."""
    parameters = _parameters(model.forward)
    required = [p.name for p in parameters if p.default is p.empty and p.kind in _POSITIONAL]
    if required in (["data"], ["batch"], ["graph"]):
        return "data", None, False
    open_ended = any(p.kind == p.VAR_POSITIONAL for p in parameters)
    optional_edges = any(p.name.startswith(("edge", "adj", "ei")) for p in parameters[1:2])
    if len(required) <= 1 and not open_ended and not optional_edges:
        return "features", None, False
    for place, parameter in enumerate(parameters[2:]):
        name = parameter.name
        third = place == 0 and (name in required or name in _WEIGHT_NAMES)
        if third or name.endswith(("edge_weight", "edge_weights")):
            return "edges", name, name in required
    return "edges", None, False


def _parameters(forward: Any) -> list[inspect.Parameter]:
    if not isinstance(forward, torch.ScriptMethod):
        return list(inspect.signature(forward).parameters.values())
    empty = inspect.Parameter.empty
    return [
        inspect.Parameter(a.name, _POSITIONAL[1], default=None if a.has_default_value() else empty)
        for a in forward.schema.arguments[1:]
    ]
