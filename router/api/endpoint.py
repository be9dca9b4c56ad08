"""What every HTTP API shares: the key, admission, the body, the request id and errors in its own shape."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from thinkrelay.router.admission import Admission
from thinkrelay.router.api import ignored_fields
from thinkrelay.router.api.bodies import Body, parse_body
from thinkrelay.router.api.fields import Parameters, SamplingParameters, Unheeded, fields_renamed
from thinkrelay.router.api.keys import Keys
from thinkrelay.router.api.services import Services
from thinkrelay.router.errors import ApiError, internal, unhonoured
from thinkrelay.router.fleet.features import needs_of
from thinkrelay.router.limits import Limits
from thinkrelay.router.pipeline import Pipeline
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.request import Caller
from thinkrelay.router.served_model import ServedModels

log = logging.getLogger(__name__)

ErrorShape = Callable[[ApiError], dict[str, object]]
_SESSION_HEADERS = ("x-session-id", "x-claude-code-session-id", "session_id")
_LONG_ANSWER_BYTES = 16 * 1024  # A shorter answer fits in the socket's buffer.


@dataclass(frozen=True)
class ApiOptions:
    reasoning_field: str = "reasoning_content"
    cors_origins: tuple[str, ...] = ()


@dataclass(slots=True)
class Exchange:
    """One HTTP request, as an API's handler sees it."""

    http: web.Request
    caller: Caller
    progress: Progress
    pipeline: Pipeline
    models: ServedModels
    admission: Admission
    limits: Limits
    options: ApiOptions
    strict_fields: bool
    field_names: dict[str, str] = field(default_factory=dict)  # Errors use the body's own words.

    async def body(self, shape: type[Body]) -> Body:
        most, timeout = self.limits.body_bytes, self.limits.reader_timeout
        too_large = ApiError(413, "request_too_large", f"The body is larger than the limit of {most} bytes.")
        if (self.http.content_length or 0) > most:
            raise too_large
        try:
            async with asyncio.timeout(timeout):
                data = await self.http.read()
        except TimeoutError:
            raise ApiError(408, "request_timeout", f"The body did not arrive within {timeout:g} s.") from None
        except web.HTTPRequestEntityTooLarge:
            raise too_large from None
        except web.RequestPayloadError:
            raise ApiError(400, "invalid_request", "The body does not match its Content-Encoding.") from None
        self.caller.size = len(data)
        self.http._read_bytes = None  # aiohttp would keep the body for as long as the stream lasts.
        body = await parse_body(data, shape)
        self._check_fields(body)
        self.field_names.update(body.field_names())
        return body

    def _check_fields(self, body: Parameters) -> None:
        body.find_unheeded(found := Unheeded())
        if self.strict_fields:
            found.refused |= dict.fromkeys(
                map(ignored_fields.safe_name, found.unknown), ignored_fields.UNKNOWN
            )
        if found.refused:
            if isinstance(
                body, SamplingParameters
            ):  # The pipeline would name these only in a second refusal.
                found.refused |= self.models.find(body.model or "").fleet.lacking(needs_of(body.sampling()))
            raise unhonoured(found.refused)
        ignored_fields.ignore(self.caller, found.unknown + found.hosted_tools)

    def headers(self) -> dict[str, str]:
        """OpenAI's SDK reads the first of these, and Anthropic's the second."""
        return {
            "X-Request-Id": self.caller.id,
            "Request-Id": self.caller.id,
            **ignored_fields.header(self.caller),
        }

    def reply(self, body: object, status: int = 200) -> web.Response:
        return web.Response(
            body=orjson.dumps(body), status=status, content_type="application/json", headers=self.headers()
        )


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    api: str  # Metrics and traces know the endpoint by this name.
    serve: Callable[[Exchange], Awaitable[web.StreamResponse]]
    error_shape: ErrorShape
    counted: bool = True  # Operators' routes are not, so that they get through to a full router.

    def handler(self, services: Services, options: ApiOptions, keys: Keys) -> Handler:
        pipeline, models, admission = services.pipeline, services.models, services.admission

        async def handle(http: web.Request) -> web.StreamResponse:
            headers = http.headers
            session = next(filter(None, map(headers.get, _SESSION_HEADERS)), "")
            caller = Caller(self.api, traceparent=headers.get("traceparent", ""), session=session)
            progress = Progress(caller)
            exchange = Exchange(
                http,
                caller,
                progress,
                pipeline,
                models,
                admission,
                services.limits,
                options,
                services.strict_fields,
            )
            try:
                with (
                    services.recorder.watch(progress, traced=self.counted),
                    fields_renamed(exchange.field_names),
                ):
                    keys.check(headers)
                    with admission.admit(progress) if self.counted else contextlib.nullcontext():
                        response = await self.serve(exchange)
                        if (response.content_length or 0) > _LONG_ANSWER_BYTES and not response.prepared:
                            await _deliver(exchange, response)
            except ApiError as error:
                response = self._refuse(exchange, error)
            except ConnectionError:
                raise
            except Exception:
                log.exception("request %s failed in the router", caller.id)
                response = self._refuse(exchange, internal())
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
        if error.code == "request_crashes_workers":
            response.headers["X-Should-Retry"] = "false"  # Otherwise the official SDKs retry a 5xx.
        return response


async def _deliver(exchange: Exchange, response: web.StreamResponse) -> None:
    """Left to aiohttp, a drain would not wait for a long answer, and a stalled client could keep it."""
    loop, timeout = asyncio.get_running_loop(), exchange.limits.reader_timeout
    watch: asyncio.TimerHandle

    def drop_if_stalled(unsent_before: int | None) -> None:
        nonlocal watch
        if transport := exchange.http.transport:
            if (unsent := transport.get_write_buffer_size()) == unsent_before:
                transport.abort()
            else:
                watch = loop.call_later(timeout, drop_if_stalled, unsent)

    if exchange.admission.draining:
        response.force_close()
    watch = loop.call_later(0.1, drop_if_stalled, None)
    try:
        with contextlib.suppress(ConnectionError):
            await response.prepare(exchange.http)
            await response.write_eof()
    finally:
        watch.cancel()


def openai_error(error: ApiError) -> dict[str, object]:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = kinds.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    return {"error": {"message": error.message, "type": kind, "param": error.field, "code": error.code}}
