"""Telling the domains apart: as a loss to train against, and as a measure of what is left."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastgda.scale import batches, nodes, ranks
from fastgda.training.adam import Adam
from fastgda.training.state import State

_HIDDEN = 64
_RATE, _STEPS = 5e-3, 3  # the discriminator's, for each step of the model
_MEASURED = 2000  # samples of each domain


class Adversary:
    """A discriminator that is trained to tell source embeddings from the target's."""

    def __init__(self, width: int, like: Tensor) -> None:
        layers = nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1)
        self.layers = nn.Sequential(*layers).to(like)
        self.optimiser = Adam(list(self.layers.parameters()), _RATE)

    @batches.undivided()  # every rank has the same sample
    def loss(self, source: Tensor, target: Tensor) -> Tensor:
        """Train the discriminator a little, and return its cross-entropy against even odds.

        Unlike a reversed gradient, this does not vanish while the discriminator is winning.
        """
        both = F.layer_norm(torch.stack([source, target]), source.shape[1:])
        signs = both.new_tensor([-1, 1])[:, None, None]
        for _ in range(_STEPS):
            self.optimiser.minimise(F.softplus(signs * self.layers(both.detach())).mean())
        logits = self.layers(both)
        return (F.softplus(logits) + F.softplus(-logits)).mean() / 2

    def state(self) -> State:
        return self.layers.state_dict() | self.optimiser.state()


def proxy_a_distance(source: Tensor, target: Tensor) -> float:
    """2(1 − 2ε), where ε is the error of a linear classifier on held-out halves of the domains.

    It is about 0 if they cannot be told apart, and 2 if they always can.
    """
    generator = torch.Generator().manual_seed(0)  # the same samples before and after
    orders = (torch.randperm(ranks.all_count(z), generator=generator) for z in (source, target))
    samples = map(nodes.take, (source, target), (order[:_MEASURED] for order in orders))
    (first, first_held), (second, second_held) = (z.cpu().double().tensor_split(2) for z in samples)
    within = torch.cat([first - first.mean(0), second - second.mean(0)])
    scatter = within.T @ within
    scatter.diagonal().add_(0.01 * scatter.diagonal().mean() + 1e-30)
    direction = torch.linalg.solve(scatter, first.mean(0) - second.mean(0))  # Fisher's
    threshold = (first.mean(0) + second.mean(0)) @ direction / 2
    errors = (first_held @ direction <= threshold, second_held @ direction > threshold)
    error = sum(float(wrong.double().mean().nan_to_num(0.5)) for wrong in errors) / 2
    return max(0.0, 2 * (1 - 2 * error))
