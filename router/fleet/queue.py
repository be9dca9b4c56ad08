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
    """Each set of needs has a line of its own, so that waiting for a rare worker holds up no one else."""

    def __init__(self, has_room: Callable[[Needs], bool]) -> None:
        self._has_room = has_room
        self._lines: dict[Needs, list[Waiter]] = {}
        self._arrivals = itertools.count()

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    @contextlib.contextmanager
    def join(self, needs: Needs, priority: int, moving: bool) -> Iterator[Waiter]:
        waiter = Waiter(not moving, priority, next(self._arrivals), asyncio.Event())
        line = self._lines.setdefault(needs, [])
        bisect.insort(line, waiter)
        try:
            yield waiter
        finally:
            del line[bisect.bisect_left(line, waiter)]
            if not line:
                del self._lines[needs]
            self.wake()

    def next_up(self) -> Waiter | None:
        """The first waiter for whom a worker has room."""
        return min((line[0] for needs, line in self._lines.items() if self._has_room(needs)), default=None)

    def wake(self) -> None:
        if self._lines and (waiter := self.next_up()):
            waiter.woken.set()
