import pytest
import torch

from fastgda.graph.neighbours import Neighbours
from fastgda_kernels.neighbours import Lists
from tests.oracles.compare import assert_near, assert_same_function


def messy_edges(nodes, count):
    """With a hub, loops, repeats and isolated nodes."""
    return torch.stack([(torch.rand(count) ** 4 * nodes).long(), torch.randint(nodes, (count,))])


def joined(edges, nodes):
    matrix = torch.zeros(nodes, nodes, dtype=torch.float64).index_put_(
        tuple(edges), torch.ones(()).double()
    )
    return matrix.maximum(matrix.T).fill_diagonal_(0)


@pytest.mark.parametrize(
    ("rows", "columns", "count", "width"),
    [(3, 3, 0, 1), (150, 150, 500, 4), (40, 150, 700, 19), (1, 9, 30, 8)],
)
def test_lists_and_their_sums(device, rows, columns, count, width):
    edges = messy_edges(columns, count)
    lists, matrix = Lists.of(*edges.to(device), rows, columns), joined(edges, columns)[:rows]
    assert lists.pointer.diff().tolist() == matrix.sum(1).tolist()
    assert lists.others.tolist() == matrix.nonzero()[:, 1].tolist()
    x, scale, base = torch.randn(columns, width), torch.rand(rows), torch.randn(rows, width)
    sums, out = matrix @ x.double(), torch.empty_like(base, device=device)
    assert_near(lists.sum(x.to(device), 0.0, out, None, None), sums)
    found = lists.sum(x.to(device), 2.0, out, scale.to(device), base.to(device))
    assert_near(found, base + scale[:, None] * (sums + 2 * x[:rows]))


def test_an_end_out_of_range_is_refused():
    with pytest.raises(ValueError, match="out of range"):
        Lists.of(torch.tensor([0]), torch.tensor([-1]), 2, 2)


def test_smoothing_and_its_gradient(device):
    edges, scores = messy_edges(30, 60), torch.randn(30, 3)
    walk = joined(edges, 30) + torch.eye(30)
    walk /= walk.sum(1, True)

    def page_rank(home):
        now = home
        for _ in range(10):
            now = 0.8 * walk @ now + 0.2 * home
        return now

    neighbours = Neighbours(edges.to(device), None, scores.to(device))
    assert_same_function(lambda z: neighbours.smooth(z, 0.2), page_rank, [scores], device)
