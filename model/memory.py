"""Left to itself, glibc keeps hundreds of megabytes that a vocabulary or a large request needed briefly."""

import ctypes
import sys

# These are M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX, with their values.
_OPTIONS = {-1: 8 * 2**20, -3: 2 * 2**20, -8: 1}


def release_freed_memory() -> None:
    _call("malloc_trim", 0)


def release_large_blocks_at_once() -> None:
    """Call this before any thread starts. Child processes inherit it."""
    for option, value in _OPTIONS.items():
        _call("mallopt", option, value)


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
