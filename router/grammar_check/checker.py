"""Asks a helper whether xgrammar compiles a constraint, so that no engine is sent one that it cannot.

Some schemas take xgrammar minutes or crash it. Each verdict is kept, so that such a schema costs that once.
"""

import asyncio
import hashlib
from collections import OrderedDict
from functools import partial
from weakref import WeakValueDictionary

from thinkrelay.model.conversation import PromptError
from thinkrelay.parsers import Constraint
from thinkrelay.router.costly.helpers import OutOfBounds
from thinkrelay.router.costly.work import CostlyWork
from thinkrelay.router.grammar_check.compiler import find_fault

VERDICTS = 4096


class GrammarChecker:
    def __init__(self, work: CostlyWork, cpu_seconds: float) -> None:
        self._work, self._cpu_seconds = work, cpu_seconds
        self._verdicts: OrderedDict[bytes, str] = OrderedDict()  # A verdict is empty if it compiles.
        # Requests with one grammar wait for the first. If its client leaves, the next takes over.
        self._judging: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def check(self, constraint: Constraint, field: str, tenant: str = "") -> None:
        """Raises PromptError if the constraint does not compile within its bounds."""
        key = hashlib.sha256(constraint.whole.encode()).digest()
        if key not in self._verdicts:
            async with self._judging.setdefault(key, asyncio.Lock()):
                if key not in self._verdicts:
                    self._verdicts[key] = await self._judge(constraint.whole, tenant)
                if len(self._verdicts) > VERDICTS:
                    self._verdicts.popitem(last=False)
        self._verdicts.move_to_end(key)
        if fault := self._verdicts[key]:
            raise PromptError(f"the schema in {field} {fault}", field)

    async def _judge(self, tag: str, tenant: str) -> str:
        try:
            fault = await self._work.run_in_helper(
                tenant, partial(find_fault, tag), len(tag), self._cpu_seconds
            )
        except OutOfBounds as error:
            if error.timed_out:
                return f"takes more than {self._cpu_seconds:g} s to compile"
            return "crashes the grammar compiler, or takes too much memory to compile"
        return fault and f"cannot be compiled: {fault}"
