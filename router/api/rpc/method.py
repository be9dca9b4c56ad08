"""What every gRPC method shares: reading and writing, the request id and errors."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import status_pb2  # type: ignore[import-untyped]

from thinkrelay.proto import api_pb2 as api
from thinkrelay.router.admission.keys import Keys
from thinkrelay.router.api import field_rule
from thinkrelay.router.api.services import Services, new_progress
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.fair_queue import FairQueue
from thinkrelay.router.prepare.job import Decode, Prepared
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.request import Caller

Incoming = TypeVar("Incoming", bound=Message)
Context = grpc.aio.ServicerContext[bytes, bytes]
Write = Callable[[Message], Awaitable[None]]

_MESSAGE_BYTES = 1024  # A status travels in trailers, and clients take only 8 KiB of those.
_CANCELLATION_SECONDS = 0.1
_READING_TURN_SECONDS, _TURN_WAIT_SECONDS = 0.5, 2
_LARGE_BYTES, _REST_SECONDS_A_BYTE = 2**20, 4e-9
_BY_STATUS = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    412: grpc.StatusCode.FAILED_PRECONDITION,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    502: grpc.StatusCode.UNAVAILABLE,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.UNAVAILABLE,
}
# UNAVAILABLE invites proxies and retry policies to send the request again, which these must not.
_BY_CODE = {"request_crashes_workers": grpc.StatusCode.INTERNAL, "constraint_unmet": grpc.StatusCode.ABORTED}


class Rpc:
    """One RPC, as a method sees it."""

    def __init__(self, context: Context, services: Services, reading: FairQueue, progress: Progress) -> None:
        self._context, self.caller, self.progress = context, progress.caller, progress
        self.pipeline, self.limits = services.pipeline, services.limits
        self._admission, self.scheduler, self._reading = services.admission, services.scheduler, reading
        self._answering = False

    async def prepare(self, shape: type[Message], decode: Decode[None]) -> Prepared[None]:
        return await self.pipeline.prepare(self.progress, await self.first_message(shape), decode)

    async def first_message(self, shape: type[Message]) -> bytes:
        data = await self.receive(self.limits.reader_timeout)
        if data is None:
            raise invalid(None, f"The call ended without a {shape.DESCRIPTOR.full_name}.")
        return data

    async def receive(self, timeout: float) -> bytes | None:
        """The next message's bytes, or None once the client has closed its side."""
        try:
            async with asyncio.timeout(timeout):
                data = await (self._context.read() if self._answering else self._read_in_turn())
        except TimeoutError:
            flag = "--reader-timeout" if timeout == self.limits.reader_timeout else "--first-token-timeout"
            message = f"The client sent nothing for {timeout:g} s (the router's {flag})."
            raise ApiError(408, "request_timeout", message) from None
        if not isinstance(data, bytes):
            # A cancelled call reads as a closed one too. Its cancellation follows, and it is no bad request.
            await asyncio.sleep(_CANCELLATION_SECONDS)
            return None
        self.progress.note_body(data)
        self.caller.size = max(self.caller.size, len(data))
        self._admission.hold(self.progress, self.caller.size)
        return data

    async def _read_in_turn(self) -> object:
        """grpcio shows a message only once it is whole, so admission cannot count those that are arriving."""
        async with contextlib.AsyncExitStack() as turn:
            with contextlib.suppress(ApiError):  # Calls that send nothing must not keep the others out.
                await turn.enter_async_context(self._reading.take(self.caller.tenant, _TURN_WAIT_SECONDS))
            reading = asyncio.ensure_future(self._context.read())
            try:
                await asyncio.wait([reading], timeout=_READING_TURN_SECONDS)
                if (
                    reading.done()
                    and isinstance(data := reading.result(), bytes)
                    and len(data) > _LARGE_BYTES
                ):
                    await asyncio.sleep(len(data) * _REST_SECONDS_A_BYTE)  # grpcio copied it on the loop.
                await turn.aclose()  # A client that is slow to send goes on without its turn.
                return await reading
            finally:
                reading.cancel()

    async def write(self, message: Message) -> None:
        async with self.writer() as write:
            await write(message)

    @contextlib.asynccontextmanager
    async def writer(self) -> AsyncIterator[Write]:
        """Give a function that writes a message. One timer watches all of its writes for a stalled client."""
        loop, timeout = asyncio.get_running_loop(), self.limits.reader_timeout
        began: float | None = None  # The write that is under way began at this time.
        watch: asyncio.TimerHandle

        async def write(message: Message) -> None:
            nonlocal began
            began = loop.time()
            if not self._answering:  # Headers wait until now, because they end a client's retries.
                await self._send_headers()
            await self._context.write(message.SerializeToString())
            began = None

        def check(seen: float | None) -> None:
            nonlocal watch
            if began is not None and began == seen:
                deadline.reschedule(loop.time())
            else:
                watch = loop.call_at((loop.time() if began is None else began) + timeout, check, began)

        watch = loop.call_later(timeout, check, None)
        try:
            async with asyncio.timeout(None) as deadline:
                yield write
        except TimeoutError:
            problem = f"The client read nothing for {timeout:g} s (the router's --reader-timeout)."
            raise ApiError(408, "slow_reader", problem) from None
        except grpc.aio.InternalError:  # The client left, and the cancellation has not arrived yet.
            raise ConnectionResetError from None
        finally:
            watch.cancel()

    async def _send_headers(self) -> None:
        self._answering = True
        headers = {"x-request-id": self.caller.id, **field_rule.header(self.caller)}
        headers |= self._admission.rates.headers(self.caller.tenant)
        await self._context.send_initial_metadata(tuple(headers.items()))


def parse_message(data: bytes, shape: type[Incoming]) -> Incoming:
    try:
        return shape.FromString(data)
    except DecodeError:
        raise invalid(None, f"The message is not a valid {shape.DESCRIPTOR.full_name}.") from None


@dataclass(frozen=True)
class Method:
    name: str
    api: str  # Metrics and traces know the method by this name.
    serve: Callable[[Rpc], Awaitable[None]]
    # The pipeline names fields as Chat Completions does. These are this method's names for them.
    fields: Mapping[str, str]
    within: str = ""  # The request's fields lie inside this one.

    def handler(
        self, services: Services, keys: Keys, reading: FairQueue
    ) -> "grpc.RpcMethodHandler[bytes, bytes]":
        async def handle(_: object, context: Context) -> None:
            headers = {
                key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)
            }
            progress = new_progress(self.api, headers)
            try:
                with services.admit(progress, keys, headers):
                    await self.serve(Rpc(context, services, reading, progress))
            except ApiError as error:
                caller = progress.caller
                self._refuse(context, caller, error, services.admission.rates.headers(caller.tenant))
            except ConnectionError:
                pass

        # On the wire all methods are streams. As one, a request is not read until its key has passed.
        streaming: Any = handle
        return grpc.stream_stream_rpc_method_handler(streaming)

    def _refuse(self, context: Context, caller: Caller, error: ApiError, rates: Mapping[str, str]) -> None:
        code = _BY_CODE.get(error.code) or _BY_STATUS.get(error.status, grpc.StatusCode.INTERNAL)
        field, message = "", error.message
        if error.field:
            field = self.fields.get(error.field, error.field)
            field = field if field.startswith(self.within) else self.within + field
            if message.startswith(f"{error.field}: "):
                message = field + message.removeprefix(error.field)
        message = message.encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")
        status = status_pb2.Status(code=code.value[0], message=message)
        status.details.add().Pack(
            api.ErrorDetail(
                code=error.code, field=field, retry_after_seconds=error.retry_after, request_id=caller.id
            )
        )
        context.set_code(code)
        context.set_details(message)
        context.set_trailing_metadata(
            (
                ("x-request-id", caller.id),
                ("grpc-status-details-bin", status.SerializeToString()),
                *rates.items(),
            )
        )
