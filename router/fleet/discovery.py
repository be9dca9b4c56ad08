"""Workers from flags: an address is one worker, and a DNS name is all that it resolves to, kept current."""

import asyncio
import ipaddress
import logging
import socket

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.addresses import join_address, split_address
from thinkrelay.router.fleet.fleet import Fleet

log = logging.getLogger(__name__)


async def discover(fleet: Fleet, target: str, role: wire.Role, interval: float) -> None:
    host, port = split_address(target)
    try:
        ipaddress.ip_address(host)
    except ValueError:
        name = _Name(fleet, host, port, role)
        while True:
            await name.refresh()
            await asyncio.sleep(interval)
    if target not in fleet.workers:
        fleet.add(target, role, "flag")


class _Name:
    def __init__(self, fleet: Fleet, host: str, port: int, role: wire.Role) -> None:
        self._fleet, self._host, self._port, self._role = fleet, host, port, role
        self._source = f"dns:{host}:{port}"
        self._unlisted: set[str] = set()  # retired by us, not by an operator
        self._failing = False

    async def refresh(self) -> None:
        listed = await self._resolve()
        for address in sorted(listed - self._fleet.workers.keys()):
            self._fleet.add(address, self._role, self._source, self._host)
        for worker in [worker for worker in self._fleet.workers.values() if worker.source == self._source]:
            if worker.address in listed:
                if worker.address in self._unlisted:
                    self._unlisted.remove(worker.address)
                    worker.retired = False
            elif listed or worker.problem:  # a failed look-up is no reason to drop a worker that answers
                if not worker.retired:
                    worker.retired = True
                    self._unlisted.add(worker.address)
                if not worker.active:
                    self._unlisted.discard(worker.address)
                    await self._fleet.remove(worker)

    async def _resolve(self) -> set[str]:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                self._host, self._port, type=socket.SOCK_STREAM
            )
        except (OSError, UnicodeError) as error:
            if not self._failing:
                log.warning("%s does not resolve: %s", self._host, error)
            self._failing = True
            return set()
        self._failing = False
        # A host with both kinds of address is one worker, not two.
        found = [entry for entry in found if entry[0] == socket.AF_INET] or found
        return {join_address(str(entry[4][0]), self._port) for entry in found}
