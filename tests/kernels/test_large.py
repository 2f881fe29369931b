"""The CPU kernels' paths for inputs that no cache holds, and for more than 2³¹ numbers."""

import sys

import numpy as np
import pytest
import torch

from fastgda.scale import batches, nodes
from fastgda_kernels.dense import empty, reusing_memory
from fastgda_kernels.edges import Groups, index_type
from fastgda_kernels.neighbours import Lists
from fastgda_kernels.spmm import Pattern, aggregate, aggregate_rows
from tests.oracles.compare import assert_near


def test_counting_sort_is_a_stable_sort():
    owner = (torch.rand(300_001) ** 3 * 5000).long()
    groups = Groups.of(owner, 5003)
    assert torch.equal(groups.members.long(), owner.argsort(stable=True))
    assert torch.equal(groups.pointer.diff(), owner.bincount(minlength=5003))


@pytest.mark.parametrize(("width", "heads"), [(5, 1), (32, 1), (42, 2), (70, 1)])
def test_aggregation_from_a_tall_matrix(width, heads):
    x, weights = torch.randn(2**22 // width + 9, width), torch.randn(900, heads)
    row, column = torch.randint(50, (900,)), torch.randint(len(x), (900,))
    terms = x[column].double() * weights.repeat_interleave(width // heads, 1)
    expected = torch.zeros(50, width).double().index_add_(0, row, terms)
    pattern = Pattern.of(row, column, (50, len(x)))
    assert_near(aggregate(pattern, weights, x), expected)
    assert_near(aggregate_rows(pattern, weights, x, slice(7, 31)), expected[7:31])


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file with holes")
@pytest.mark.parametrize("width", [1024, 4096])
def test_rows_past_two_to_the_31_numbers(tmp_path, width):
    count = 2**31 // width + 3
    x = torch.from_numpy(np.memmap(tmp_path / "x", np.float32, "w+", shape=(count, width)))
    x[-2:] = last = torch.randn(2, width)
    row, column = torch.tensor([0, 1]), torch.tensor([count - 2, count - 1])
    pattern = Pattern.of(row, column, (2, count))
    assert pattern.columns_by_row.dtype == torch.int32
    for heads in 1, width // 8:
        assert torch.equal(aggregate(pattern, torch.ones(2, heads), x), last)
    lists = Lists.of(row, column, 2, count)
    assert torch.equal(lists.sum(x, 0.0, torch.empty(2, width), None, None), last)
    with batches.batched(batches.Batching(1 << 12, 32, x.device, on_disk=True)):
        assert torch.equal(nodes.take(x, column), last)


def test_indices_widen_when_they_must():
    assert (index_type(5, 2**31 - 1), index_type(5, 2**31)) == (torch.int32, torch.int64)


def test_memory_is_reused_only_after_its_last_view_is_gone():
    like, shape = torch.empty(0), (1 << 20, 2)
    with reusing_memory():
        first = empty(shape, like).fill_(1)
        view, address = first[5:].numpy(), first.data_ptr()
        del first
        second = empty(shape, like).fill_(2)
        assert (view == 1).all()
        del view
        assert empty(shape, like).data_ptr() == address != second.data_ptr()
    assert (second == 2).all()
