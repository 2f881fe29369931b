"""Personalised PageRank as a layer of its own, so that it can run as a hop."""

from torch import Tensor, nn

from fastgda.graph.neighbours import Neighbours


class Smoothing(nn.Module):
    def __init__(self, restart: float) -> None:
        super().__init__()
        self.restart = restart

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        return Neighbours(edge_index, edge_weight, x).smooth(x, self.restart)
