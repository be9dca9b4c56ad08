"""The store that routers share through Valkey or Redis. valkey.lua is its other half."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from importlib import resources
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import ConnectionError, ReadOnlyError, RedisError, ResponseError

from thinkrelay.router.errors import ApiError, unavailable
from thinkrelay.router.store.interface import (
    RECORD_BYTES,
    SECONDS_PER_BYTE,
    Health,
    Missing,
    Owner,
    Part,
    Record,
    StoreConfig,
    StoredTurn,
    TooLarge,
)
from thinkrelay.router.store.valkey_connection import ValkeyConnection

PATIENT_SECONDS = 3.0  # A request that needs the store waits so long for it.
# Any other waits so long for its write, and after that none waits until the store is back.
BRIEF_SECONDS = 0.5
_RETRY_SECONDS = 0.2
_CONNECTIONS = 16  # Each of the two kinds of request has so many.

_Argument = str | bytes | int


class ValkeyBackend:
    def __init__(self, config: StoreConfig) -> None:
        self._config, self.health = config, Health()
        self.connection = ValkeyConnection(config.place)
        self.shared_client: Redis | None = self.connection.client
        script = (resources.files(__package__) / "valkey.lua").read_text()
        self._script = self.connection.client.register_script(script)
        self._patient, self._brief = asyncio.Semaphore(_CONNECTIONS), asyncio.Semaphore(_CONNECTIONS)
        self._unreachable = asyncio.Event()
        self._stalled = False  # A store that only refuses connections holds up no one, and is still tried.

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with self.connection.opened():
            probing = asyncio.create_task(self._probe_while_away())
            try:
                yield
            finally:
                probing.cancel()
                await asyncio.wait([probing])

    async def put(self, owner: Owner, id: str, record: Record, patient: bool) -> bool:
        if record.size > self._config.most_bytes:
            return False
        arguments = ("put", Owner(owner.name), self._config.most_bytes, id, record.size, *record)
        sending = record.size * SECONDS_PER_BYTE
        with contextlib.suppress(Missing, ApiError):
            if patient:
                await self._run_patiently(*arguments, sending=sending)
                return True
            with self._noting_failure():
                async with asyncio.timeout(PATIENT_SECONDS + sending), self._brief:
                    # The wait for a connection is not the store's fault, so the brief limit starts only here.
                    if not self._stalled:
                        async with asyncio.timeout(BRIEF_SECONDS + sending):
                            await self._run(*arguments)
                        return True
        return False

    async def parts(self, owner: Owner, wanted: Sequence[tuple[str, Part]], most_bytes: int) -> list[bytes]:
        return await self._run_patiently("parts", owner, most_bytes, " ".join(map(" ".join, wanted)))

    async def chain(self, owner: Owner, id: str, most_bytes: int) -> list[StoredTurn]:
        values = await self._run_patiently("chain", owner, most_bytes, id, RECORD_BYTES)
        return list(map(StoredTurn, map(bytes.decode, values[::3]), values[1::3], values[2::3]))[::-1]

    async def delete(self, owner: Owner, id: str) -> None:
        await self._run_patiently("delete", owner, 0, id)

    async def _probe_while_away(self) -> None:
        """Tries the store at the start, so that the log tells of a wrong URL, and while it is away."""
        while True:
            with contextlib.suppress(ApiError), self._noting_failure():
                began = time.monotonic()
                async with asyncio.timeout(PATIENT_SECONDS):
                    # This counts as a write, which a server may hold back while it still answers a ping.
                    await self.connection.client.unlink("thinkrelay:nothing")
                if time.monotonic() - began < BRIEF_SECONDS / 2:
                    self._stalled = False
                    self._unreachable.clear()
                    self.health.note_success()
            await asyncio.sleep(_RETRY_SECONDS)
            await self._unreachable.wait()
            await self.connection.close_idle()

    async def _run_patiently(
        self, operation: str, owner: Owner, most_bytes: int, *arguments: _Argument, sending: float = 0
    ) -> list[bytes]:
        """Runs an operation, and tries it again while there is time, so that it outlasts a quick failover."""
        with self._noting_failure():
            async with asyncio.timeout(PATIENT_SECONDS + sending):
                while True:
                    try:
                        async with self._patient:
                            return await self._run(operation, owner, most_bytes, *arguments)
                    except (ConnectionError, ReadOnlyError) as error:
                        self._note_failure(error)
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _run(self, operation: str, owner: Owner, most_bytes: int, *arguments: _Argument) -> list[bytes]:
        """Runs one of the script's operations, and returns its values or raises the problem that it names."""
        names, age = " ".join((owner.name, *owner.aliases)), math.ceil(self._config.most_age * 1000)
        reply: list[Any] = await self._script(args=(operation, names, age, most_bytes, *arguments))
        if operation == "put" and not self._stalled:
            self.health.note_success()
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
    def _noting_failure(self) -> Iterator[None]:
        """Notes a failure of the store inside the block, and raises a 503 in its place."""
        try:
            yield
        except (RedisError, OSError) as error:
            raise self._note_failure(error) from None

    def _note_failure(self, error: Exception) -> ApiError:
        self._stalled |= isinstance(error, TimeoutError)
        if isinstance(error, ReadOnlyError) or not isinstance(error, ResponseError):
            self._unreachable.set()
        # The error's own words may quote a command, with a password or a user's text.
        return self.health.note_failure(type(error).__name__)
