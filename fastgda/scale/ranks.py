"""Collective operations among the processes of a job. With one process they change nothing.

Every rank must make the same calls in the same order, so a branch may depend only on what all
ranks know.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_TIMEOUT = timedelta(minutes=10)
_FAREWELL, _FAREWELL_TIMEOUT = 1, timedelta(seconds=5)  # the tag of a message, and the wait for it
_group: ContextVar["dist.ProcessGroup | None"] = ContextVar("group", default=None)
# One for each world, apart from the program's own group, which may lack gloo or a timeout.
_own_groups: dict[object, "dist.ProcessGroup"] = {}
atexit.register(_own_groups.clear)  # gloo's threads abort the process if they outlive Python


def launched_group() -> "dist.ProcessGroup | None":
    """All the ranks that `torchrun` or the program started, or None if there is only one."""
    if not dist.is_available():
        return None
    if not dist.is_initialized():
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
            return None
        _call(dist.init_process_group, _backend(), timeout=_TIMEOUT)
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
    if dist.get_world_size() > 1 and dist.group.WORLD not in _own_groups:
        _own_groups[dist.group.WORLD] = _call(dist.new_group, backend=_backend(), timeout=_TIMEOUT)
    return _own_groups.get(dist.group.WORLD)


def with_host(group: "dist.ProcessGroup") -> "dist.ProcessGroup":
    """`group`, or a new one of the same ranks if, like NCCL, it sends no tensors of the host."""
    if "cpu:" in dist.get_backend_config(group):
        return group
    if group not in _own_groups:
        members = dist.get_process_group_ranks(group)
        options = {"backend": _backend(), "timeout": _TIMEOUT, "use_local_synchronization": True}
        _own_groups[group] = _call(dist.new_group, members, **options)
    return _own_groups[group]


def require_own_card(device: torch.device) -> None:
    """NCCL refuses two ranks on one card, with an error that looks like a lost rank."""
    if device.type == "cuda" and world_size() > 1:
        cards = all_gather_objects(str(torch.cuda.get_device_properties(device).uuid))
        if len(set(cards)) < len(cards):
            raise ValueError(
                f"{len(cards)} ranks share {len(set(cards))} GPUs; start one rank for each GPU"
            )


@contextmanager
def joined(group: "dist.ProcessGroup | None") -> Iterator[None]:
    """Within this, operations span the group. With None, this process works alone."""
    token = _group.set(group if group is not None and group.size() > 1 else None)
    try:
        yield
    finally:
        _group.reset(token)


def group() -> "dist.ProcessGroup | None":
    return _group.get()


def world_size() -> int:
    return 1 if (ranks := group()) is None else ranks.size()


def rank() -> int:
    return 0 if (ranks := group()) is None else ranks.rank()


def local_world_size() -> int:
    """How many processes the launcher started here."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def bounds(rows: int) -> list[int]:
    """Rank r's shard of `rows` rows is bounds[r] : bounds[r + 1]."""
    return [rows * other // world_size() for other in range(world_size() + 1)]


def shard(rows: int) -> slice:
    return slice(*bounds(rows)[rank() : rank() + 2])


def all_starts(length: int) -> list[int]:
    """Where each rank's part begins if this one's has `length` rows, and then the total."""
    lengths = torch.zeros(world_size(), dtype=torch.int64)
    lengths[rank()] = length
    return [0, *accumulate(all_sum(lengths).tolist())]


def all_count(x: Tensor) -> int:
    """The rows of all ranks."""
    return len(x) if group() is None else all_starts(len(x))[-1]


def all_sum(x: Tensor) -> Tensor:
    """The sum of each rank's `x`. Across ranks it has no gradient."""
    if group() is None:
        return x
    x = x.detach().clone(memory_format=torch.contiguous_format)
    _call(dist.all_reduce, x, group=group())
    return x


def barrier() -> None:
    """Until every rank is here."""
    all_sum(torch.zeros(1))


def all_any(holds: Tensor | bool) -> bool:
    return bool(holds if group() is None else all_sum(torch.tensor(int(holds))))


def all_true(holds: Tensor | bool) -> bool:
    return not all_any(not holds)


def all_gather_objects[T](value: T) -> list[T]:
    """Each rank's value, which is small and can be pickled."""
    found: list[Any] = [value] * world_size()
    if group() is not None:
        _call(dist.all_gather_object, found, value, group=group())
    return found


def is_first_with(value: object) -> bool:
    """Whether no lower rank has the same value, such as a path to write to."""
    return all_gather_objects(value).index(value) == rank()


def all_gather(x: Tensor) -> Tensor:
    """All ranks' rows, in order."""
    if group() is None:
        return x
    places = all_starts(len(x))
    whole = x.new_empty(places[-1], *x.shape[1:])
    whole[places[rank()] : places[rank() + 1]] = x.detach()
    for other, (start, stop) in enumerate(pairwise(places)):
        _call(dist.broadcast, whole[start:stop], group=group(), group_src=other)
    return whole


def all_to_all(
    x: Tensor, sent: Sequence[int], received: Sequence[int] | None = None, out: Tensor | None = None
) -> Tensor:
    """Send each rank in turn its number of rows of `x`. Returns those that came, in rank order."""
    received = all_to_all_counts(sent) if received is None else received
    out = x.new_empty(sum(received), *x.shape[1:]) if out is None else out
    _call(dist.all_to_all_single, out, x.contiguous(), list(received), list(sent), group=group())
    return out


def all_to_all_counts(sent: Sequence[int]) -> list[int]:
    """Tell each rank how many rows it is about to get, and learn the same from each."""
    return all_to_all(torch.tensor(sent), [1] * world_size(), [1] * world_size()).tolist()


def rotated(x: Tensor, steps: int) -> Tensor:
    """The `x` of the rank that is `steps` further round the ring."""
    if steps % world_size() == 0:
        return x
    receiver = (rank() - steps) % world_size()
    return all_to_all(x, [len(x) * (other == receiver) for other in range(world_size())])


@contextmanager
def failing_together() -> Iterator[None]:
    """If one rank refuses its part of the input, all raise its error."""
    try:
        yield
    except (ValueError, FileExistsError) as error:
        all_gather_objects(error)
        raise
    for found in all_gather_objects(None):
        if found is not None:
            raise found


@contextmanager
def leaving() -> Iterator[None]:
    """If an error ends this rank's job, the others' ends too, even if the program goes on.

    A rank that fails says so to the others. Where one does not say the same, gloo's wait times out
    and closes the connections. The next job gets a new group.
    """
    try:
        yield
    except BaseException:
        if (ours := group()) is not None and ours in _own_groups.values():
            _own_groups.clear()
            with suppress(RuntimeError):
                others = [other for other in range(world_size()) if other != rank()]
                works = [ours.recv([torch.zeros(1)], other, _FAREWELL) for other in others]
                works += [ours.send([torch.zeros(1)], other, _FAREWELL) for other in others]
                for work in works:
                    work.wait(_FAREWELL_TIMEOUT)
        raise


def _backend() -> str:
    has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    return "cpu:gloo,cuda:nccl" if has_nccl else "gloo"


def _call(collective: Callable[..., Any], *args: Any, **options: Any) -> Any:
    try:
        return collective(*args, **options)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise ConnectionError(
            "another rank was lost or did not answer; run the job again to resume from its "
            "checkpoint, or pass distributed=False if only some ranks call adapt "
            f"({str(error).splitlines()[0]})"
        ) from error
