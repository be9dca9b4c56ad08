"""What every HTTP API shares: reading the body, the request id, and answers and errors in its own shape."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from thinkrelay.router.admission.keys import Keys
from thinkrelay.router.api import field_rule
from thinkrelay.router.api.bodies import Body, heeded_body
from thinkrelay.router.api.long_replies import LongReply
from thinkrelay.router.api.services import Services, new_progress
from thinkrelay.router.errors import ApiError
from thinkrelay.router.prepare.helpers import Result
from thinkrelay.router.prepare.job import Decode, Extras, Prepared
from thinkrelay.router.prepare.scheduler import SHORT_BYTES
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.request import Caller
from thinkrelay.router.served_model import ServedModels

ErrorShape = Callable[[ApiError], dict[str, object]]
_LONG_ANSWER_BYTES = 16 * 1024  # A shorter answer fits in the socket's buffer.
_LARGE_BODY_BYTES = 2**20


class Exchange:
    """One HTTP request, as an API's handler sees it."""

    def __init__(self, http: web.Request, services: Services, progress: Progress) -> None:
        self.http, self.caller, self.progress = http, progress.caller, progress
        self.pipeline, self.limits = services.pipeline, services.limits
        self.admission, self.scheduler, self.store = services.admission, services.scheduler, services.store
        self.options, self.reloader = services.options, services.reloader

    @property
    def models(self) -> ServedModels:
        """The models that the caller's key may use."""
        return self.progress.models

    def hold(self, size: int) -> None:
        """Count bytes that have come from the store as if the body had brought them."""
        self.caller.size += size
        self.admission.hold(self.progress, self.caller.size)

    async def prepare(self, decode: Decode[Extras], counts_only: bool = False) -> Prepared[Extras]:
        return await self.pipeline.prepare(
            self.progress, await self.receive(), decode, counts_only=counts_only
        )

    async def read(self, shape: type[Body], use: Callable[[Body], Result]) -> Result:
        """Decode a body that makes no prompt, in a job. `use` must cost no more than the body's size says."""
        data = await self.receive()
        job = partial(_read, data, shape, self.pipeline.options.strict_fields, use, self.caller)
        return await self.scheduler.run_for(self.caller, job, on_loop=len(data) <= SHORT_BYTES)

    async def receive(self) -> bytes:
        most, timeout = self.limits.body_bytes, self.limits.reader_timeout
        chunks: list[bytes] = []
        caller = self.caller
        try:
            async with asyncio.timeout(timeout) as deadline:
                while (size := max(caller.size, self.http.content_length or 0)) <= most:
                    if self.admission.large_bodies.needs_turn(self.progress, size):
                        deadline.reschedule(None)  # This wait is not the client's doing.
                        await self.admission.large_bodies.wait_for_turn(self.progress, size)
                        deadline.reschedule(asyncio.get_running_loop().time() + timeout)
                    # Bytes count as they come, or a client could fill the router by announcing them.
                    self.admission.hold(self.progress, caller.size)
                    if not (chunk := await self.http.content.readany()):
                        self.progress.note_body(body := await _joined(chunks, caller.size))
                        return body
                    chunks.append(chunk)
                    caller.size += len(chunk)
        except TimeoutError:
            message = f"The body did not arrive within {timeout:g} s (the router's --reader-timeout)."
            raise ApiError(408, "request_timeout", message) from None
        except web.RequestPayloadError:
            raise ApiError(400, "invalid_request", "The body does not match its Content-Encoding.") from None
        finally:
            chunks.clear()  # An error's traceback would keep them.
        message = f"The body is larger than the limit of {most} bytes (the router's --max-body-bytes)."
        raise ApiError(413, "request_too_large", message)

    def headers(self) -> dict[str, str]:
        """OpenAI's SDK reads the first of these, and Anthropic's the second."""
        return {
            "X-Request-Id": self.caller.id,
            "Request-Id": self.caller.id,
            **field_rule.header(self.caller),
            **self.admission.rates.headers(self.caller.tenant),
        }

    def reply(self, body: object, status: int = 200) -> web.Response:
        return web.Response(
            body=orjson.dumps(body), status=status, content_type="application/json", headers=self.headers()
        )

    def long_reply(self) -> LongReply:
        return LongReply(self.http, self.limits.reader_timeout, self.admission.draining)

    async def reply_in_slices(self, body: object) -> web.StreamResponse:
        """For a body with `Sliced` arrays. It is built no faster than the client reads it."""
        return await self.long_reply().send_json(body, self.headers())


async def _joined(chunks: list[bytes], size: int) -> bytes:
    """Copying megabytes would hold up the streams, and `join` lets other threads run meanwhile."""
    return await asyncio.to_thread(b"".join, tuple(chunks)) if size > _LARGE_BODY_BYTES else b"".join(chunks)


def _read(
    data: bytes, shape: type[Body], strict: bool, use: Callable[[Body], Result], caller: Caller
) -> Result:
    return use(heeded_body(data, shape, strict, caller))


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    api: str  # Metrics and traces know the endpoint by this name.
    serve: Callable[[Exchange], Awaitable[web.StreamResponse]]
    error_shape: ErrorShape
    counted: bool = True  # Operators' routes are not, so that they get through to a full router.

    def handler(self, services: Services, keys: Keys) -> Handler:
        admission = services.admission

        async def handle(http: web.Request) -> web.StreamResponse:
            exchange = Exchange(http, services, new_progress(self.api, http.headers))
            try:
                with services.admit(exchange.progress, keys, http.headers, self.counted):
                    response = await self.serve(exchange)
                    if (response.content_length or 0) > _LONG_ANSWER_BYTES and not response.prepared:
                        await exchange.long_reply().deliver(response, b"")
            except ApiError as error:
                response = self._refuse(exchange, error)
            if admission.draining:
                response.force_close()
            return response

        return handle

    def _refuse(self, exchange: Exchange, error: ApiError) -> web.Response:
        response = exchange.reply(self.error_shape(error), error.status)
        if error.retry_after:
            response.headers["Retry-After"] = str(error.retry_after)
        if error.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        if error.would_repeat:
            response.headers["X-Should-Retry"] = "false"  # Otherwise the official SDKs retry a 5xx.
        return response


def openai_error(error: ApiError) -> dict[str, object]:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = kinds.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    return {"error": {"message": error.message, "type": kind, "param": error.field, "code": error.code}}
