"""Reading a large vocabulary takes three times the memory that it keeps, and glibc holds on to the rest."""

import ctypes
import sys


def release_freed_memory() -> None:
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
