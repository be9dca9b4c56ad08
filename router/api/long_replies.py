"""Replies that a client can make too long to build or send at once. They go out a slice at a time."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from aiohttp import web
from orjson import Fragment, dumps

_CHUNK_BYTES = 256 * 1024
_SLICE_SECONDS = 0.002
_HOLE = b"\0"  # JSON itself never holds this byte.


class Sliced:
    """An array whose items are made only when they are written, `step` at a time."""

    def __init__(self, items: Iterable[object], step: int) -> None:
        self.items, self.step = iter(items), step


def pieces(value: object, bare: bool = False) -> Iterator[bytes]:
    """The JSON of a value that may hold `Sliced` arrays at any depth. A `bare` list has no brackets."""
    arrays: list[Sliced] = []

    def leave_hole(array: Sliced) -> Fragment:
        arrays.append(array)
        return Fragment(b"[" + _HOLE + b"]")

    text = dumps(value, default=leave_hole)
    first, *others = (text[1:-1] if bare else text).split(_HOLE)
    yield first
    for array, following in zip(arrays, others, strict=True):
        separator = b""
        while items := list(islice(array.items, array.step)):
            yield separator
            yield from pieces(items, bare=True)
            separator = b","
        yield following


@dataclass(frozen=True, slots=True)
class LongReply:
    http: web.Request
    reader_timeout: float
    closes: bool  # The connection ends with this reply.

    async def send_json(self, body: object, headers: Mapping[str, str]) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/json", **headers})
        chunk, rest_at = bytearray(), time.perf_counter() + _SLICE_SECONDS
        for piece in pieces(body):
            if len(chunk) >= _CHUNK_BYTES:
                await self.deliver(response, chunk, last=False)
                chunk = bytearray()
            chunk += piece
            if time.perf_counter() > rest_at:
                await asyncio.sleep(0)
                rest_at = time.perf_counter() + _SLICE_SECONDS
        if not response.prepared:
            return web.Response(body=chunk, headers=response.headers)
        await self.deliver(response, chunk)
        return response

    async def deliver(self, response: web.StreamResponse, data: bytes | bytearray, last: bool = True) -> None:
        """Left to aiohttp, a drain would not wait for a long answer, and a stalled client could keep it."""
        loop, timeout = asyncio.get_running_loop(), self.reader_timeout
        watch: asyncio.TimerHandle

        def drop_if_stalled(unsent_before: int | None) -> None:
            nonlocal watch
            if transport := self.http.transport:
                if (unsent := transport.get_write_buffer_size()) == unsent_before:
                    transport.abort()
                else:
                    watch = loop.call_later(timeout, drop_if_stalled, unsent)

        if self.closes:
            response.force_close()
        watch = loop.call_later(0.1, drop_if_stalled, None)
        try:
            await response.prepare(self.http)
            await (response.write_eof(bytes(data)) if last else response.write(data))
        except ConnectionError:
            if not last:
                raise
        finally:
            watch.cancel()
