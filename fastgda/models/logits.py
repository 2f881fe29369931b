"""Logits in the forms that corrections work on."""

import math

import torch
from torch import Tensor

_SUREST = 20.0  # nats
FLOOR = 12.0  # nats, where a few labels set the scale


def log_probabilities(logits: Tensor) -> Tensor:
    """With a floor, so that a few very sure nodes do not outweigh the rest."""
    return logits.log_softmax(1).clamp(min=-_SUREST)


def mixture(own: Tensor, proposed: Tensor, weight: float) -> Tensor:
    """log((1 − weight)·softmax(own) + weight·softmax(proposed))."""
    return torch.logaddexp(
        own.log_softmax(1) + math.log1p(-weight), proposed.log_softmax(1) + math.log(weight)
    )


def floored(logits: Tensor) -> Tensor:
    """Log-probabilities with a floor, and a mean of 0 in each row."""
    logs = logits.log_softmax(1).clamp(min=-FLOOR)
    return logs - logs.mean(1, True)
