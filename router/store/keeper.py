"""A router's one store, and the responses that are on their way into it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter

from thinkrelay.router.admission.shares import Pool
from thinkrelay.router.admission.tenants import Tenant
from thinkrelay.router.errors import ApiError
from thinkrelay.router.store.interface import Record, Store, StoreConfig
from thinkrelay.router.store.memory import MemoryStore


class Keeper:
    def __init__(self, config: StoreConfig, tenants: Sequence[Tenant], registry: CollectorRegistry) -> None:
        self.store, self._most_bytes = _open(config), config.most_bytes
        self._waiting = Pool("bytes", config.most_bytes, {tenant.name: None for tenant in tenants})
        self._unstored = Counter(
            "thinkrelay_unstored_responses", "Responses that could not be stored.", registry=registry
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self.store.maintain())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    @contextlib.contextmanager
    def room_for(self, tenant: str, size: int) -> Iterator[bool]:
        """An input waits in memory for its answer. If too many do, the request is answered and not stored."""
        try:
            self._waiting.check(tenant, 0, size)
            fits = size <= self._most_bytes
        except ApiError:
            fits = False
        if not fits:
            self._unstored.inc()
            size = 0
        self._waiting.add(tenant, size)
        try:
            yield fits
        finally:
            self._waiting.add(tenant, -size)

    async def put(self, owner: str, id: str, record: Record, patient: bool) -> bool:
        if not (stored := await self.store.put(owner, id, record, patient)):
            self._unstored.inc()
        return stored


def _open(config: StoreConfig) -> Store:
    if config.place == "memory":
        return MemoryStore(config)
    from thinkrelay.router.store.shared import SharedStore  # Its client is slow to import.

    return SharedStore(config)
