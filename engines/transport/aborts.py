"""Aborts that outlive the cancelled task that asked for them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from thinkrelay.engines.protocol import EngineError

Abort = Callable[[], Awaitable[object]]


class Aborts:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def send(self, abort: Abort) -> None:
        task = asyncio.create_task(self._send(abort))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def finish(self) -> None:
        await asyncio.gather(*self._running)

    async def _send(self, abort: Abort) -> None:
        with contextlib.suppress(EngineError):  # an engine that has gone holds nothing
            await abort()
