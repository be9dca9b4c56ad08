"""The store that routers share through Valkey or Redis. shared.lua is its other half."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

from thinkrelay.router.errors import ApiError, unavailable
from thinkrelay.router.store.interface import RECORD_BYTES, Missing, Part, Record, StoreConfig, TooLarge, Turn

log = logging.getLogger(__name__)

PATIENT_SECONDS = 3.0  # A request that needs the store waits so long for it.
# Any other waits so long for its write, and after that none waits until the store is back.
BRIEF_SECONDS = 0.5
_BYTE_SECONDS = 5e-8
_PROBE_SECONDS = 0.2
_CONNECTIONS = 16  # Each of the two kinds of request has so many.


def connection_pool(url: str) -> ConnectionPool:
    """Connects to nothing yet. Raises a `ValueError` that quotes no part of the URL."""
    try:
        parts = urlsplit(url)
        # With one of these in a password, its beginning would be taken for the server's address.
        if "@" not in parts.path + parts.query + parts.fragment:
            # One retry replaces a connection that the server closed while it was idle.
            retry = Retry(NoBackoff(), 1)
            pool = ConnectionPool.from_url(
                url, protocol=2, driver_info=None, retry=retry, socket_timeout=None
            )
            pool.connection_class(**pool.connection_kwargs)
            return pool
    except (ValueError, TypeError, RedisError):
        pass
    raise ValueError(
        "give memory, off, or a URL such as redis://:PASSWORD@HOST:6379/0, rediss://… or unix://…, "
        "with any of / ? # @ [ ] in its password percent-encoded"
    )


class SharedStore:
    def __init__(self, config: StoreConfig) -> None:
        self._config = config
        self._client = Redis.from_pool(connection_pool(config.place))
        self._script = self._client.register_script((resources.files(__package__) / "shared.lua").read_text())
        self._patient, self._brief = asyncio.Semaphore(_CONNECTIONS), asyncio.Semaphore(_CONNECTIONS)
        self._unreachable = asyncio.Event()
        self._stalled = False  # A store that only refuses connections holds up no one, and is still tried.
        self.working = True

    async def put(self, owner: str, id: str, record: Record, patient: bool) -> bool:
        if record.size > self._config.most_bytes:
            return False
        arguments = ("put", owner, self._config.most_bytes, id, record.size, *record)
        sending = record.size * _BYTE_SECONDS
        with contextlib.suppress(Missing, ApiError), self._watching():
            async with asyncio.timeout(PATIENT_SECONDS + sending), self._patient if patient else self._brief:
                # The wait for a connection is not the store's fault, so the brief limit starts only here.
                if patient or not self._stalled:
                    async with asyncio.timeout(None if patient else BRIEF_SECONDS + sending):
                        await self._run(*arguments)
                    return True
        return False

    async def parts(self, owner: str, wanted: Sequence[tuple[str, Part]], most_bytes: int) -> list[bytes]:
        return await self._ask("parts", owner, most_bytes, " ".join(map(" ".join, wanted)))

    async def chain(self, owner: str, id: str, most_bytes: int) -> list[Turn]:
        values = await self._ask("chain", owner, most_bytes, id, RECORD_BYTES)
        return list(map(Turn, map(bytes.decode, values[::3]), values[1::3], values[2::3]))[::-1]

    async def delete(self, owner: str, id: str) -> None:
        await self._ask("delete", owner, 0, id)

    async def maintain(self) -> None:
        """Tries the store at the start, so that the log tells of a wrong URL, and while it is away."""
        try:
            while True:
                with contextlib.suppress(ApiError), self._watching():
                    began = time.monotonic()
                    async with asyncio.timeout(PATIENT_SECONDS):
                        # This counts as a write, which a server may hold back while it still answers a ping.
                        await self._client.unlink("thinkrelay:nothing")
                    if time.monotonic() - began < BRIEF_SECONDS / 2:
                        self._stalled = False
                        self._unreachable.clear()
                        self._note_working()
                await asyncio.sleep(_PROBE_SECONDS)
                await self._unreachable.wait()
        finally:
            await self._client.aclose()

    async def _ask(self, operation: str, owner: str, most_bytes: int, *arguments: str | int) -> list[bytes]:
        with self._watching():
            async with asyncio.timeout(PATIENT_SECONDS), self._patient:
                return await self._run(operation, owner, most_bytes, *arguments)

    async def _run(
        self, operation: str, owner: str, most_bytes: int, *arguments: str | bytes | int
    ) -> list[bytes]:
        age = math.ceil(self._config.most_age * 1000)
        reply: list[Any] = await self._script(args=(operation, owner, age, most_bytes, *arguments))
        if operation == "put" and not self._stalled:
            self._note_working()
        match reply[0]:
            case b"missing":
                raise Missing(reply[1].decode())
            case b"large":
                raise TooLarge
            case b"version":
                message = f"The response {reply[1].decode()} was stored by a newer router than this one."
                raise unavailable("store_unavailable", message)
        # Python lets go of the interpreter while it joins large pieces.
        return [
            one if isinstance(one, bytes) else await asyncio.to_thread(b"".join, one) for one in reply[1:]
        ]

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, OSError) as error:
            self._stalled |= isinstance(error, TimeoutError)
            if not isinstance(error, ResponseError):
                self._unreachable.set()
            if self.working:  # The error's own words may quote a command, with a password or a user's text.
                log.warning("the response store fails", extra={"fields": {"error": type(error).__name__}})
            self.working = False
            raise unavailable("store_unavailable", "The store of responses cannot be reached.") from None

    def _note_working(self) -> None:
        if not self.working:
            log.info("the response store works again")
        self.working = True
