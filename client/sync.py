"""The blocking client."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from queue import SimpleQueue
from typing import Any, Self, Unpack

import grpc

from thinkrelay.client.answers import Answer
from thinkrelay.client.connection import Connection, Receiver, Tls
from thinkrelay.client.errors import from_rpc
from thinkrelay.client.events import Event
from thinkrelay.client.prepared import ParseRequests, Prepared, read_prepared
from thinkrelay.client.requests import Messages, Options
from thinkrelay.proto import api_pb2 as api


class _Call(Receiver):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self) -> list[Event]:
        try:
            response = next(self._call, None)
        except grpc.RpcError as failure:
            raise self._fail(failure) from None
        if response is None:
            self.close()
            return []
        return self._collector.add(response)


class Stream(_Call, Iterator[Event]):
    """An answer's events. Leaving its `with` block cancels what is left."""

    def __next__(self) -> Event:
        while not self._unread:
            if self._closed:
                raise self._error or StopIteration
            self._unread += self._read()
        return self._unread.popleft()

    def answer(self) -> Answer:
        """Reads to the end, and returns the whole answer, with the events that were read before."""
        for _ in self:
            pass
        return self._whole()


class Parser(_Call):
    """One choice's parser, in the router."""

    def __init__(
        self, call: Any, requests: ParseRequests, queue: SimpleQueue[api.ParseRequest | None]
    ) -> None:
        super().__init__(call)
        self._requests, self._queue = requests, queue
        self._end_requests = weakref.finalize(self, queue.put, None)  # a thread of grpc's waits on the queue

    def feed(self, ids: Iterable[int]) -> list[Event]:
        """A `Finish` among the events means that a stop string matched: stop the engine."""
        self._require_open()
        self._queue.put(self._requests.tokens(ids))
        return self._read()

    def finish(self, *, cut: bool = False) -> list[Event]:
        """The last events. `cut` says that the token limit ended the output, not the model."""
        self._require_open()
        self._queue.put(self._requests.ending(cut))
        return self._read() + self._read()

    def answer(self) -> Answer:
        """After `finish`."""
        return self._whole()

    def close(self) -> None:
        super().close()
        self._end_requests()


class Client(AbstractContextManager["Client"]):
    """One connection to a router's gRPC port, which threads may share."""

    def __init__(
        self, address: str, *, api_key: str | None = None, tls: Tls = False, timeout: float | None = None
    ) -> None:
        self._connection = Connection(grpc, address, api_key, tls, timeout)

    def chat(self, messages: Messages, **options: Unpack[Options]) -> Answer:
        with Stream(self._connection.chat(messages, options, whole=True)) as stream:
            return stream.answer()

    def stream(self, messages: Messages, **options: Unpack[Options]) -> Stream:
        return Stream(self._connection.chat(messages, options, whole=False))

    def prepare(self, messages: Messages, **options: Unpack[Options]) -> Prepared:
        try:
            return read_prepared(self._connection.prepare(messages, options))
        except grpc.RpcError as failure:
            raise from_rpc(failure) from None

    def parser(
        self,
        prepared: Prepared | bytes,
        *,
        engine_defers_grammar: bool = False,
        timeout: float | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Parser:
        requests = ParseRequests(prepared, engine_defers_grammar)
        queue: SimpleQueue[api.ParseRequest | None] = SimpleQueue()
        return Parser(self._connection.parse(iter(queue.get, None), timeout, metadata), requests, queue)

    def close(self) -> None:
        self._connection.channel.close()

    def __exit__(self, *_: object) -> None:
        self.close()
