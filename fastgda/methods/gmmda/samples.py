"""The bounded samples from which GMM-DA's set-up estimates scales and covariances."""

from torch import Tensor

from fastgda.scale import nodes

_SIZE = 1 << 15  # nodes of each domain


def sample_of(x: Tensor, among: Tensor | None = None) -> Tensor:
    """The same nodes' rows for any matrix of a domain, whole on every rank. `among` is a mask."""
    if among is None:
        return nodes.selected(x, nodes.own_sample(len(x), _SIZE, x.device))
    rows = among.nonzero()[:, 0]
    return nodes.selected(x, rows[nodes.own_sample(len(rows), _SIZE, rows.device)])
