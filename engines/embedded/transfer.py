"""Moves a prompt's cache between processes: prefill puts it on a shelf, and decode takes it over HTTP."""

import asyncio
import hmac
import secrets
from typing import Literal

import aiohttp
import pydantic
from aiohttp import web
from yarl import URL

from thinkrelay.engines.protocol import EngineError
from thinkrelay.proto import relay_pb2 as wire

SHELF_BYTES = 2 << 30
_PULL_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=15)
_REFUSALS = {401: "the two workers' secrets differ", 404: "it has expired, or was taken or released"}


class FirstStep(pydantic.BaseModel, frozen=True):
    """The token that prefill chose, and how to count it."""

    token: pydantic.NonNegativeInt
    thinking: int  # a wire.Thinking, before the token


class Parcel(pydantic.BaseModel, frozen=True):
    host: str
    port: int
    id: str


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

    def __init__(self, advertise_host: str, secret: str | None, lease_seconds: float) -> None:
        self._host = advertise_host
        self._port = 0
        self._secret = secret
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
            await web.TCPSite(self._runner, host, port).start()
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
        return Parcel(host=self._host, port=self._port, id=name)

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
        if self._secret and not hmac.compare_digest(_offered(request), self._secret.encode().strip()):
            raise web.HTTPUnauthorized
        if (data := self.pop(request.match_info["id"])) is None:
            raise web.HTTPNotFound
        return web.Response(body=data)


async def pull(parcel: Parcel, secret: str | None) -> bytes:
    """Any failure is FAILED: this worker is well, and the prompt can be prefilled again."""
    try:
        url = URL.build(scheme="http", host=parcel.host, port=parcel.port, path="/kv") / parcel.id
        headers = {"Authorization": _authorization(secret)}
        async with aiohttp.request(
            "POST", url, headers=headers, timeout=_PULL_TIMEOUT, allow_redirects=False
        ) as response:
            if response.status == 200:
                return await response.read()
            reason = _REFUSALS.get(response.status, f"HTTP status {response.status}")
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        # Only its kind: the text names the worker's address, and this message may reach a client.
        reason = f"the prefill worker's --advertise-host is out of reach ({type(error).__name__})"
    raise EngineError(wire.OUTCOME_FAILED, f"cannot pull the KV cache: {reason}")


def _offered(request: web.Request) -> bytes:
    """As on the link, whitespace around a secret does not count."""
    try:
        return bytes.fromhex(request.headers.get("Authorization", "").removeprefix("Bearer ")).strip()
    except ValueError:
        return b""


def _authorization(secret: str | None) -> str:
    return f"Bearer {secret.encode().hex()}" if secret else ""  # in hex, any secret fits in a header
