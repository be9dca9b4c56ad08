"""What every gRPC method shares: the key, admission, reading and writing, the request id and errors."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import status_pb2  # type: ignore[import-untyped]

from thinkrelay.model import allowance
from thinkrelay.proto import api_pb2 as api
from thinkrelay.router.admission.fair_queue import FairQueue
from thinkrelay.router.admission.keys import Keys
from thinkrelay.router.api import field_rule
from thinkrelay.router.api.bodies import Decoded, decode
from thinkrelay.router.api.services import Services
from thinkrelay.router.errors import ApiError, internal, invalid
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.request import Caller
from thinkrelay.router.served_model import ServedModels

log = logging.getLogger(__name__)

Incoming = TypeVar("Incoming", bound=Message)
Context = grpc.aio.ServicerContext[bytes, bytes]

_MESSAGE_BYTES = 1024  # A status travels in trailers, and clients take only 8 KiB of those.
_CANCELLATION_SECONDS = 0.1
_READING_TURN_SECONDS, _TURN_WAIT_SECONDS = 0.5, 2
_BYTE_SECONDS = 2e-8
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


class Call:
    """One RPC, as a method sees it."""

    def __init__(self, context: Context, services: Services, reading: FairQueue, progress: Progress) -> None:
        self._context, self.caller, self.progress = context, progress.caller, progress
        self.pipeline, self._models, self.limits = services.pipeline, services.models, services.limits
        self.strict_fields = services.strict_fields
        self._admission, self._work, self._reading = services.admission, services.work, reading
        self._answering = False

    @property
    def models(self) -> ServedModels:
        """The models that the caller's key may use."""
        return self._models.only(self.caller.allowed_models)

    async def request(
        self, shape: type[Incoming], translate: Callable[[Incoming, Caller], Decoded]
    ) -> Decoded:
        """Read the first message. Decoding is a job, so `translate` is a module's function or a `partial`."""
        decoded = await self.read(shape, translate, self.limits.reader_timeout)
        if decoded is None:
            raise invalid(None, f"The call ended without a {shape.DESCRIPTOR.full_name}.")
        return decoded

    async def read(
        self, shape: type[Incoming], translate: Callable[[Incoming, Caller], Decoded], timeout: float
    ) -> Decoded | None:
        """Return None once the client has closed its side."""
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
        return await decode(self._work, self.caller, partial(_translate, data, shape, translate))

    async def _read_in_turn(self) -> object:
        """grpcio shows a message only once it is whole, so admission cannot count those that are arriving."""
        async with contextlib.AsyncExitStack() as lane:
            with contextlib.suppress(ApiError):  # Calls that send nothing must not keep the others out.
                await lane.enter_async_context(self._reading.take(self.caller.tenant, _TURN_WAIT_SECONDS))
            reading = asyncio.ensure_future(self._context.read())
            try:
                await asyncio.wait([reading], timeout=_READING_TURN_SECONDS)
                if (
                    reading.done()
                    and isinstance(data := reading.result(), bytes)
                    and len(data) > _LARGE_BYTES
                ):
                    await asyncio.sleep(len(data) * _REST_SECONDS_A_BYTE)  # grpcio copied it on the loop.
                await lane.aclose()  # A client that is slow to send goes on without its lane.
                return await reading
            finally:
                reading.cancel()

    async def write(self, message: Message) -> None:
        timeout = self.limits.reader_timeout
        try:
            async with asyncio.timeout(timeout):
                if not self._answering:  # Headers wait until now, because they end a client's retries.
                    self._answering = True
                    headers = {"x-request-id": self.caller.id, **field_rule.header(self.caller)}
                    headers |= self._admission.rates.headers(self.caller.tenant)
                    await self._context.send_initial_metadata(tuple(headers.items()))
                await self._context.write(message.SerializeToString())
        except TimeoutError:
            problem = f"The client read nothing for {timeout:g} s (the router's --reader-timeout)."
            raise ApiError(408, "slow_reader", problem) from None
        except grpc.aio.InternalError:  # The client left, and the cancellation has not arrived yet.
            raise ConnectionResetError from None


def _translate(
    data: bytes, shape: type[Incoming], translate: Callable[[Incoming, Caller], Decoded], caller: Caller
) -> Decoded:
    allowance.expect(len(data) * _BYTE_SECONDS)
    try:
        message = shape.FromString(data)
    except DecodeError:
        raise invalid(None, f"The message is not a valid {shape.DESCRIPTOR.full_name}.") from None
    return translate(message, caller)


@dataclass(frozen=True)
class Method:
    name: str
    api: str  # Metrics and traces know the method by this name.
    serve: Callable[[Call], Awaitable[None]]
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
            caller = Caller(
                self.api, traceparent=headers.get("traceparent", ""), session=headers.get("x-session-id", "")
            )
            progress = Progress(caller, headers.get("x-request-id", ""))
            try:
                with services.recorder.watch(progress):
                    keys.identify(caller, headers)
                    with services.admission.admit(progress):
                        await self.serve(Call(context, services, reading, progress))
            except ApiError as error:
                self._refuse(context, caller, error, services.admission.rates.headers(caller.tenant))
            except ConnectionError:
                pass
            except Exception:
                log.exception("request %s failed in the router", caller.id)
                self._refuse(context, caller, internal(), {})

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
