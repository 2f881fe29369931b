import pytest
import torch
import torch.nn.functional as F

from fastgda_kernels import dense
from fastgda_kernels.dense import linear, unit_rows
from tests.oracles.compare import assert_same_function


@pytest.mark.parametrize(("n", "inner", "outer"), [(1, 1, 1), (7, 165, 2), (301, 64, 129)])
def test_linear(n, inner, outer):
    inputs = [torch.randn(n, inner), torch.randn(outer, inner), torch.randn(outer)]
    assert_same_function(linear, F.linear, inputs)
    assert_same_function(linear, F.linear, inputs[:2])


def test_unit_rows(device):
    assert_same_function(unit_rows, F.normalize, [torch.randn(33, 70)], device)


@pytest.mark.parametrize("rows", [70, 401])
def test_linear_of_transposed_matrices(rows):
    inputs = [torch.randn(300, rows).T, torch.randn(300, 65).T, torch.randn(65)]
    assert_same_function(linear, F.linear, inputs)


def test_a_long_inner_product_goes_in_pieces(monkeypatch):
    a, b, dot = torch.randn(9, 7), torch.randn(9, 7), torch.dot
    monkeypatch.setattr(dense, "_LONGEST_DOT", 10)
    monkeypatch.setattr(torch, "dot", lambda x, y: dot(x, y) if len(x) <= 10 else None)
    torch.testing.assert_close(dense.inner(a, b), (a * b).sum())


@pytest.mark.parametrize("width", [1, 64, 77])
def test_nonzeros_are_torchs(width):
    x = torch.randn(50, width) * (torch.rand(50, width) < 0.2)
    x[0, 0] = torch.nan
    row, column, values = dense.nonzeros(x)
    assert torch.equal(torch.stack([row, column], 1).long(), x.nonzero())
    torch.testing.assert_close(values, x[x != 0], equal_nan=True)


@pytest.mark.parametrize("classes", [3, 20])
def test_cross_entropy_is_torchs(classes):
    logits, labels = torch.randn(30, classes), torch.randint(-1, classes, (30,))
    for target, options in (labels, {"ignore_index": -1}), (logits.flip(0).softmax(1), {}):
        expected = F.cross_entropy(logits, target, reduction="none", **options)
        torch.testing.assert_close(dense.cross_entropy(logits, target), expected)
