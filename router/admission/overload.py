"""Tells when the router has more work than its core can do, so that new requests are refused at once."""

import asyncio
import time

from thinkrelay.router.errors import behind

CHECK_SECONDS, LATE_SECONDS = 0.1, 0.25
LATE_CHECKS = 5  # One pause or one burst makes fewer in a row.


class LoopWatch:
    """Every stream's tokens wait for the event loop, so they are at least as late as its timers."""

    def __init__(self) -> None:
        self._late_checks = 0

    async def run(self) -> None:
        while True:
            due = time.monotonic() + CHECK_SECONDS
            await asyncio.sleep(CHECK_SECONDS)
            self._late_checks = self._late_checks + 1 if time.monotonic() - due > LATE_SECONDS else 0

    def check(self) -> None:
        """Raise a 429 if the loop has fallen behind."""
        if self._late_checks >= LATE_CHECKS:
            raise behind("it cannot keep up with the answers that it has begun")
