"""A scorer that can also be trained: gradients, edge masks and the live state."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal

import torch
from torch import Tensor, nn

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.edits import GraphEdits
from fastgda.graph.features import Features, LazyMatrix
from fastgda.graph.graph import Graph
from fastgda.models.convention import Stated
from fastgda.models.layers import are_divisible
from fastgda.models.scorer import Output, Scorer
from fastgda.scale import batches


class Network(Scorer):
    """A way of masking edges is used only if it gives the model's own answer on a tiny graph.

    Attributes:
        input_weights: The matrices through which alone the model reads X, or None.
        masking: How a masked edge is hidden from the model, or None if it cannot be.
    """

    masking: Literal["layers", "weights"] | None = None

    @batches.undivided()
    def __init__(
        self,
        model: nn.Module,
        graph: Graph,
        embedding: str | None = None,
        device: torch.device | None = None,
        stated: Stated = Stated(),  # noqa: B008
        fast: bool = True,
    ) -> None:
        super().__init__(model, graph, embedding, device, stated, fast)
        if self._tap is None:
            self.note("No hidden layer was found, so the logits serve as the embedding.")
        with torch.no_grad():
            self._choose_masking(self.tiny)
            self.input_weights = self._find_input_weights(self.tiny)

    def run(self, x: Features | Tensor, edges: Adjacency) -> Output:
        if edges.mask is None or self.masking != "weights":
            return super().run(x, edges)
        weight = edges.mask if edges.edge_weight is None else edges.mask * edges.edge_weight
        x = x.whole if isinstance(x, Features) else x
        # No fast layer may see the mask.
        return self._call(x, edges.edge_index, weight, edges.fields, None)

    @property
    def masks_when_divided(self) -> bool:
        return self.masking == "layers" and are_divisible(self.module)

    def head(self) -> list[nn.Parameter]:
        """The parameters of the last layer, which turns the embedding into scores."""
        if self._tap is None or not self._tap.is_input:
            return []
        return list(self.module.model.get_submodule(self._tap.layer).parameters())

    @batches.undivided()
    def has_gradient(self, of: Literal["parameters", "features"]) -> bool:
        """Whether the logits are differentiable in the one, with the other fixed."""
        x = self.tiny.x.clone().requires_grad_(of == "features")
        with torch.enable_grad(), self.frozen() if of == "features" else nullcontext():
            return self.run(x, self.tiny.adjacency).logits.requires_grad

    def state(self) -> dict[str, Tensor]:
        """The live parameters and buffers."""
        return {f"model.{name}": value for name, value in self.module.model.state_dict().items()}

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Within this, no gradient is computed for the parameters."""
        parameters = self.parameters()
        for parameter in parameters:
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in parameters:
                parameter.requires_grad_(True)

    def _choose_masking(self, tiny: Graph) -> None:
        source, target = tiny.edge_index
        kept = (source == target) | ((source + target) % 3 > 0)
        expected = self._own(GraphEdits(removed=(~kept).nonzero()[:, 0]).with_edges(tiny))
        masked = tiny.adjacency.masked(kept.to(tiny.x.dtype))
        for way in ("layers", "weights") if self.uses_edges else ():
            self.masking = way
            if self._matches(expected, tiny.features, masked):
                return
        self.masking = None

    def _find_input_weights(self, tiny: Graph) -> list[Tensor] | None:
        weights: dict[int, Tensor] = {}

        def project(weight: Tensor, bias: Tensor | None) -> Tensor:
            weights[id(weight)] = weight
            return tiny.matrix.project(weight, bias)

        x = LazyMatrix(tiny.x, project, tiny.x.clone, True)
        self.run(x, tiny.adjacency)
        return list(weights.values()) if weights and not x.was_built else None
