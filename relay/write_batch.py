"""Writes to clients' sockets, put off until all the tokens of a frame have been parsed.

A system call leaves the processor's caches cold, so this costs less than sending each token as it is parsed.
"""

import asyncio
from collections.abc import Iterable
from typing import Protocol


class Outlet(Protocol):
    transport: asyncio.Transport

    def note_backlog(self) -> None:
        """Note that the socket did not take all that was written."""


class WriteBatch:
    __slots__ = ("waiting",)

    def __init__(self) -> None:
        self.waiting: list[tuple[Outlet, bytes]] | None = None  # It is None between frames.

    def begin(self) -> None:
        self.waiting = []

    def flush(self) -> None:
        waiting, self.waiting = self.waiting, None
        write_now(waiting or ())


def write_now(writes: Iterable[tuple[Outlet, bytes]]) -> None:
    for outlet, data in writes:
        if not (transport := outlet.transport).is_closing():
            transport.write(data)
            if transport.get_write_buffer_size():
                outlet.note_backlog()


WRITES = WriteBatch()  # A batch never outlasts one call on the event loop, so all links can share this one.
