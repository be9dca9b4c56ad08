"""Asks a helper whether xgrammar compiles a constraint, so that no engine is sent one that it cannot.

Some schemas take xgrammar minutes or crash it. Each verdict is kept, so that such a schema costs that once.
Only helpers compile, so the serving process never imports xgrammar.
"""

import asyncio
import hashlib
import os
import re
import sys
from collections import OrderedDict
from functools import cache, partial
from importlib.util import find_spec
from typing import Any
from weakref import WeakValueDictionary

from thinkrelay.model import Prompt
from thinkrelay.parsers import Constraint
from thinkrelay.router.errors import invalid
from thinkrelay.router.prepare.helpers import OutOfBounds
from thinkrelay.router.prepare.scheduler import Scheduler

VERDICTS = 4096
_LOG_PREFIX = re.compile(r"\[[\d:]+\] \S+:\d+: ")  # xgrammar begins its errors with a time and a place.
_UNUSED_MODULES = ("xgrammar.contrib", "xgrammar.matcher", "xgrammar.testing")

if not find_spec("xgrammar"):  # Otherwise a router would start, and fail at its first forced call.
    raise ModuleNotFoundError("a router needs xgrammar, which `pip install --no-deps --group grammar` adds")


class GrammarChecker:
    def __init__(self, scheduler: Scheduler, cpu_seconds: float) -> None:
        self._scheduler, self._cpu_seconds = scheduler, cpu_seconds
        self._verdicts: OrderedDict[bytes, str] = OrderedDict()  # A verdict is empty if it compiles.
        # Requests with one grammar wait for the first. If its client leaves, the next takes over.
        self._judging: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def check_prompt(self, prompt: Prompt, tenant: str) -> None:
        if prompt.constraint:
            spec = prompt.spec
            shaped = spec.response_schema is not None or spec.demands_text
            field = "response_format" if shaped and spec.tool_choice != "required" else "tools"
            await self.check(prompt.constraint, field, tenant)

    async def check(self, constraint: Constraint, field: str, tenant: str = "") -> None:
        """Raises a 400 if the constraint does not compile within its bounds."""
        key = hashlib.sha256(constraint.whole.encode()).digest()
        if key not in self._verdicts:
            async with self._judging.setdefault(key, asyncio.Lock()):
                if key not in self._verdicts:
                    self._verdicts[key] = await self._judge(constraint.whole, tenant)
                if len(self._verdicts) > VERDICTS:
                    self._verdicts.popitem(last=False)
        self._verdicts.move_to_end(key)
        if fault := self._verdicts[key]:
            raise invalid(field, f"its grammar {fault}")

    async def _judge(self, tag: str, tenant: str) -> str:
        try:
            fault = await self._scheduler.run_in_helper(
                tenant, "grammar", partial(find_fault, tag), len(tag), self._cpu_seconds
            )
        except OutOfBounds as error:
            if error.timed_out:
                return f"takes more than {self._cpu_seconds:g} s to compile (the router's --compile-timeout)"
            return "crashes the grammar compiler, or takes too much memory (the router's --max-helper-bytes)"
        return fault and f"cannot be compiled: {fault}"


@cache
def load_compiler() -> Any:
    from unittest.mock import Mock

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Importing numpy would start threads in a process that forks.
    if "xgrammar" not in sys.modules:
        # Compiling needs neither torch nor transformers, which are most of xgrammar's start-up and memory.
        if "transformers" not in sys.modules:  # A checkpoint's tokenizer class may be using both.
            sys.modules.update(transformers=Mock(), torch=None)  # type: ignore[call-overload]
        sys.modules.update(dict.fromkeys(_UNUSED_MODULES, Mock()))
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
