"""Keeps the open requests within their limit, and waits for them when the router shuts down."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from thinkrelay.router.errors import ApiError, unavailable
from thinkrelay.router.records.progress import Progress


class Admission:
    def __init__(self, most_requests: int) -> None:
        self._most_requests = most_requests
        self._open: set[Progress] = set()
        self.draining = False

    @property
    def open_requests(self) -> int:
        return len(self._open)

    @contextlib.contextmanager
    def admit(self, progress: Progress) -> Iterator[None]:
        """Front ends hold this from a request's first byte to its answer's last."""
        if self.open_requests >= self._most_requests:
            message = f"The router has {self.open_requests} open requests, which is its limit."
            raise ApiError(429, "too_many_requests", message, retry_after=1)
        self._open.add(progress)
        try:
            yield
        finally:
            self._open.remove(progress)

    def begin_drain(self) -> None:
        self.draining = True

    async def drain(self, timeout: float) -> None:
        """Let open requests finish, and end those that outlast `timeout` with an error."""
        deadline = time.monotonic() + timeout
        while self._open and time.monotonic() < deadline + 1:
            if time.monotonic() >= deadline:
                for progress in self._open:
                    if progress.generation and progress.generation.running:
                        progress.generation.fail(unavailable("shutting_down", "The router is shutting down."))
            await asyncio.sleep(0.05)
