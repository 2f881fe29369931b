"""The bounded samples from which GMM-DA's set-up estimates scales and covariances."""

from torch import Tensor

from fastgda.scale import nodes

_SIZE = 1 << 15  # nodes of each domain


def sample_of(x: Tensor, among: Tensor | None = None) -> Tensor:
    return nodes.sample(x, _SIZE, among)
