"""An engine's gRPC server."""

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from thinkrelay.engines.protocol import EngineError
from thinkrelay.engines.transport.aborts import Abort, Aborts
from thinkrelay.engines.transport.errors import mismatch, reported
from thinkrelay.proto import relay_pb2 as wire

T = TypeVar("T")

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
    def __init__(self, engine: str, url: str, other_protocol: str) -> None:
        """`other_protocol` is what to tell someone whose server does not know our methods."""
        self._engine, self._other_protocol = engine, other_protocol
        self.channel = grpc.aio.insecure_channel(urlsplit(url).netloc, _CHANNEL_OPTIONS)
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

    async def stream(
        self, method: Any, request: Any, traceparent: str, take: Callable[[Any], T | None], abort: Abort
    ) -> T:
        """Give `take` each message, and return the last result that it has."""
        connected = self.channel.get_state() == grpc.ChannelConnectivity.READY
        call = method(request, metadata=[("traceparent", traceparent)] if traceparent else None)
        result, begun = None, False
        try:
            while (message := await call.read()) is not grpc.aio.EOF:
                begun = True
                result = take(message) or result
        except grpc.aio.AioRpcError as error:
            outcome = await self._outcome(error.code(), connected, begun)
            raise reported(self._engine, outcome, error.details()) from None
        except BaseException:
            call.cancel()
            self._aborts.send(abort)
            raise
        if result is None:
            raise EngineError(wire.OUTCOME_FAILED, f"{self._engine} ended the stream without a finish reason")
        return result

    async def close(self) -> None:
        await self._aborts.finish()
        await self.channel.close()

    async def _outcome(self, code: grpc.StatusCode, connected: bool, begun: bool) -> wire.Outcome:
        if code not in _MAYBE_GONE:
            outcome = _OUTCOMES.get(code, wire.OUTCOME_FAILED)
        elif (connected or begun) and not await self._answers():
            outcome = wire.OUTCOME_CRASHED
        else:
            outcome = wire.OUTCOME_REFUSED
        return wire.OUTCOME_FAILED if begun and outcome == wire.OUTCOME_REFUSED else outcome

    async def _answers(self) -> bool:
        try:
            await self._health.Check(health_pb2.HealthCheckRequest(), timeout=0.5)
        except grpc.aio.AioRpcError as error:
            return error.code() not in (*_MAYBE_GONE, grpc.StatusCode.DEADLINE_EXCEEDED)
        return True
