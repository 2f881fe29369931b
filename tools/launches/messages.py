import torch

from fastgda_kernels.messages import gpu
from fastgda_kernels.messages.walk import Walk, Wanted


def launch() -> None:
    entries, x = torch.arange(5000, dtype=torch.int32), torch.empty(1000, 128)
    for depth in 0, 4, 32:
        edges = torch.empty(5000, depth), torch.empty(depth, 128), torch.empty(5000, 2)
        walk = Walk(torch.arange(1001), entries, entries, x, x, x, *edges, 0.2, 2, True)
        gpu.run(walk, Wanted(sums=True))
        gpu.run(walk._replace(weights=torch.empty(0, 2)), Wanted(dots=True))
        gpu.run(walk, Wanted(True, True, True, True))
        gpu.run(walk._replace(probes_are_own=False), Wanted(slopes=True))
