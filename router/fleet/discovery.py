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
        await _follow_name(fleet, host, port, role, interval)
    if target not in fleet.workers:
        fleet.add(target, role, "flag")


async def _follow_name(fleet: Fleet, host: str, port: int, role: wire.Role, interval: float) -> None:
    source, failing = f"dns:{host}:{port}", False
    while True:
        try:
            listed, failing = await _resolve(host, port), False
        except (OSError, UnicodeError) as error:
            if not failing:
                log.warning("%s does not resolve: %s", host, error)
            listed, failing = set(), True
        for address in sorted(listed - fleet.workers.keys()):
            fleet.add(address, role, source, host)
        for worker in [worker for worker in fleet.workers.values() if worker.source == source]:
            if worker.address in listed:
                worker.reinstate("dns")
            elif listed or worker.problem:  # A failed look-up is no reason to drop a worker that answers.
                worker.retire("dns")
                if not worker.needed_by:
                    await fleet.remove(worker)
        await asyncio.sleep(interval)


async def _resolve(host: str, port: int) -> set[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    # A host with both kinds of address is one worker, not two.
    found = [entry for entry in found if entry[0] == socket.AF_INET] or found
    return {join_address(str(entry[4][0]), port) for entry in found}
