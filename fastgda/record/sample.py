"""A fixed-size sample of the embeddings, and its map in two dimensions."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_SIZE = 1500


class Sample(NamedTuple):
    """The same nodes before and after adaptation, on the CPU."""

    nodes: Tensor  # (s,)
    before: Tensor  # (s, h)
    after: Tensor

    @staticmethod
    def choose(num_nodes: int) -> Tensor:
        return torch.randperm(num_nodes, generator=torch.Generator().manual_seed(0))[:_SIZE].clone()

    @classmethod
    def of(cls, nodes: Tensor, before: Tensor, after: Tensor) -> "Sample":
        return cls(nodes, *(z.detach().float().cpu() for z in (before, after)))

    def maps(self) -> tuple[Tensor, Tensor]:
        """Two (s, 2) maps within [−1, 1], the second turned to lie over the first."""
        before, after = _principal_plane(self.before), _principal_plane(self.after)
        left, _, right = torch.linalg.svd(after.T @ before)  # orthogonal Procrustes
        return _framed(before), _framed(after @ left @ right)


def _principal_plane(z: Tensor) -> Tensor:
    # Directions carry the class, while lengths mostly follow the degree.
    z = z.nan_to_num(0, 0, 0)
    z = (F.normalize(z) if z.shape[1] > 3 else z).double()
    z = F.pad(z - z.mean(0), (0, 1))  # at least two columns
    return z @ torch.linalg.eigh(z.T @ z).eigenvectors[:, [-1, -2]]


def _framed(points: Tensor) -> Tensor:
    """Outliers go to the border, so that they do not squeeze the rest."""
    low, high = points.quantile(0.002, 0), points.quantile(0.998, 0)
    return ((2 * points - low - high) / (high - low).clamp(min=1e-12)).clamp(-1, 1)
