"""What every HTTP API shares: the key, admission, the body, the request id and errors in its own shape."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from thinkrelay.router.admission.keys import Keys
from thinkrelay.router.admission.tenants import Owner
from thinkrelay.router.api import field_rule
from thinkrelay.router.api.bodies import Body, Decoded, decode, parse_body
from thinkrelay.router.api.field_rule import Unheeded
from thinkrelay.router.api.fields import SamplingParameters, fields_renamed
from thinkrelay.router.api.long_json import pieces
from thinkrelay.router.api.services import Services
from thinkrelay.router.errors import ApiError, internal, unhonoured
from thinkrelay.router.fleet.features import Needs, needs_of
from thinkrelay.router.records.progress import Progress
from thinkrelay.router.request import Caller
from thinkrelay.router.served_model import ServedModels

log = logging.getLogger(__name__)

ErrorShape = Callable[[ApiError], dict[str, object]]
_SESSION_HEADERS = ("x-session-id", "x-claude-code-session-id", "session_id")
_LONG_ANSWER_BYTES = 16 * 1024  # A shorter answer fits in the socket's buffer.
_LARGE_BODY_BYTES = 2**20
_CHUNK_BYTES = 256 * 1024
_SLICE_SECONDS = 0.002


class Exchange:
    """One HTTP request, as an API's handler sees it."""

    def __init__(self, http: web.Request, services: Services, progress: Progress) -> None:
        self.http, self.caller, self.progress = http, progress.caller, progress
        self.pipeline, self._models, self.limits = services.pipeline, services.models, services.limits
        self.admission, self.work, self.store = services.admission, services.work, services.store
        self.options, self._strict_fields = services.options, services.strict_fields
        self.field_names: dict[str, str] = {}  # Errors use the body's own words.

    @property
    def models(self) -> ServedModels:
        """The models that the caller's key may use."""
        return self._models.only(self.caller.allowed_models)

    @property
    def owner(self) -> Owner:
        """Whose stored responses the request may see."""
        return self.caller.owner

    def hold(self, size: int) -> None:
        """Count bytes that have come from the store as if the body had brought them."""
        self.caller.size += size
        self.admission.hold(self.progress, self.caller.size)

    async def read(
        self, shape: type[Body], translate: Callable[[Body, Caller], Decoded], data: bytes | None = None
    ) -> Decoded:
        """Decoding the body is a job, so `translate` is a module's function or a `partial` of one."""
        data = await self.receive() if data is None else data
        job = partial(_translate, data, shape, self._strict_fields, translate)
        decoded, names = await decode(self.work, self.caller, job)
        if isinstance(decoded, _Refused):
            if decoded.model is not None:  # The pipeline would name these only in a second refusal.
                decoded.fields |= self.models.find(decoded.model).fleet.lacking(decoded.needs)
            raise unhonoured(decoded.fields)
        self.field_names.update(names)
        return decoded

    async def receive(self) -> bytes:
        most, timeout = self.limits.body_bytes, self.limits.reader_timeout
        chunks: list[bytes] = []
        caller = self.caller
        try:
            async with asyncio.timeout(timeout):
                while (size := max(caller.size, self.http.content_length or 0)) <= most:
                    await self.admission.large_bodies.wait_for_turn(self.progress, size)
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

    async def reply_in_slices(self, body: object) -> web.StreamResponse:
        """For a body with `Sliced` arrays. It is built no faster than the client reads it."""
        response = web.StreamResponse(headers={"Content-Type": "application/json", **self.headers()})
        chunk, rest_at = bytearray(), time.perf_counter() + _SLICE_SECONDS
        for piece in pieces(body):
            if len(chunk) >= _CHUNK_BYTES:
                await _deliver(self, response, chunk, last=False)
                chunk = bytearray()
            chunk += piece
            if time.perf_counter() > rest_at:
                await asyncio.sleep(0)
                rest_at = time.perf_counter() + _SLICE_SECONDS
        if not response.prepared:
            return web.Response(body=chunk, headers=response.headers)
        await _deliver(self, response, chunk)
        return response


async def _joined(chunks: list[bytes], size: int) -> bytes:
    """Copying megabytes would hold up the streams, and `join` lets other threads run meanwhile."""
    return await asyncio.to_thread(b"".join, tuple(chunks)) if size > _LARGE_BODY_BYTES else b"".join(chunks)


@dataclass
class _Refused:
    """A body's fields that cannot be honoured, and what it would have needed of a model's workers."""

    fields: dict[str, str]
    model: str | None = None
    needs: Needs = frozenset()


def _translate(
    data: bytes, shape: type[Body], strict: bool, translate: Callable[[Body, Caller], Decoded], caller: Caller
) -> tuple[Decoded | _Refused, Mapping[str, str]]:
    """The second result has the body's own names for fields."""
    body = parse_body(data, shape)
    body.find_unheeded(found := Unheeded())
    if strict:
        found.refused |= dict.fromkeys(map(field_rule.safe_name, found.unknown), field_rule.UNKNOWN)
    if found.refused and isinstance(body, SamplingParameters):
        return _Refused(found.refused, body.model or "", needs_of(body.sampling())), {}
    if found.refused:
        return _Refused(found.refused), {}
    field_rule.ignore(caller, found.unknown + found.hosted_tools)
    with fields_renamed(names := body.field_names()):
        return translate(body, caller), names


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
            headers = http.headers
            session = next(filter(None, map(headers.get, _SESSION_HEADERS)), "")
            caller = Caller(self.api, traceparent=headers.get("traceparent", ""), session=session)
            progress = Progress(caller, headers.get("x-request-id", ""))
            exchange = Exchange(http, services, progress)
            try:
                with (
                    services.recorder.watch(progress, traced=self.counted),
                    fields_renamed(exchange.field_names),
                ):
                    keys.identify(caller, headers)
                    with admission.admit(progress) if self.counted else contextlib.nullcontext():
                        response = await self.serve(exchange)
                        if (response.content_length or 0) > _LONG_ANSWER_BYTES and not response.prepared:
                            await _deliver(exchange, response, b"")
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
        if error.would_repeat:
            response.headers["X-Should-Retry"] = "false"  # Otherwise the official SDKs retry a 5xx.
        return response


async def _deliver(
    exchange: Exchange, response: web.StreamResponse, data: bytes | bytearray, last: bool = True
) -> None:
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
        await response.prepare(exchange.http)
        await (response.write_eof(bytes(data)) if last else response.write(data))
    except ConnectionError:
        if not last:
            raise
    finally:
        watch.cancel()


def openai_error(error: ApiError) -> dict[str, object]:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = kinds.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    return {"error": {"message": error.message, "type": kind, "param": error.field, "code": error.code}}
