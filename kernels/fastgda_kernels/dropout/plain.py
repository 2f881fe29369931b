"""ReLU and dropout in torch."""

import torch
from torch import Tensor

# Odd multipliers below 2³¹, for a multiply-xorshift hash whose top 24 bits are the draw.
FIRST, SECOND, THIRD = 0x61C88647, 0x21F0AAAD, 0x735A2D97
_WORD = 2**32 - 1


def forward(x: Tensor, least: int, scale: float, seed: int) -> None:
    h = ((torch.arange(len(x), device=x.device) & _WORD) * FIRST + seed) & _WORD
    h = ((h ^ (h >> 16)) * SECOND) & _WORD
    h = ((h ^ (h >> 15)) * THIRD) & _WORD
    x.relu_().mul_(scale).masked_fill_(h >> 8 < least, 0)


def backward(grad: Tensor, out: Tensor, scale: float) -> Tensor:
    return (grad * scale).masked_fill_(out <= 0, 0)
