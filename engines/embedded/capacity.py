"""Which device a model goes to, and how much memory this process may use there."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

# By a line's controller in /proc/self/cgroup, for versions 2 and 1: the folder, the limit's file, and the
# figure in memory.stat for what is in use. Cached files are not in it, since the kernel gives them up.
_CONTROL_GROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


@dataclass(frozen=True, slots=True)
class Capacity:
    place: str
    total: int
    free: int


def find_device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    return torch.device(name)


def capacity_of(device: torch.device, root: Path = Path("/")) -> Capacity:
    if device.type in ("cuda", "xpu"):  # other devices use the machine's own memory
        free, total = torch.get_device_module(device).mem_get_info(device)
        return Capacity(f"the GPU {device}", total, free)
    machine = psutil.virtual_memory()
    limits = [Capacity("this machine", machine.total, machine.available), *_container_limits(root)]
    smallest = min(limits, key=lambda limit: limit.total)
    return Capacity(smallest.place, smallest.total, min(limit.free for limit in limits))


def _container_limits(root: Path) -> Iterator[Capacity]:
    """Those of this process's control group and of every group above it."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _CONTROL_GROUPS:
            continue
        mount, limit_file, in_use = _CONTROL_GROUPS[controller]
        group = Path(path.lstrip("/"))
        for folder in (root / mount / one for one in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # the group is out of sight, or its limit is "max"
                limit = int((folder / limit_file).read_text())
                yield Capacity("this container", limit, max(limit - _statistic(folder, in_use), 0))


def _statistic(group: Path, name: str) -> int:
    with contextlib.suppress(OSError):  # some sandboxes give only the limit
        return int(dict(map(str.split, (group / "memory.stat").read_text().splitlines())).get(name, 0))
    return 0
