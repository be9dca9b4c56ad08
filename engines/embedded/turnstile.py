"""A semaphore whose waiters go by priority."""

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import AsyncIterator


class Turnstile:
    def __init__(self, places: int) -> None:
        self._free = places
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    @contextlib.asynccontextmanager
    async def place(self, priority: int) -> AsyncIterator[None]:
        """The lowest priority gets the next free place, and equal ones go by arrival."""
        admitted = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (priority, next(self._arrivals), admitted))
        self._admit()
        try:
            await admitted
            yield
        finally:
            if not admitted.cancelled():
                self._free += 1
                self._admit()

    def _admit(self) -> None:
        while self._free and self._waiting:
            if not (admitted := heapq.heappop(self._waiting)[2]).cancelled():
                self._free -= 1
                admitted.set_result(None)
