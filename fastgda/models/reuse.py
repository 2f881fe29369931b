"""Keeping a model's scorer between calls of `predict`, for as long as the model stays as it is."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch_geometric.inspector import Inspector

from fastgda.models.scorer import Scorer

_MOST_BYTES = 1 << 26  # of weights; examining a larger model is a small part of running it


class _Snapshot(NamedTuple):
    """All that a deep copy of a module would hold."""

    structure: bytes
    tensors: list[Tensor]

    def equals(self, other: "_Snapshot | None") -> bool:
        if other is None or self.structure != other.structure:
            return False
        return all(map(torch.equal, self.tensors, other.tensors))


_kept: WeakKeyDictionary[nn.Module, tuple[Hashable, _Snapshot, Any]] = WeakKeyDictionary()


@contextmanager
def reused[S](model: nn.Module, use: Hashable, make: Callable[[], S]) -> Iterator[S]:
    """The last call's scorer if `use` and the model are the same, and otherwise a new one."""
    now = _snapshot(model)
    last = _kept.pop(model, None) if now else None  # so that no other thread takes it meanwhile
    if last is not None and last[0] == use and last[1].equals(now):
        yield last[2]
        _kept[model] = last
        return
    scorer = make()
    is_plain = isinstance(scorer, Scorer) and not scorer.tiny.fields and not scorer.notes
    before = _copy(_snapshot(scorer.module)) if now and is_plain else None  # type: ignore[attr-defined]
    yield scorer
    # A model that remembers anything of a graph must start afresh.
    if before and before.equals(_snapshot(scorer.module)) and (now := _copy(now)):  # type: ignore[attr-defined]
        _kept[model] = use, now, scorer


class _Describer(pickle.Pickler):
    """It names code by its address, and sets tensors aside. Nothing ever unpickles its output."""

    tensors: list[Tensor]

    def reducer_override(self, value: Any) -> Any:
        if type(value) is OrderedDict and not value:  # each module has a dozen, for hooks
            return str, ()
        if isinstance(value, Tensor):
            self.tensors.append(value)
            return str, (f"{value.dtype} {value.device}",)
        if value is not str and isinstance(value, type | FunctionType | ModuleType | Inspector):
            return str, (id(value),)
        return NotImplemented


def _snapshot(module: nn.Module) -> _Snapshot | None:
    describer = _Describer(structure := io.BytesIO())
    describer.tensors = tensors = list[Tensor]()
    try:
        describer.dump(module)
        size = sum(each.nbytes for each in tensors)
    except Exception:  # the user's own attributes, or a sparse tensor
        return None
    return _Snapshot(structure.getvalue(), tensors) if size <= _MOST_BYTES else None


def _copy(snapshot: _Snapshot | None) -> _Snapshot | None:
    return snapshot and snapshot._replace(tensors=[t.detach().clone() for t in snapshot.tensors])
