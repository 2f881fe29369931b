"""Statistics of scores, which are (n, C) and need no labels."""

import torch
from torch import Tensor

from fastgda.scale import nodes
from fastgda_kernels.dense import inner

_SAMPLED_NODES = 1 << 16
_SHORT = 0.3  # of the mean square row: shorter rows are not stretched to unit length


def sampled(x: Tensor, among: Tensor | None = None) -> Tensor:
    """The rows from which the judge and the default method take their statistics."""
    return nodes.sample(x, _SAMPLED_NODES, among)


def centred(scores: Tensor) -> Tensor:
    """Without the column means, which are the offset, and the row means, which softmax ignores."""
    scores = scores - scores.mean(0)
    return scores.sub_(scores.mean(1, True))


def std(scores: Tensor) -> Tensor:
    """The root mean square of the centred scores."""
    return standardised(scores)[1]


def standard(scores: Tensor) -> Tensor:
    return standardised(scores)[0]


def standardised(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The centred scores with a deviation of 1, and the deviation that they had."""
    scores = centred(scores)
    size = (inner(scores, scores) / scores.numel()).sqrt().clamp(min=1e-12)
    return scores.div_(size), size


def directions(scores: Tensor) -> Tensor:
    """Rows of about one length, standardised: how long a text is says little of its class."""
    squares = scores.square().mean(1, True)
    return standard(scores * (squares + _SHORT * squares.mean()).clamp(min=1e-24).rsqrt())


def answer_shares(logits: Tensor) -> Tensor:
    return logits.argmax(1).bincount(minlength=logits.shape[1]).to(logits) / len(logits)


def mutual_information(logits: Tensor) -> Tensor:
    """H(mean p) − mean H(p), in nats: high when each prediction is sure and the classes even."""

    def terms(rows: Tensor) -> Tensor:
        logs = rows.log_softmax(1)
        return torch.cat([(p := logs.exp()), p * logs], 1)

    mean, negative_entropy = nodes.mean(logits, terms).chunk(2)
    mean = mean.clamp(min=torch.finfo(mean.dtype).tiny)
    return negative_entropy.sum() - (mean * mean.log()).sum()


def are_finite(logits: Tensor) -> bool:
    return not nodes.summed(lambda rows: (~rows.isfinite()).sum(), logits)
