"""Heavy-tailed columns, such as amounts, on a logarithmic scale."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_SAMPLED_ROWS = 1 << 16
_HEAVY = 10  # kurtosis; that of a normal distribution is 3, and of an exponential one 9
_KNEE = 0.05  # the quantile of the sizes, below which the scale is linear


class LogScale(nn.Module):
    """asinh(x / knee) in some columns: log|x| with its sign far from 0, and linear near it."""

    def __init__(self, columns: Sequence[int]) -> None:
        super().__init__()
        self.columns = nn.Buffer(torch.tensor(columns), persistent=False)
        self.knee = nn.Buffer(torch.ones(len(columns)))

    @classmethod
    def fitted(cls, x: Tensor, candidates: Sequence[int]) -> "LogScale | None":
        """For those whose non-zeros have a kurtosis that is large, and that the scale halves."""
        sample, knees = x[:: max(1, len(x) // _SAMPLED_ROWS)].cpu().double().T, {}
        for column in candidates:
            values = sample[column][sample[column] != 0]
            if (kurtosis := _kurtosis(values)) > _HEAVY:
                knee = values.abs().quantile(_KNEE)
                if _kurtosis((values / knee).asinh()) < kurtosis / 2:
                    knees[column] = float(knee)
        if not knees:
            return None
        scale = cls([*knees])
        scale.knee.copy_(torch.tensor([*knees.values()]))
        return scale.to(x.device)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_copy(1, self.columns, (x[:, self.columns] / self.knee).asinh())


def _kurtosis(values: Tensor) -> float:
    squares = (values - values.mean()).square()
    return float(squares.square().mean() / squares.mean().square())
