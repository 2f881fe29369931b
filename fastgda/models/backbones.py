"""The models that `pretrain` trains: PyG layers and a linear head, as in the GraphCTA paper."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv, GINConv, SAGEConv

from fastgda.graph.features import built, standardised
from fastgda.graph.graph import Graph
from fastgda.models.predictor import standard_inputs
from fastgda.models.tails import LogScale
from fastgda_kernels.dropout import relu_dropout_

_HEADS = 2


def _gin(inputs: int, outputs: int) -> nn.Module:
    # Sums grow with the degree; the norm keeps hubs on the scale of other nodes.
    first = nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.ReLU()
    return GINConv(nn.Sequential(*first, nn.Linear(outputs, outputs)))


def _gat(inputs: int, outputs: int) -> nn.Module:
    heads = _HEADS if outputs % _HEADS == 0 else 1
    return GATConv(inputs, outputs // heads, heads)


LAYERS: dict[str, Callable[[int, int], nn.Module]] = {
    "gcn": GCNConv,
    "residual": SAGEConv,
    "sage": SAGEConv,
    "gat": _gat,
    "gin": _gin,
    "mlp": nn.Linear,
}


class Backbone(nn.Module):
    """`Backbone(**model.config)` builds the same architecture again. Only "gcn" reads weights.

    "residual" encodes each node alone and adds each layer's output to that, so a node's own
    features reach the head whatever its neighbours are.
    """

    dropout_seed: int | None = None  # by default, each call draws one

    def __init__(
        self,
        kind: str,
        num_features: int,
        num_classes: int,
        hidden: int = 128,
        layers: int = 2,
        dropout: float = 0.5,
        log_columns: Sequence[int] = (),
    ) -> None:
        super().__init__()
        if kind not in LAYERS:
            raise ValueError(f"backbone must be auto or one of {', '.join(LAYERS)}, not {kind!r}")
        if hidden < 1 or layers < 1 or not 0 <= dropout < 1:
            raise ValueError("hidden and layers must be at least 1, and dropout in [0, 1)")
        self.config: dict[str, Any] = {
            "kind": kind,
            "num_features": num_features,
            "num_classes": num_classes,
            "hidden": hidden,
            "layers": layers,
            "dropout": dropout,
        }
        self.encoder = nn.Linear(num_features, hidden) if kind == "residual" else None
        widths = [hidden if self.encoder else num_features] + [hidden] * (layers - 1)
        self.layers = nn.ModuleList(LAYERS[kind](width, hidden) for width in widths)
        self.head = nn.Linear(hidden, num_classes)
        self.centre = nn.Buffer(torch.zeros(num_features))
        self.scale = nn.Buffer(torch.ones(num_features))
        if not all(0 <= column < num_features for column in log_columns):
            raise ValueError(f"log_columns must be below {num_features}")
        self.take_logs(LogScale(log_columns) if log_columns else None)

    def take_logs(self, tails: LogScale | None) -> None:
        """From now on, the features pass through `tails` first."""
        self.tails = tails
        self.config["log_columns"] = [] if tails is None else tails.columns.tolist()

    def fit_scale(self, graph: Graph) -> None:
        """Take the features' units out, so that one learning rate and decay suit every graph.

        Dense columns are standardised. In a sparse matrix, indicators and counts keep their zeros
        and share one scale, unless a column's size is far from the others'.
        """
        matrix, n = graph.matrix, graph.num_nodes
        mean, variance, used = matrix.moments()
        centre, scale = mean, torch.where(variance > 1e-12 * mean.square(), variance.rsqrt(), 0)
        if matrix.pattern is not None:
            is_indicator = variance <= 1.001 * mean.square() * (n / used - 1)
            is_dense = (used > n / 2) & ~is_indicator
            typical = matrix.values[~is_dense[matrix.pattern.columns.owner]].abs().median()
            typical = torch.where(typical > 0, typical, 1)
            size = ((variance + mean.square()) * n / used).sqrt()  # of the non-zeros
            size = torch.where((size / typical).log10().abs() > 1.5, size, typical)
            centre, scale = mean * is_dense, torch.where(is_dense, scale, 1 / size)
        self.centre.copy_(centre)
        self.scale.copy_(scale)

    def forward(
        self, x: Tensor, edge_index: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        x, edge_index, edge_weight = standard_inputs(self, x, edge_index, edge_weight)
        kind = self.config["kind"]
        edges = {"gcn": (edge_index, edge_weight), "mlp": ()}.get(kind, (edge_index,))
        x = standardised(self.tails(x) if self.tails else x, self.centre, self.scale)
        x = self._activated(self.encoder(x), 0) if self.encoder else x
        for place, layer in enumerate(self.layers, 1):
            change = self._activated(layer(x, *edges), place)
            x = x + change if self.encoder else change
        return self.head(x)

    def _activated(self, x: Tensor, place: int) -> Tensor:
        if not self.training or not self.config["dropout"]:
            return x.relu_()
        # A mini-batch is run again for its gradient, and must then get the same mask.
        seed = hash((self.dropout_seed or int(torch.randint(1 << 30, ())), place)) % 2**31
        return relu_dropout_(built(x), self.config["dropout"], seed)
