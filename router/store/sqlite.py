"""The store in SQLite, as the event loop uses it. One thread does all the work of sqlite_database.py."""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from thinkrelay.router.errors import ApiError
from thinkrelay.router.store.interface import (
    SECONDS_PER_BYTE,
    Health,
    Owner,
    Part,
    Record,
    StoreConfig,
    StoredTurn,
)
from thinkrelay.router.store.sqlite_database import Database

Result = TypeVar("Result")

WAIT_SECONDS = 3.0  # A request waits so long for the database.
_SWEEP_SECONDS = 1.0


class SqliteBackend:
    _database: Database

    def __init__(self, config: StoreConfig) -> None:
        self.shared_client: Any = None
        self._config, self.health = config, Health()
        self._thread = ThreadPoolExecutor(1, "store")
        self._stalled = False  # The disk hangs, or another router keeps the lock. A sweep finds the end.

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Raises an `OSError` that names the flag if the file cannot be used."""
        self._database = await asyncio.wrap_future(self._thread.submit(Database, self._config))
        sweeping = asyncio.create_task(self._sweep_regularly())
        try:
            yield
        finally:
            sweeping.cancel()
            with contextlib.suppress(ApiError):
                await self._run(self._database.close)
            self._thread.shutdown(wait=False)

    async def put(self, owner: Owner, id: str, record: Record, patient: bool) -> bool:
        if record.size > self._config.most_bytes or (self._stalled and not patient):
            return False
        try:
            stored = await self._run(partial(self._database.put, owner, id, record), record.size)
        except ApiError:
            return False
        self.health.note_success()
        return stored

    async def parts(self, owner: Owner, wanted: Sequence[tuple[str, Part]], most_bytes: int) -> list[bytes]:
        found = await self._run(partial(self._database.parts, owner, wanted, most_bytes))
        self._renew(owner, [id for id, _ in wanted])
        return found

    async def chain(self, owner: Owner, id: str, most_bytes: int) -> list[StoredTurn]:
        turns = await self._run(partial(self._database.chain, owner, id, most_bytes))
        self._renew(owner, [turn.id for turn in turns])
        return turns

    async def delete(self, owner: Owner, id: str) -> None:
        await self._run(partial(self._database.delete, owner, id))

    def _renew(self, owner: Owner, ids: list[str]) -> None:
        """Renews records without waiting for the result, so that a full disk fails no read."""
        if not self._stalled:
            self._thread.submit(self._database.renew, owner, ids)

    async def _sweep_regularly(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            with contextlib.suppress(ApiError):
                await self._run(self._database.sweep)
                self._stalled = False

    async def _run(self, work: Callable[[], Result], size: int = 0) -> Result:
        """Does the work on the thread, and raises a 503 if the database fails or takes too long."""
        try:
            async with asyncio.timeout(WAIT_SECONDS + size * SECONDS_PER_BYTE):
                return await asyncio.wrap_future(self._thread.submit(work))
        except (sqlite3.Error, TimeoutError) as error:
            cause = getattr(error, "sqlite_errorname", type(error).__name__)
            self._stalled |= cause in ("TimeoutError", "SQLITE_BUSY")
            raise self.health.note_failure(cause) from None
