import pytest
import torch

from fastgda_kernels.spmm import Pattern, aggregate
from tests.oracles import kernels as oracle
from tests.oracles.compare import assert_same_function


@pytest.mark.parametrize(
    ("rows", "columns", "entries", "width", "heads"),
    [
        (3, 3, 0, 4, 1),
        (1, 1, 3, 1, 1),
        (37, 50, 60, 5, 1),
        (40, 9, 400, 131, 1),
        (20, 20, 90, 24, 3),
    ],
)
def test_values_and_gradients(device, rows, columns, entries, width, heads):
    row = (torch.rand(entries) ** 4 * rows).long()  # a hub, empty rows and repeats
    column = torch.randint(columns, (entries,))
    pattern = Pattern.of(row.to(device), column.to(device), (rows, columns))
    weights, x, bias = torch.randn(entries, heads), torch.randn(columns, width), torch.randn(width)
    assert_same_function(
        lambda w, x, b: aggregate(pattern, w, x, b),
        lambda w, x, b: oracle.aggregate(row, column, w, x, rows) + b,
        [weights, x, bias],
        device,
    )
    assert_same_function(
        lambda x: aggregate(pattern, weights.to(device), x),
        lambda x: oracle.aggregate(row, column, weights.double(), x, rows),
        [x],
        device,
    )


@pytest.mark.parametrize("transposed", [False, True])
def test_hubs(device, transposed):
    """A GPU cuts rows into pieces of 128 entries; these start and end on and beside the cuts."""
    hubs = torch.repeat_interleave(torch.tensor([128, 256, 0, 129, 127, 1, 900, 0, 150]))
    hubs, others = hubs[torch.randperm(len(hubs))], torch.randint(9, hubs.shape)
    row, column = (others, hubs) if transposed else (hubs, others)
    pattern = Pattern.of(row.to(device), column.to(device), (9, 9))
    assert_same_function(
        lambda w, x: aggregate(pattern, w, x),
        lambda w, x: oracle.aggregate(row, column, w, x, 9),
        [torch.randn(len(row), 1), torch.randn(9, 3)],
        device,
    )


def test_gradcheck():
    pattern = Pattern.of(*torch.randint(5, (2, 12)), (5, 5))
    inputs = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in [(12,), (5, 3)]]
    assert torch.autograd.gradcheck(lambda w, x: aggregate(pattern, w, x), inputs)


def test_mismatched_shapes_are_refused():
    pattern = Pattern.of(*torch.randint(5, (2, 12)), (5, 5))
    with pytest.raises(ValueError, match="5 columns"):
        aggregate(pattern, torch.ones(12), torch.ones(4, 3))
    with pytest.raises(ValueError, match="bias"):
        aggregate(pattern, torch.ones(12), torch.ones(5, 3), torch.ones(1))
    with pytest.raises(ValueError, match="out of range"):
        Pattern.of(torch.tensor([0]), torch.tensor([5]), (5, 5))
    for short in pattern.rows.sum, pattern.rows.broadcast:
        with pytest.raises(ValueError, match="rows"):
            short(torch.ones(2, 1))
