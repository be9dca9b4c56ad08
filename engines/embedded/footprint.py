"""Which device a model goes to, the memory that it will take there, and the type in which it fits."""

import contextlib
import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from safetensors import safe_open

# By a line's controller in /proc/self/cgroup, for versions 2 and 1: the folder, the limit's file, and the
# figure in memory.stat for what is in use. Cached files are not in it, since the kernel gives them up.
_CONTROL_GROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}
_FLOAT_TYPES = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}
_PROCESS_BYTES = 500_000_000  # torch, transformers and a short sequence's cache
_GPU_PROCESS_BYTES = 1_000_000_000  # The driver's context alone takes over half of this.
_FLOAT32_SHARE = 0.8  # of the memory; a type that is only a preference must leave room for long sequences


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


def fitting_dtype(
    folder: Path, dtype: str, device: torch.device, *, copies: int = 1, has_peer: bool = False
) -> str:
    """The type to load so many copies in. Raises `ValueError` if they cannot fit.

    An engine with a peer must come to the peer's type without asking it. So it leaves room for both, and goes
    by the total memory, which does not depend on who started first.
    """
    numbers, capacity = _count_numbers(folder), capacity_of(device)
    stored = _FLOAT_TYPES[max(_FLOAT_TYPES, key=numbers.__getitem__)]
    process = _PROCESS_BYTES if device.type == "cpu" else _GPU_PROCESS_BYTES

    def needed(dtype: str) -> int:
        width: int = getattr(torch, dtype).itemsize
        return copies * (numbers.total() * width + process)

    if dtype == "auto":
        room = capacity.total / 2 if has_peer else capacity.free
        # Most processors only emulate the narrower types.
        widens = device.type == "cpu" and needed("float32") <= _FLOAT32_SHARE * room
        dtype = "float32" if widens else stored
    if needed(dtype) <= capacity.free:
        return dtype
    subject = "it needs" if copies == 1 else f"{copies} copies of it need"
    narrower = f"; --dtype bfloat16 needs {_gigabytes(needed('bfloat16'))}" if dtype == "float32" else ""
    raise ValueError(
        f"{subject} {_gigabytes(needed(dtype))} of memory in {dtype}, and {capacity.place} has "
        f"{_gigabytes(capacity.free)} free of {_gigabytes(capacity.total)}{narrower}"
    )


def _count_numbers(folder: Path) -> Counter[str]:
    """By their stored type, in the files that transformers will read. A folder may hold other copies."""
    names = {"model.safetensors"}
    index = folder / "model.safetensors.index.json"
    if index.exists() and not (folder / "model.safetensors").exists():
        names = set(json.loads(index.read_bytes())["weight_map"].values())
    numbers: Counter[str] = Counter()
    for name in names:
        with safe_open(folder / name, "numpy") as file:
            for tensor in map(file.get_slice, file.keys()):
                numbers[tensor.get_dtype()] += math.prod(tensor.get_shape())
    return numbers


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.1f} GB"
