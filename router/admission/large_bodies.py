"""Paces the reading of large bodies, so that a burst waits in its clients' sockets and not in memory."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass

from thinkrelay.router.errors import unavailable
from thinkrelay.router.records.progress import Progress

LARGE_BYTES = 2**20  # A smaller body never waits.
UNPREPARED_BYTES = 128 * 2**20  # Each tenant's large bodies may take so much until they are prompts.
_TRUSTED_SECONDS = 2  # After this a body counts only what has arrived, so a slow sender holds up no other.
_POLL_SECONDS = 0.01


@dataclass(frozen=True, slots=True)
class _Begun:
    announced: int
    at: float


class LargeBodies:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._lines: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._begun: dict[Progress, _Begun] = {}

    async def wait_for_turn(self, progress: Progress, announced: int) -> None:
        """Return once the tenant's earlier bodies leave room for this one, or raise a 503 at the timeout.

        Call it before each read, with the body's size as far as that is known.
        """
        if announced <= LARGE_BYTES or progress in self._begun:
            return
        tenant, timeout = progress.caller.tenant, self._timeout
        try:
            async with asyncio.timeout(timeout), self._lines[tenant]:
                while (held := self._unprepared(tenant)) and held + announced > UNPREPARED_BYTES:
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            message = f"This key's other large requests kept this one waiting for {timeout:g} s"
            raise unavailable("overloaded", f"{message} (the router's --queue-timeout).") from None
        self._begun[progress] = _Begun(announced, time.monotonic())

    def end(self, progress: Progress) -> None:
        self._begun.pop(progress, None)

    def _unprepared(self, tenant: str) -> int:
        trusted_since = time.monotonic() - _TRUSTED_SECONDS
        return sum(
            max(progress.caller.size, begun.announced if begun.at > trusted_since else 0)
            for progress, begun in self._begun.items()
            if progress.caller.tenant == tenant and progress.generation is None
        )
