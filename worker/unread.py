"""Hand-offs whose blocks a decode worker may still come for. The engine has to outlive them."""

import asyncio

from thinkrelay.proto import relay_pb2 as wire


class UnreadHandOffs:
    """Each counts until its router is done with it, or else until its lease ends."""

    def __init__(self) -> None:
        self._leases: dict[int, tuple[int, asyncio.TimerHandle]] = {}  # A leg maps to its record's hash.
        self._legs: dict[int, int] = {}  # That hash maps back to the leg.

    def __len__(self) -> int:
        return len(self._leases)

    def add(self, leg: int, record: wire.HandOff) -> None:
        if record.lease_seconds:  # Without a lease, the leg itself lasts until the blocks have moved.
            name = hash(record.kv_parameters)
            expiry = asyncio.get_running_loop().call_later(record.lease_seconds, self.forget, leg)
            self._leases[leg], self._legs[name] = (name, expiry), leg

    def forget(self, leg: int) -> None:
        if leg in self._leases:
            name, expiry = self._leases.pop(leg)
            expiry.cancel()
            self._legs.pop(name, None)

    def released(self, record: wire.HandOff) -> None:
        if (leg := self._legs.get(hash(record.kv_parameters))) is not None:
            self.forget(leg)
