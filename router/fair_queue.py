"""A semaphore at which tenants take turns, so that one's backlog does not stand in front of the others."""

import asyncio
import contextlib
from collections import OrderedDict, deque
from collections.abc import AsyncIterator

from thinkrelay.router.errors import ApiError, unavailable


def too_busy() -> ApiError:
    message = "The router was busy with other costly requests for as long as a request may queue"
    return unavailable("overloaded", f"{message} (the router's --queue-timeout).")


class FairQueue:
    def __init__(self, count: int) -> None:
        self._unused = count
        self._lines: OrderedDict[str, deque[asyncio.Event]] = OrderedDict()  # The first has its turn.

    @property
    def free(self) -> bool:
        return self._unused > 0 and not self._lines

    @contextlib.asynccontextmanager
    async def take(self, tenant: str, timeout: float) -> AsyncIterator[None]:
        """Raises a 503 if no place comes free in time."""
        if not self.free:
            await self._wait(tenant, timeout)
        self._unused -= 1
        try:
            yield
        finally:
            self._unused += 1
            self._wake()

    async def _wait(self, tenant: str, timeout: float) -> None:
        line = self._lines.setdefault(tenant, deque())
        line.append(woken := asyncio.Event())
        try:
            async with asyncio.timeout(timeout):
                while self._next_up() is not woken:
                    woken.clear()
                    await woken.wait()
            self._lines.move_to_end(tenant)
        except TimeoutError:
            raise too_busy() from None
        finally:
            line.remove(woken)
            if not line:
                del self._lines[tenant]
            self._wake()

    def _next_up(self) -> asyncio.Event | None:
        return next(iter(self._lines.values()))[0] if self._unused and self._lines else None

    def _wake(self) -> None:
        if woken := self._next_up():
            woken.set()
