"""How much memory a process can take, and how much it took."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from fastgda.scale import ranks

# For cgroups 2 and 1: the names of the limit, the use and the page cache.
_CGROUPS = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def memory_at_hand(device: torch.device) -> float:
    """The bytes that this process can still take. Ranks on one machine share its memory."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    rooms = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        rooms += _cgroup_rooms(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    room = (min(rooms) + psutil.swap_memory().free) / ranks.local_world_size()
    if sys.platform == "linux":
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:  # ulimit -v
            room = min(room, limit - process.memory_info().vms)
    return room


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    status = Path("/proc/self/status")  # getrusage would start from the peak of the parent process
    if status.exists() and (found := re.search(rb"VmHWM:\s*(\d+)", status.read_bytes())):
        return int(found[1]) * 1024
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _cgroup_rooms(membership: Path, root: Path) -> Iterator[int]:
    """What is left under each limit of this process's control groups and their parents."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        limit, used, cache = _CGROUPS[controller]
        for part in Path(group), *Path(group).parents:
            folder = root / controller / part.relative_to("/")
            try:
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            except (OSError, ValueError):  # not mounted here, or the limit is "max"
                continue
            yield room + sum(int(stats.get(name, 0)) for name in cache)


def in_units(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
