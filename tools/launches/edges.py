import torch

from fastgda_kernels.edges import gpu


def launch() -> None:
    pointer, members = torch.arange(1001), torch.arange(5000, dtype=torch.int32)
    for heads in 1, 4:
        gpu.broadcast(torch.empty(1000, heads), members)
    for heads in 1, 20, 128:
        for largest in False, True:
            gpu.reduce(torch.empty(5000, heads), pointer, members, largest)
    gpu.perturb(torch.empty(1000), members, 10)
    gpu.project_budget(torch.empty(5000), 10.0)
