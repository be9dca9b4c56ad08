"""The HTTP port. It takes all waiting connections at once, so that admission sees them and can refuse them.

uvloop alone accepts one in each turn of the loop. A busy router's clients would wait unseen in the kernel.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any

from thinkrelay.router.api.connections import share_of_files

_BACKLOG = 4096
_MOST_IN_A_TURN = 256


class Listener:
    def __init__(self, new_protocol: Callable[[], asyncio.Protocol], **tls: Any) -> None:
        self._new_protocol, self._tls, self._loop = new_protocol, tls, asyncio.get_running_loop()
        self._most_in_a_turn = min(_MOST_IN_A_TURN, share_of_files(0.05))  # They are counted only later.
        self._sockets: list[socket.socket] = []
        self._connecting: set[asyncio.Task[None]] = set()

    async def open(self, host: str, port: int) -> None:
        """Raises `OSError` if the port cannot be had."""
        self._server = await self._loop.create_server(self._first, host, port, backlog=_BACKLOG, **self._tls)
        self._sockets = [socket.fromfd(one.fileno(), one.family, one.type) for one in self._server.sockets]
        for listening in self._sockets:
            listening.setblocking(False)

    def close(self) -> None:
        self._server.close()
        while self._sockets:
            self._sockets.pop().close()

    def _first(self) -> asyncio.Protocol:
        """Serve the connection that the loop has accepted, and accept those behind it."""
        for listening in self._sockets:
            with contextlib.suppress(OSError):  # None is left, or the loop will meet the same error.
                for _ in range(self._most_in_a_turn):
                    task = self._loop.create_task(self._connect(listening.accept()[0]))
                    self._connecting.add(task)
                    task.add_done_callback(self._connecting.discard)
        return self._new_protocol()

    async def _connect(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError):  # Its TLS handshake has failed, and the loop has closed it.
            await self._loop.connect_accepted_socket(self._new_protocol, client, **self._tls)
