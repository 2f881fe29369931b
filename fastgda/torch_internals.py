"""The private names of torch that fastgda needs. tests/test_internals.py says which one broke."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["compiled_from", "hollow", "plain_tensors", "tree_leaves", "tree_map_only", "writes_to"]

plain_tensors = torch._C.DisableTorchFunctionSubclass  # within it, subclasses override nothing


def writes_to(tensor: Tensor) -> int:
    """How often torch has changed it in place."""
    return tensor._version


def hollow(cls: type, like: Tensor) -> Any:
    """A tensor of a subclass, with the shape, type and device of `like` and no memory."""
    make: Any = Tensor._make_wrapper_subclass
    return make(cls, like.shape, dtype=like.dtype, device=like.device)


def compiled_from(model: Any) -> nn.Module | None:
    """The module inside one that `torch.compile` returned."""
    return getattr(model, "_orig_mod", None)
