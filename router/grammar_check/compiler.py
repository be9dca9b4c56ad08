"""Compiles a grammar with xgrammar. Only helpers call this, so the serving process never imports it."""

import os
import re
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

_LOG_PREFIX = re.compile(r"\[[\d:]+\] \S+:\d+: ")  # xgrammar begins its errors with a time and a place.
_UNUSED_MODULES = ("transformers", "xgrammar.contrib", "xgrammar.matcher", "xgrammar.testing")

if not find_spec("xgrammar"):  # Otherwise a router would start, and fail at its first forced call.
    raise ModuleNotFoundError("a router needs xgrammar, which `pip install --no-deps --group grammar` adds")


@cache
def load_compiler() -> Any:
    from unittest.mock import Mock

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Importing numpy would start threads in a process that forks.
    if "xgrammar" not in sys.modules:
        # Compiling needs neither torch nor transformers, which are most of xgrammar's start-up and memory.
        sys.modules.update(dict.fromkeys(_UNUSED_MODULES, Mock()), torch=None)  # type: ignore[call-overload]
    import xgrammar

    pieces = [bytes([byte]) for byte in range(256)] + [b"<end>"]
    vocabulary = xgrammar.TokenizerInfo(pieces, stop_token_ids=[256])
    return xgrammar.GrammarCompiler(vocabulary, max_threads=1, cache_enabled=False)


def find_fault(tag: str) -> str:
    """Why a structural tag does not compile. The text is empty if it does."""
    compiler = load_compiler()
    try:
        compiler.compile_structural_tag(tag)
    except Exception as error:
        if isinstance(error, MemoryError) or "std::bad_alloc" in str(error):
            raise MemoryError from None
        return " ".join(_LOG_PREFIX.sub("", str(error)).split())[:300] or type(error).__name__
    return ""
