"""Paces the reading of large bodies, so that a burst waits in its clients' sockets and not in memory."""

import asyncio
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from thinkrelay.router.errors import too_many, unavailable
from thinkrelay.router.limits import Limits
from thinkrelay.router.records.progress import Progress

LARGE_BYTES = 2**20  # A smaller body never waits.
UNPREPARED_BYTES = 64 * 2**20  # Each tenant's large bodies may take so much until they are prompts.
_TRUSTED_SECONDS = 2  # After this a body counts only what has arrived, so a slow sender holds up no other.
_POLL_SECONDS = 0.01


@dataclass(frozen=True, slots=True)
class _Begun:
    announced: int
    at: float


class LargeBodies:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._lines: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._waiting_bytes: Counter[str] = Counter()
        self._begun: dict[Progress, _Begun] = {}

    def needs_turn(self, progress: Progress, announced: int) -> bool:
        """Ask this before each read, with the body's size as far as that is known."""
        return announced > LARGE_BYTES and progress not in self._begun

    async def wait_for_turn(self, progress: Progress, announced: int) -> None:
        """Return once the tenant's earlier bodies leave room for this one.

        Raises a 429 at once if its line is too long, and a 503 if the line stands still.
        """
        tenant, timeout, most = progress.caller.tenant, self._limits.queue_timeout, self._limits.open_bytes
        if (waiting := self._waiting_bytes[tenant]) and waiting + announced > most:
            problem = f"This key has {waiting} bytes of requests waiting to be read, and the limit is {most}"
            raise too_many(f"{problem} (the router's --max-open-bytes).")
        self._waiting_bytes[tenant] += announced
        try:
            async with self._lines[tenant], asyncio.timeout(timeout):
                while (held := self._unprepared(tenant)) and held + announced > UNPREPARED_BYTES:
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            message = f"This key's other large requests made no room for this one in {timeout:g} s"
            raise unavailable("overloaded", f"{message} (the router's --queue-timeout).") from None
        finally:
            self._waiting_bytes[tenant] -= announced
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
