"""Server-sent events, written straight to the client's socket from the link's reader."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from aiohttp import HttpVersion11, web

from thinkrelay.relay.write_batch import WRITES, write_now
from thinkrelay.router.api.endpoint import Exchange
from thinkrelay.router.errors import ApiError
from thinkrelay.router.event_stream import AnswerEvent
from thinkrelay.router.generation.generation import Generation

HEADERS_WAIT_SECONDS = 10  # Headers wait for a first token, so that an early failure is a status code.
PING_SECONDS = 10
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class Renderer(Protocol):
    """One API's stream. It is asked for `start`, any number of `events` and `ping`, then `end` or `error`."""

    def start(self) -> bytes: ...
    def events(self, choice: int, events: Sequence[AnswerEvent]) -> bytes: ...
    def ping(self) -> bytes: ...
    def end(self) -> bytes: ...
    def error(self, error: ApiError) -> bytes: ...


class _SocketSink:
    __slots__ = (
        "_chunked",
        "_early",
        "_http",
        "_render",
        "_start",
        "begun",
        "congested",
        "silent",
        "transport",
    )

    def __init__(self, http: web.Request, renderer: Renderer) -> None:
        if http.transport is None:
            raise ConnectionResetError
        self._http, self.transport = http, http.transport
        self._start, self._render = renderer.start, renderer.events
        self._chunked = http.version >= HttpVersion11
        # Events wait here for the headers. The stream's start is rendered then, to tell of cached tokens.
        self._early: list[tuple[int, Sequence[AnswerEvent]]] | None = []
        self.begun: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.congested, self.silent = False, True

    def note_backlog(self) -> None:
        self.congested = self._http.protocol.writing_paused

    async def drained(self) -> None:
        await self._http.writer.drain()
        self.congested = False

    def begin(self) -> None:
        if not self.begun.done():
            self.begun.set_result(None)

    def write(self, choice: int, events: Sequence[AnswerEvent]) -> None:
        if self._early is None:
            self.send(self._render(choice, events))
        else:
            self._early.append((choice, events))

    def retract(self, choice: int) -> bool:
        return False

    def send(self, data: bytes) -> None:
        if data:
            self.silent = False
            write = self, b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data
            if WRITES.waiting is None:
                write_now([write])
            else:
                WRITES.waiting.append(write)

    def open(self) -> None:
        early, self._early = self._early, None
        self.send(self._start() + b"".join(self._render(*written) for written in early or ()))


async def stream(
    exchange: Exchange,
    generation: Generation,
    renderer: Renderer,
    before_last: Callable[[bytes], Awaitable[bytes]] | None = None,
) -> web.StreamResponse:
    """`before_last` gets the last events before the client does, and returns those to send."""
    sink = _SocketSink(exchange.http, renderer)
    run = asyncio.create_task(generation.run(sink))
    try:
        await _wait_to_begin(run, sink)
        response = web.StreamResponse(headers={**_HEADERS, **exchange.headers()})
        await response.prepare(exchange.http)
        sink.open()
        while not run.done():
            sink.silent = True
            await asyncio.wait([run], timeout=PING_SECONDS)
            if sink.silent and not run.done() and not exchange.http.protocol.writing_paused:
                sink.send(renderer.ping())
    finally:
        if run.cancel():
            await asyncio.wait([run])
    try:
        run.result()
        last = renderer.end()
    except ApiError as error:
        last = renderer.error(error)
    if generation.error and generation.error.code == "slow_reader":
        _hang_up(exchange.http)
    else:
        if before_last:
            last = await before_last(last)
        await _close(exchange.http, response, last, exchange.limits.reader_timeout)
    return response


def finished_stream(exchange: Exchange, events: bytes) -> web.Response:
    return web.Response(body=events, headers={**_HEADERS, **exchange.headers()})


async def _wait_to_begin(run: asyncio.Task[None], sink: _SocketSink) -> None:
    await asyncio.wait([run, sink.begun], timeout=HEADERS_WAIT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    if run.done() and not sink.begun.done():
        run.result()


async def _close(http: web.Request, response: web.StreamResponse, last: bytes, timeout: float) -> None:
    try:
        async with asyncio.timeout(timeout):
            await response.write_eof(last)
    except (TimeoutError, ConnectionError):
        _hang_up(http)


def _hang_up(http: web.Request) -> None:
    if http.transport:
        http.transport.abort()
