"""Asks a child process whether xgrammar compiles a constraint, so that no engine is sent one that it cannot.

Some schemas take xgrammar minutes or crash it, and a child can be killed and replaced.
"""

import asyncio
import contextlib
import hashlib
import json
import sys
from collections import OrderedDict
from pathlib import Path

from thinkrelay.model.conversation import PromptError
from thinkrelay.parsers import Constraint

CHILD = Path(__file__).with_name("child.py")
START_SECONDS = 120
VERDICTS = 4096


class GrammarChecker:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._child: asyncio.subprocess.Process | None = None
        self._starting: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._verdicts: OrderedDict[bytes, str] = OrderedDict()  # A verdict is empty if it compiles.
        self._pending: dict[bytes, asyncio.Task[str]] = {}

    def warm(self) -> "asyncio.Task[None]":
        """Start the child now, in the background. Await the result to know when it is ready."""
        if self._starting is None or (self._starting.done() and not self._child):
            self._starting = asyncio.create_task(self._start())
        return self._starting

    async def check(self, constraint: Constraint, field: str) -> None:
        """Raises PromptError if the constraint does not compile, or takes longer than the timeout."""
        key = hashlib.sha256(constraint.whole.encode()).digest()
        if (fault := self._verdicts.get(key)) is not None:
            self._verdicts.move_to_end(key)
        else:
            if key not in self._pending:
                self._pending[key] = asyncio.create_task(self._judge(key, constraint.whole))
            # A client that leaves must not leave the child's answer unread.
            fault = await asyncio.shield(self._pending[key])
        if fault:
            raise PromptError(f"the schema in {field} {fault}", field)

    async def close(self) -> None:
        tasks = [*self._pending.values(), *filter(None, [self._starting])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._stop()

    async def _judge(self, key: bytes, tag: str) -> str:
        try:
            async with self._turn:
                child = await self._ready_child()
                try:
                    async with asyncio.timeout(self._timeout):
                        fault = await _ask(child, tag)
                except (TimeoutError, ConnectionError) as error:
                    await self._stop()
                    self.warm()
                    # Load on the machine may be to blame, so this verdict is not kept.
                    if isinstance(error, TimeoutError):
                        return f"takes more than {self._timeout:g} s to compile"
                    return "crashes the grammar compiler"
        finally:
            del self._pending[key]
        self._verdicts[key] = verdict = fault and f"cannot be compiled: {fault}"
        if len(self._verdicts) > VERDICTS:
            self._verdicts.popitem(last=False)
        return verdict

    async def _ready_child(self) -> asyncio.subprocess.Process:
        if self._child and self._child.returncode is not None:
            await self._stop()
        await self.warm()
        assert self._child
        return self._child

    async def _start(self) -> None:
        pipe = asyncio.subprocess.PIPE
        # In a session of its own, Ctrl-C does not reach it; it ends when its input closes.
        self._child = child = await asyncio.create_subprocess_exec(
            sys.executable, "-P", CHILD, stdin=pipe, stdout=pipe, start_new_session=True
        )
        assert child.stdout
        with contextlib.suppress(TimeoutError):
            if await asyncio.wait_for(child.stdout.readline(), START_SECONDS):
                return
        await self._stop()
        raise RuntimeError("the grammar checker did not start; is xgrammar installed?")

    async def _stop(self) -> None:
        child, self._child, self._starting = self._child, None, None
        if child:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()


async def _ask(child: asyncio.subprocess.Process, tag: str) -> str:
    assert child.stdin and child.stdout
    child.stdin.write(json.dumps(tag).encode() + b"\n")
    if not (line := await child.stdout.readline()):
        raise ConnectionError
    return str(json.loads(line))
