"""Waiting in turn, so that one tenant's backlog does not stand in front of the others."""

import asyncio
import contextlib
from collections import OrderedDict, deque
from collections.abc import AsyncIterator
from typing import Generic, TypeVar

from thinkrelay.router.errors import unavailable

Item = TypeVar("Item")


class FairQueue(Generic[Item]):
    """Each tenant has a line of its own, and the lines take turns."""

    def __init__(self) -> None:
        self._lines: OrderedDict[str, deque[Item]] = OrderedDict()

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def __bool__(self) -> bool:
        return bool(self._lines)

    @property
    def first(self) -> Item:
        return next(iter(self._lines.values()))[0]

    def add(self, tenant: str, item: Item, urgent: bool = False) -> None:
        """An urgent item goes before all others."""
        line = self._lines.setdefault(tenant, deque())
        if urgent:
            line.appendleft(item)
            self._lines.move_to_end(tenant, last=False)
        else:
            line.append(item)

    def remove(self, tenant: str, item: Item) -> None:
        if item is self.first:
            self._lines.move_to_end(tenant)
        self._lines[tenant].remove(item)
        if not self._lines[tenant]:
            del self._lines[tenant]


class Lanes:
    """A semaphore whose waiters stand in a `FairQueue`."""

    def __init__(self, count: int) -> None:
        self._unused = count
        self._waiting: FairQueue[asyncio.Event] = FairQueue()

    @property
    def free(self) -> bool:
        return self._unused > 0 and not self._waiting

    @contextlib.asynccontextmanager
    async def take(self, tenant: str, timeout: float) -> AsyncIterator[None]:
        """Raises a 503 if no lane comes free in time."""
        if not self.free:
            await self._wait(tenant, timeout)
        self._unused -= 1
        self._wake()
        try:
            yield
        finally:
            self._unused += 1
            self._wake()

    async def _wait(self, tenant: str, timeout: float) -> None:
        self._waiting.add(tenant, turn := asyncio.Event())
        try:
            async with asyncio.timeout(timeout):
                while not (self._unused and self._waiting.first is turn):
                    turn.clear()
                    await turn.wait()
        except TimeoutError:
            message = "The router was busy with other costly requests for as long as a request may queue."
            raise unavailable("overloaded", message) from None
        finally:
            self._waiting.remove(tenant, turn)
            self._wake()

    def _wake(self) -> None:
        if self._unused and self._waiting:
            self._waiting.first.set()
