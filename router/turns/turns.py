"""The turn memory as the rest of the router uses it."""

import asyncio

from thinkrelay.router.store.responses import ResponseStore
from thinkrelay.router.turns.memory import TurnMemory
from thinkrelay.router.turns.request_turns import RequestTurns

_EXPIRY_SECONDS = 10


class Turns:
    def __init__(self, most_bytes: int, store: ResponseStore | None) -> None:
        """With no bytes, no turn is remembered. Turns go into the `store` only if it is Valkey or Redis."""
        self.memory = TurnMemory(most_bytes)
        self._shared = None
        if store and store.shared_client:
            from thinkrelay.router.turns.valkey import ValkeyTurns  # Its client is slow to import.

            self._shared = ValkeyTurns(store.shared_client, self.memory)

    def for_request(self, owner: str) -> RequestTurns | None:
        return RequestTurns(self.memory, self._shared, owner) if self.memory.most_bytes else None

    async def expire(self) -> None:
        """Forget old turns, until cancelled."""
        while True:
            await asyncio.sleep(_EXPIRY_SECONDS)
            self.memory.expire()
