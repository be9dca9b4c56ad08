"""The asyncio client. It mirrors the blocking one."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Self, Unpack

import grpc

from thinkrelay.client.answers import Answer
from thinkrelay.client.connection import Connection, Receiver, Tls
from thinkrelay.client.errors import closed_early, from_rpc
from thinkrelay.client.events import Event
from thinkrelay.client.prepared import ParseRequests, Prepared, read_prepared
from thinkrelay.client.requests import Messages, Options
from thinkrelay.proto import api_pb2 as api


class _Call(Receiver):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def _read(self) -> list[Event]:
        try:
            response = await self._call.read()
        except grpc.RpcError as failure:
            raise self._fail(failure) from None
        except asyncio.CancelledError:
            self.close()
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            # grpc raises this also when another task has closed the call, which must not cancel this one.
            self._error = closed_early(self._collector.answer())
            raise self._error from None
        if response is grpc.aio.EOF:
            self.close()
            return []
        return self._collector.add(response)


class AsyncStream(_Call, AsyncIterator[Event]):
    """An answer's events. Leaving its `async with` block, or cancelling its reader, cancels what is left."""

    async def __anext__(self) -> Event:
        while not self._unread:
            if self._closed:
                raise self._error or StopAsyncIteration
            self._unread += await self._read()
        return self._unread.popleft()

    async def answer(self) -> Answer:
        """Reads to the end, and returns the whole answer, with the events that were read before."""
        async for _ in self:
            pass
        return self._whole()


class AsyncParser(_Call):
    """One choice's parser, in the router."""

    def __init__(self, call: Any, requests: ParseRequests) -> None:
        super().__init__(call)
        self._requests = requests

    async def feed(self, ids: Iterable[int]) -> list[Event]:
        """A `Finish` among the events means that a stop string matched: stop the engine."""
        return await self._exchange(self._requests.tokens(ids))

    async def finish(self, *, cut: bool = False) -> list[Event]:
        """The last events. `cut` says that the token limit ended the output, not the model."""
        return await self._exchange(self._requests.ending(cut)) + await self._read()

    def answer(self) -> Answer:
        """After `finish`."""
        return self._whole()

    async def _exchange(self, request: api.ParseRequest) -> list[Event]:
        self._require_open()
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):  # the read says why it ended
            await self._call.write(request)
        return await self._read()


class AsyncClient(contextlib.AbstractAsyncContextManager["AsyncClient"]):
    """One connection to a router's gRPC port. Make it inside the event loop that will use it."""

    def __init__(
        self, address: str, *, api_key: str | None = None, tls: Tls = False, timeout: float | None = None
    ) -> None:
        self._connection = Connection(grpc.aio, address, api_key, tls, timeout)

    async def chat(self, messages: Messages, **options: Unpack[Options]) -> Answer:
        async with AsyncStream(self._connection.chat(messages, options, whole=True)) as stream:
            return await stream.answer()

    def stream(self, messages: Messages, **options: Unpack[Options]) -> AsyncStream:
        return AsyncStream(self._connection.chat(messages, options, whole=False))

    async def prepare(self, messages: Messages, **options: Unpack[Options]) -> Prepared:
        try:
            return read_prepared(await self._connection.prepare(messages, options))
        except grpc.RpcError as failure:
            raise from_rpc(failure) from None

    def parser(
        self,
        prepared: Prepared | bytes,
        *,
        engine_defers_grammar: bool = False,
        timeout: float | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> AsyncParser:
        requests = ParseRequests(prepared, engine_defers_grammar)
        return AsyncParser(self._connection.parse(None, timeout, metadata), requests)

    async def close(self) -> None:
        await self._connection.channel.close()

    async def __aexit__(self, *_: object) -> None:
        await self.close()
