"""The choices that wait for a pair of workers."""

import asyncio
import bisect
import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from thinkrelay.router.fleet.features import Needs


class Waiter(NamedTuple):
    """Waiters sort by their fields: streams that are moving first, then by priority, then by arrival."""

    is_new: bool
    priority: int
    arrival: int
    woken: asyncio.Event


class WaitingLine:
    """Each set of needs has a line of its own, so that waiting for a rare worker holds up no one else.

    So has each tenant. They take turns, and a priority counts only among a tenant's own requests.
    """

    def __init__(self, has_room: Callable[[Needs], bool]) -> None:
        self._has_room = has_room
        self._lines: dict[tuple[Needs, str], list[Waiter]] = {}
        self._last_turns: dict[str, int] = {}
        self._arrivals = itertools.count()

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    @contextlib.contextmanager
    def join(self, needs: Needs, tenant: str, priority: int, moving: bool) -> Iterator[Waiter]:
        waiter = Waiter(not moving, priority, next(self._arrivals), asyncio.Event())
        line = self._lines.setdefault((needs, tenant), [])
        bisect.insort(line, waiter)
        try:
            yield waiter
            self._last_turns[tenant] = next(self._arrivals)
        finally:
            del line[bisect.bisect_left(line, waiter)]
            if not line:
                del self._lines[needs, tenant]
            self.wake()

    def next_up(self) -> Waiter | None:
        """Find the first waiter for whom a worker has room."""
        roomy = set(filter(self._has_room, {needs for needs, _ in self._lines}))
        firsts = [
            (line[0].is_new, self._last_turns.get(tenant, -1), line[0])
            for (needs, tenant), line in self._lines.items()
            if needs in roomy
        ]
        return min(firsts)[-1] if firsts else None

    def wake(self) -> None:
        if self._lines and (waiter := self.next_up()):
            waiter.woken.set()
