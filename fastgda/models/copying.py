"""Copying a user's model, so that nothing done to the copy reaches it."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from fastgda.torch_internals import compiled_from, tree_leaves


def working_type(model: nn.Module) -> torch.dtype:
    """float64 for a float64 model; otherwise float32, since 16 bits lose small steps."""
    is_double = any(p.dtype == torch.float64 for p in model.parameters())
    return torch.float64 if is_double else torch.float32


def forget_edges(model: nn.Module) -> None:
    """Turn off PyG's `cached=True`, with which a layer answers with the first edges it saw."""
    for layer in model.modules():
        if getattr(layer, "cached", False) is True:
            caches = {name: None for name in vars(layer) if name.startswith("_cached")}
            vars(layer).update(caches, cached=False)


def unwrapped(model: nn.Module) -> nn.Module:
    """Without what `torch.compile`, `DataParallel` or `DistributedDataParallel` put around it."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return model if (inner := compiled_from(model)) is None else unwrapped(inner)


def private_copy(model: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    model = unwrapped(model)
    if any(nn.parameter.is_lazy(p) for p in model.parameters()):
        raise ValueError("the model has uninitialised parameters; train it or load its weights")
    model = copied(model).to(device, dtype).eval()
    forget_edges(model)
    if not any(p.requires_grad for p in model.parameters()):  # frozen for serving
        for parameter in model.parameters():
            parameter.requires_grad_(parameter.is_floating_point())
    return model


def copied[M: nn.Module](module: M, shared: Iterable[Tensor] = ()) -> M:
    """A deep copy. A tensor that a layer kept from its last call is cut from its history."""
    kept = (value for layer in module.modules() for value in tree_leaves(vars(layer)))
    memo: dict[int, Any] = {
        id(t): t.detach().clone() for t in kept if isinstance(t, Tensor) and not t.is_leaf
    }
    with torch.no_grad():  # or a scripted model's copies would not be leaves
        return copy.deepcopy(module, memo | {id(t): t for t in shared})
