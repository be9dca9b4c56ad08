"""The store in the router's own memory."""

import asyncio
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence

from thinkrelay.router.store.interface import RECORD_BYTES, Missing, Part, Record, StoreConfig, TooLarge, Turn

_SWEEP_SECONDS = 1
_READ_AT_ONCE = 1000  # After so many records, the event loop has a turn.


class MemoryStore:
    working = True

    def __init__(self, config: StoreConfig) -> None:
        self._config = config
        # An owner's records are in the order of their last use, each with the time when it expires.
        self._records: defaultdict[str, OrderedDict[str, tuple[Record, float]]] = defaultdict(OrderedDict)
        self._held: Counter[str] = Counter()
        self._total = 0

    async def put(self, owner: str, id: str, record: Record, patient: bool) -> bool:
        if record.size > self._config.most_bytes:
            return False
        self._records[owner][id] = record, time.monotonic() + self._config.most_age
        self._held[owner] += record.size
        self._total += record.size
        while self._total > self._config.most_bytes:
            largest = max(self._held, key=self._held.__getitem__)
            self._drop(largest, next(iter(self._records[largest])))
        return id in self._records[owner]

    async def parts(self, owner: str, wanted: Sequence[tuple[str, Part]], most_bytes: int) -> list[bytes]:
        found: list[bytes] = []
        for id, part in wanted:
            found.append(getattr(self._use(owner, id), part))
            if not len(found) % _READ_AT_ONCE:
                await asyncio.sleep(0)
        if sum(map(len, found)) > most_bytes:
            raise TooLarge
        return found

    async def chain(self, owner: str, id: str, most_bytes: int) -> list[Turn]:
        turns = []
        while id:
            record = self._use(owner, id)
            most_bytes -= len(record.input) + len(record.output) + RECORD_BYTES
            if most_bytes < 0:
                raise TooLarge
            turns.append(Turn(id, record.input, record.output))
            id = record.previous
            if not len(turns) % _READ_AT_ONCE:
                await asyncio.sleep(0)
        return turns[::-1]

    async def delete(self, owner: str, id: str) -> None:
        self._use(owner, id)
        self._drop(owner, id)

    async def maintain(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            for owner, records in self._records.items():
                while records and records[oldest := next(iter(records))][1] <= now:
                    self._drop(owner, oldest)

    def _use(self, owner: str, id: str) -> Record:
        records, now = self._records[owner], time.monotonic()
        record, expiry = records.get(id, (None, 0))
        if record is None or expiry <= now:
            raise Missing(id)
        records[id] = record, now + self._config.most_age
        records.move_to_end(id)
        return record

    def _drop(self, owner: str, id: str) -> None:
        record, _ = self._records[owner].pop(id)
        self._held[owner] -= record.size
        self._total -= record.size
