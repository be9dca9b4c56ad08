"""An engine's gRPC server: questions go through grpcio, and token streams through the leaner client."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit

import grpc
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc

from thinkrelay.engines.protocol import EngineError
from thinkrelay.engines.transport.aborts import Abort, Aborts
from thinkrelay.engines.transport.errors import mismatch, reported
from thinkrelay.net.grpc_client import Connection, Status
from thinkrelay.proto import relay_pb2 as wire

T = TypeVar("T")

_CONNECT_SECONDS = 5
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 800),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
]
_OUTCOMES = {
    grpc.StatusCode.INVALID_ARGUMENT: wire.OUTCOME_REJECTED,
    grpc.StatusCode.OUT_OF_RANGE: wire.OUTCOME_REJECTED,
    grpc.StatusCode.UNIMPLEMENTED: wire.OUTCOME_REJECTED,
    grpc.StatusCode.RESOURCE_EXHAUSTED: wire.OUTCOME_REFUSED,
}
# A lost connection gives these codes, but so does an engine that is full or has dropped a request.
_MAYBE_GONE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class GrpcTransport:
    def __init__(
        self,
        engine: str,
        url: str,
        service: Any,
        other_protocol: str,
        rejections: Iterable[grpc.StatusCode] = (),
    ) -> None:
        """`service` is the one with `Generate`; `other_protocol` is the remedy where it is not served.

        `rejections` are the codes, beyond the usual ones, with which this server blames the request.
        """
        self._outcomes = _OUTCOMES | dict.fromkeys(rejections, wire.OUTCOME_REJECTED)
        self._engine, self._address, self._other_protocol = engine, urlsplit(url).netloc, other_protocol
        self._path = f"/{service.full_name}/Generate"
        self._parse = GetMessageClass(service.methods_by_name["Generate"].output_type).FromString
        self._connections: list[Connection] = []
        self._connecting = asyncio.Lock()
        self.channel = grpc.aio.insecure_channel(self._address, _CHANNEL_OPTIONS)
        self._health: Any = health_pb2_grpc.HealthStub(self.channel)
        self._aborts = Aborts()

    async def ask(self, method: Any, request: Any, timeout: float | None = 5) -> Any:
        try:
            return await method(request, timeout=timeout)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise mismatch(self._other_protocol) from None
            outcome = wire.OUTCOME_REFUSED if error.code() in _MAYBE_GONE else wire.OUTCOME_FAILED
            raise reported(self._engine, outcome, error.details()) from None

    async def generate(
        self, request: bytes, headers: Mapping[str, str], take: Callable[[Any], T | None], abort: Abort
    ) -> T:
        """Give `take` each message, and return the last result that it has."""
        result, begun, parse = None, False, self._parse

        def receive(message: bytes) -> None:
            nonlocal result, begun
            begun = True
            result = take(parse(message)) or result

        connection = await self._connection_with_room()
        call = connection.call(self._path, list(headers.items()), receive, request)
        try:
            status = await call.ended
        except BaseException:
            connection.cancel(call)
            self._aborts.send(abort)
            raise
        if status.code != grpc.StatusCode.OK:
            raise reported(self._engine, await self._outcome(status, begun), status.details)
        if result is None:
            raise EngineError(wire.OUTCOME_FAILED, f"{self._engine} ended the stream without a finish reason")
        return result

    async def close(self) -> None:
        await self._aborts.finish()
        for connection in self._connections:
            connection.close()
        await self.channel.close()

    async def _connection_with_room(self) -> Connection:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS), self._connecting:
                self._connections = [known for known in self._connections if not known.retired]
                for connection in self._connections:
                    if connection.has_room:
                        return connection
                connection = await Connection.open(self._address)
        except OSError as error:
            why = f"cannot connect: {str(error) or f'no answer within {_CONNECT_SECONDS} s'}"
            raise reported(self._engine, wire.OUTCOME_REFUSED, why) from None
        self._connections.append(connection)
        return connection

    async def _outcome(self, status: Status, begun: bool) -> wire.Outcome:
        if status.code not in _MAYBE_GONE:
            outcome = self._outcomes.get(status.code, wire.OUTCOME_FAILED)
        else:
            outcome = wire.OUTCOME_REFUSED if status.unseen or await self._answers() else wire.OUTCOME_CRASHED
        return wire.OUTCOME_FAILED if begun and outcome == wire.OUTCOME_REFUSED else outcome

    async def _answers(self) -> bool:
        try:
            await self._health.Check(health_pb2.HealthCheckRequest(), timeout=0.5)
        except grpc.aio.AioRpcError as error:
            return error.code() not in (*_MAYBE_GONE, grpc.StatusCode.DEADLINE_EXCEEDED)
        return True
