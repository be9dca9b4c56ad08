"""An engine's HTTP server."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, TypeVar

import aiohttp
import orjson

from thinkrelay.engines.protocol import EngineError
from thinkrelay.engines.transport.aborts import Abort, Aborts
from thinkrelay.engines.transport.errors import mismatch, outcome_of_status, reported
from thinkrelay.proto import relay_pb2 as wire

T = TypeVar("T")

_CONNECT_SECONDS = 5
_IDLE_SECONDS = 2  # under the engines' own five, or a request could meet a closing connection


class HttpTransport:
    def __init__(self, engine: str, url: str, missing_route: str, key: str | None = None) -> None:
        """`missing_route` is what to tell someone whose server does not know our routes."""
        self._engine, self._url, self._missing_route = engine, url.rstrip("/"), missing_route
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            headers={"Authorization": f"Bearer {key}"} if key else None,
        )
        self._aborts = Aborts()

    async def ask(self, path: str, body: object = None, timeout: float | None = 5) -> Any:
        """GET, or POST if there is a body. Returns the answer's JSON, or None if it is empty."""
        async with self._request(path, body, {}, timeout) as response:
            content = await response.read()
            return orjson.loads(content) if content else None

    async def ask_if_served(self, path: str, timeout: float | None = 5) -> Any:
        """GET from a route that not every server has. Without it, the answer is an empty object."""
        try:
            return await self.ask(path, timeout=timeout)
        except EngineError as error:
            if error.outcome != wire.OUTCOME_MISMATCH:
                raise
            return {}

    async def read(self, path: str, timeout: float | None = None) -> bytes:
        """GET a page that is not JSON."""
        async with self._request(path, None, {"Accept-Encoding": "identity"}, timeout) as response:
            return await response.read()

    async def stream(
        self,
        path: str,
        body: object,
        headers: Mapping[str, str],
        take: Callable[[Any], T | None],
        abort: Abort,
    ) -> T:
        """Give `take` each server-sent event, or the one JSON answer, and return its last result."""
        result = None
        try:
            async with self._request(path, body, headers, None) as response:
                if response.content_type != "text/event-stream":
                    result = take(orjson.loads(await response.read()))
                pending = bytearray()  # not aiohttp's lines: a cumulative event is longer than their limit
                while data := await response.content.readany():
                    pending += data
                    if b"\n" not in data:
                        continue
                    *lines, pending = pending.split(b"\n")
                    for line in lines:
                        if line.startswith(b"data: {"):
                            event = orjson.loads(line[6:])
                            if "error" in event:
                                raise self._error(None, event)
                            result = take(event) or result
        except BaseException:
            self._aborts.send(abort)
            raise
        if result is None:
            raise EngineError(wire.OUTCOME_FAILED, f"{self._engine} ended the stream without a finish reason")
        return result

    async def close(self) -> None:
        await self._aborts.finish()
        await self._session.close()

    @contextlib.asynccontextmanager
    async def _request(
        self, path: str, body: object, headers: Mapping[str, str], timeout: float | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                self._url + path,
                data=None if body is None else aiohttp.BytesPayload(orjson.dumps(body)),
                headers={"Content-Type": "application/json", **headers},
                timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_SECONDS),
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    raise await self._refusal(path, response)
                yield response
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise reported(self._engine, wire.OUTCOME_REFUSED, error) from None
        except aiohttp.ClientError as error:
            why = f"the connection broke ({type(error).__name__})"
            raise reported(self._engine, wire.OUTCOME_CRASHED, why) from None
        except TimeoutError:
            raise reported(self._engine, wire.OUTCOME_FAILED, f"no answer to {path} in time") from None
        except orjson.JSONDecodeError:
            raise mismatch(f"the answer to {path} is not JSON: {self._missing_route}") from None

    async def _refusal(self, path: str, response: aiohttp.ClientResponse) -> EngineError:
        if response.status in (404, 405):
            return mismatch(f"the server has no {path}: {self._missing_route}")
        if response.status == 401:
            return mismatch(f"{path} needs another key: give {self._engine}'s --api-key as --engine-key")
        with contextlib.suppress(orjson.JSONDecodeError):
            return self._error(response.status, orjson.loads(await response.read()))
        return self._error(response.status, f"{path} answered {response.status}")

    def _error(self, status: int | None, body: Any) -> EngineError:
        if isinstance(body, dict):
            body = body.get("error") or body.get("detail") or body
        if isinstance(body, dict):
            status, body = status or body.get("code"), body.get("message")
        return reported(self._engine, outcome_of_status(status), body)
