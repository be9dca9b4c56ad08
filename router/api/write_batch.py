"""Writes to clients' sockets, put off until the event loop's turn has ended.

A system call leaves the processor's caches cold. So all the tokens of a frame are parsed first, and then
all are sent, which costs less than sending each one as it is parsed.
"""

import asyncio
from functools import lru_cache


class WriteBatch:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._writes: list[tuple[asyncio.Transport, bytes]] = []

    def add(self, transport: asyncio.Transport, data: bytes) -> None:
        if not self._writes:
            self._loop.call_soon(self.flush)
        self._writes.append((transport, data))

    def flush(self) -> None:
        writes, self._writes = self._writes, []
        for transport, data in writes:
            if not transport.is_closing():
                transport.write(data)


batch_of = lru_cache(maxsize=1)(WriteBatch)
