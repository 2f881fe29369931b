import pytest
import torch

from fastgda_kernels.dropout import relu_dropout_
from tests.oracles.compare import assert_same_function


def kept(shape, rate, seed):
    return relu_dropout_(torch.ones(shape, dtype=torch.float64), rate, seed) > 0


def test_it_is_relu_under_one_mask_on_every_back_end(device):
    mask = kept((70, 33), 0.3, 2**31 - 1)
    assert_same_function(
        lambda x: relu_dropout_(x.clone(), 0.3, 2**31 - 1),
        lambda x: x.relu() * mask / 0.7,
        [torch.randn(70, 33)],
        device,
    )


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_the_draws_are_independent(rate):
    first, second = (kept((2000, 128), rate, seed).double() for seed in (5, 6))
    assert (first.mean(0) - (1 - rate)).abs().max() < 0.05
    others = first, second, first.roll(1, 0), first.roll(1, 1)
    correlations = torch.stack([each.flatten() for each in others]).corrcoef()
    assert (correlations - torch.eye(4)).abs().max() < 0.01
