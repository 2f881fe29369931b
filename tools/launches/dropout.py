import torch

from fastgda_kernels.dropout import gpu


def launch() -> None:
    x = torch.empty(5000)
    gpu.forward(x, 1 << 23, 2.0, 7)
    gpu.backward(x, x, 2.0)
