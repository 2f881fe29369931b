import pytest
import torch
import torch.nn.functional as F

from fastgda_kernels.messages import Messages
from fastgda_kernels.spmm import Pattern
from tests.oracles.compare import assert_same_function

ROWS, COLUMNS, EDGES = 35, 9, 70


@pytest.mark.parametrize(
    ("heads", "span", "depth", "shared", "slope"),
    [(1, 5, 0, False, 0.2), (2, 3, 3, True, 0.0), (1, 70, 7, False, 1.0)],
)
@pytest.mark.parametrize("use", ["summed", "scored"])
def test_against_the_formula(device, use, heads, span, depth, shared, slope):
    """Some rows are empty, and one is a hub. With `shared`, all have one target and one probe."""
    row, column = (torch.rand(EDGES) ** 4 * ROWS).long(), torch.randint(COLUMNS, (EDGES,))
    pattern, width = Pattern.of(row.to(device), column.to(device), (ROWS, COLUMNS)), heads * span
    features, own = torch.randn(EDGES, depth), (1 if shared else ROWS, width)

    def fused(sources, targets, matrix, last):
        messages = Messages(pattern, sources, targets, features.to(device), matrix, slope)
        return messages.summed(last) if use == "summed" else messages.scored(last, heads)

    def formula(sources, targets, matrix, last):
        z = sources[column] + targets.expand(ROWS, -1)[row] + features.double() @ matrix
        m = F.leaky_relu(z, slope).view(EDGES, heads, span)
        if use == "scored":
            return (m * last.expand(ROWS, -1)[row].view_as(m)).sum(2)
        return z.new_zeros(ROWS, width).index_add(0, row, (m * last[..., None]).flatten(1))

    shapes = (COLUMNS, width), own, (depth, width), (EDGES, heads) if use == "summed" else own
    assert_same_function(fused, formula, [*map(torch.randn, shapes)], device)


def test_shapes_are_checked():
    pattern = Pattern.of(*torch.randint(4, (2, 6)), (4, 4))
    with pytest.raises(ValueError, match="do not fit"):
        Messages(pattern, torch.randn(3, 8)).summed(torch.ones(6, 1))
