"""Moves a prompt's cache between processes: prefill puts it on a shelf, and decode takes it over HTTP.

With a link secret that is mutual TLS, as on the link.
"""

import asyncio
import secrets
import ssl
from typing import Literal

import aiohttp
import pydantic
from aiohttp import web
from yarl import URL

from thinkrelay.engines.protocol import EngineError
from thinkrelay.net.shared_secret import PEER_NAME
from thinkrelay.proto import relay_pb2 as wire

SHELF_BYTES = 2 << 30
_PULL_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=15)
_OTHER_SECRET = "the two workers' secrets differ"
_GONE = "it has expired, or was taken or released"


class FirstStep(pydantic.BaseModel, frozen=True):
    """The token that prefill chose, and how to count it."""

    token: pydantic.NonNegativeInt
    thinking: int  # a wire.Thinking, before the token


class Parcel(pydantic.BaseModel, frozen=True):
    host: str
    port: int
    id: str
    tls: bool


class Ticket(pydantic.BaseModel, frozen=True):
    """The KV parameters of a hand-off."""

    version: Literal[1] = 1
    first: FirstStep
    parcel: Parcel | None  # None if the first token is also the last
    # With these, decode need not look at the prompt's images.
    added_tokens: pydantic.NonNegativeInt = 0
    shift: int = 0  # as in a Memory

    @classmethod
    def read(cls, kv_parameters: bytes) -> "Ticket":
        try:
            return cls.model_validate_json(kv_parameters)
        except pydantic.ValidationError as error:
            message = "the hand-off was not made by this version of the embedded engine"
            raise EngineError(wire.OUTCOME_MISMATCH, message) from error


class Shelf:
    """Holds each cache until it is taken once, released, or past its lease."""

    def __init__(self, advertise_host: str, tls: ssl.SSLContext | None, lease_seconds: float) -> None:
        self._host = advertise_host
        self._port = 0
        self._tls = tls
        self._lease_seconds = lease_seconds
        self._parcels: dict[str, tuple[bytes, asyncio.TimerHandle]] = {}
        self._size = 0
        self._shrunk = asyncio.Event()
        application = web.Application()
        application.router.add_post("/kv/{id}", self._hand_over)
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=lease_seconds)

    async def open(self, host: str, port: int) -> None:
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host, port, ssl_context=self._tls).start()
        except OSError as error:
            await self._runner.cleanup()
            message = f"cannot serve the KV cache on {host}:{port}: {error.strerror}"
            raise EngineError(wire.OUTCOME_MISMATCH, message) from error
        self._port = self._runner.addresses[0][1]

    async def has_room(self) -> None:
        await self._holds_less_than(SHELF_BYTES)

    def put(self, data: bytes) -> Parcel:
        name = secrets.token_urlsafe(24)
        self._parcels[name] = data, asyncio.get_running_loop().call_later(self._lease_seconds, self.pop, name)
        self._size += len(data)
        return Parcel(host=self._host, port=self._port, id=name, tls=bool(self._tls))

    def pop(self, name: str) -> bytes | None:
        if name not in self._parcels:
            return None
        data, expiry = self._parcels.pop(name)
        expiry.cancel()
        self._size -= len(data)
        self._shrunk.set()
        return data

    async def close(self) -> None:
        await self._holds_less_than(1)
        await self._runner.cleanup()

    async def _holds_less_than(self, size: int) -> None:
        while self._size >= size:
            self._shrunk.clear()
            await self._shrunk.wait()

    async def _hand_over(self, request: web.Request) -> web.Response:
        if (data := self.pop(request.match_info["id"])) is None:
            raise web.HTTPNotFound
        return web.Response(body=data)


async def pull(parcel: Parcel, tls: ssl.SSLContext | None) -> bytes:
    """Take a cache. Any failure is FAILED: this worker is well, and the prompt can be prefilled again."""
    if parcel.tls != bool(tls):
        raise EngineError(wire.OUTCOME_FAILED, f"cannot pull the KV cache: {_OTHER_SECRET}")
    try:
        url = (
            URL.build(scheme="https" if tls else "http", host=parcel.host, port=parcel.port, path="/kv")
            / parcel.id
        )
        async with aiohttp.request(
            "POST",
            url,
            ssl=tls or True,
            server_hostname=PEER_NAME if tls else None,
            timeout=_PULL_TIMEOUT,
            allow_redirects=False,
        ) as response:
            if response.status == 200:
                return await response.read()
            reason = _GONE if response.status == 404 else f"HTTP status {response.status}"
    except aiohttp.ClientConnectorCertificateError:
        reason = _OTHER_SECRET
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        # Only its kind: the text names the worker's address, and this message may reach a client.
        reason = f"the prefill worker's --advertise-host is out of reach ({type(error).__name__})"
    raise EngineError(wire.OUTCOME_FAILED, f"cannot pull the KV cache: {reason}")
