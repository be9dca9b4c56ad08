"""Closes HTTP connections that bring no request, so that they cannot take every file descriptor."""

import asyncio
import logging
import math
import resource
import time
from collections.abc import Callable
from typing import Any, cast

from aiohttp import web
from aiohttp.typedefs import Handler

log = logging.getLogger(__name__)

_WARNING_SECONDS = 60


def share_of_files(fraction: float) -> int:
    """The rest are for the other port, links, helpers and captures."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return int((2**24 if most == resource.RLIM_INFINITY else min(most, 2**24)) * fraction)


class Connections:
    """A connection that is idle after a request may stay, since load balancers count on that."""

    def __init__(self, most: int, header_timeout: float) -> None:
        self._most, self._header_timeout = most, header_timeout
        self.open = 0
        # Both have the oldest first. The first has those that owe the headers of a request, since a time.
        self._owing: dict[asyncio.Transport, float] = {}
        self._idle: dict[asyncio.Transport, None] = {}
        self._closed, self._warned_at = 0, -math.inf

    def watched(self, new_protocol: Callable[[], asyncio.Protocol]) -> Callable[[], asyncio.Protocol]:
        return lambda: _Watched(new_protocol(), self)

    def middleware(self) -> Any:
        @web.middleware
        async def note_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            transport = request.transport
            if transport:
                self._forget(transport)
            try:
                return await handler(request)
            finally:
                if transport and not transport.is_closing():
                    self._idle[transport] = None

        return note_request

    async def close_overdue(self) -> None:
        """This runs until it is cancelled."""
        while True:
            await asyncio.sleep(min(self._header_timeout / 4, 1))
            due = time.monotonic() - self._header_timeout
            while self._owing and next(iter(self._owing.values())) < due:
                self._close(next(iter(self._owing)), "sent no request in time")

    def made(self, transport: asyncio.Transport) -> None:
        self.open += 1
        if self.open > self._most:
            why = f"was one more than the limit on open files leaves room for ({self._most})"
            self._close(next(iter(self._owing or self._idle or [transport])), why)
        if not transport.is_closing():
            self._owing[transport] = time.monotonic()

    def heard(self, transport: asyncio.Transport) -> None:
        if transport in self._idle:
            del self._idle[transport]
            self._owing[transport] = time.monotonic()

    def lost(self, transport: asyncio.Transport) -> None:
        self.open -= 1
        self._forget(transport)

    def _forget(self, transport: asyncio.Transport) -> None:
        self._owing.pop(transport, None)
        self._idle.pop(transport, None)

    def _close(self, transport: asyncio.Transport, why: str) -> None:
        self._forget(transport)
        transport.abort()
        self._closed += 1
        if (now := time.monotonic()) >= self._warned_at + _WARNING_SECONDS:
            self._warned_at = now
            log.warning("closed a connection that %s (%d so far)", why, self._closed)


class _Watched(asyncio.Protocol):
    """aiohttp has one timeout for silent and idle connections alike, and no limit on their number."""

    def __init__(self, inner: asyncio.Protocol, connections: Connections) -> None:
        self._inner, self._connections = inner, connections

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._inner.connection_made(transport)
        self._connections.made(self._transport)

    def data_received(self, data: bytes) -> None:
        self._connections.heard(self._transport)
        self._inner.data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.lost(self._transport)
        self._inner.connection_lost(error)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()
