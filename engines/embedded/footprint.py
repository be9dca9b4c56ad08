"""The memory that a checkpoint will take, read from its headers, and the type in which it fits."""

import json
import math
from collections import Counter
from pathlib import Path

import torch
from safetensors import safe_open

from thinkrelay.engines.embedded.capacity import capacity_of

_FLOAT_TYPES = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}
_PROCESS_BYTES = 500_000_000  # torch, transformers and a short sequence's cache
_GPU_PROCESS_BYTES = 1_000_000_000  # The driver's context alone takes over half of this.
_FLOAT32_SHARE = 0.8  # of the memory; a type that is only a preference must leave room for long sequences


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
