"""The store as the rest of the router uses it, with a limit on the inputs that wait to go into it."""

import contextlib
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter

from thinkrelay.router.errors import ApiError
from thinkrelay.router.shares import Pool
from thinkrelay.router.store.interface import FILE, MEMORY, Backend, Owner, Record, StoreConfig
from thinkrelay.router.store.sqlite import SqliteBackend


def backend_for(config: StoreConfig) -> Backend:
    if config.place in (FILE, MEMORY):
        return SqliteBackend(config)
    from thinkrelay.router.store.valkey import ValkeyBackend  # Its client is slow to import.

    return ValkeyBackend(config)


class ResponseStore:
    def __init__(self, config: StoreConfig, registry: CollectorRegistry) -> None:
        self.backend = backend = backend_for(config)
        self.opened, self.parts = backend.opened, backend.parts
        self.chain, self.delete = backend.chain, backend.delete
        self.shared_client = backend.shared_client
        self._most_bytes = config.most_bytes
        self._waiting = Pool("bytes", config.most_bytes)
        self._unstored = Counter(
            "thinkrelay_unstored_responses", "Responses that could not be stored.", registry=registry
        )

    @property
    def working(self) -> bool:
        """False while a `put` is likely to fail."""
        return self.backend.health.working

    def set_tenants(self, names: Iterable[str]) -> None:
        """Shares the room for waiting inputs among these tenants from now on."""
        self._waiting.most_by_holder = dict.fromkeys(names)

    @contextlib.contextmanager
    def room_for(self, tenant: str, size: int) -> Iterator[bool]:
        """Counts an input that waits in memory for its answer. Gives False if there is no room for it."""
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

    async def put(self, owner: Owner, id: str, record: Record, patient: bool) -> bool:
        """Stores a record as `Backend.put` does, and counts it if it was not stored."""
        if not (stored := await self.backend.put(owner, id, record, patient)):
            self._unstored.inc()
        return stored
