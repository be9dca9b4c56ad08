"""Two routers and four workers on hosts of their own, with mutual TLS, broken under load."""

import asyncio
import itertools
import signal

import aiohttp
import pytest

from support import namespaces
from support.certificates import Authority
from support.deployment import until
from support.live_fleet import LiveFleet, down, idle, up
from support.processes import Processes

UNAVAILABLE = namespaces.why_unavailable()
pytestmark = pytest.mark.skipif(bool(UNAVAILABLE), reason=str(UNAVAILABLE))

CLIENTS = 12


class Cluster(LiveFleet):
    def __init__(self, processes, http, network, authority):
        super().__init__(processes, http, step_seconds=0.01)
        self._network, self._authority, self.hosts = network, authority, {}

    def add(self, role):
        host = self._network.add_host()
        certificate, key = self._authority.issue(host.address)
        flags = ("--link-cert", certificate, "--link-key", key, "--link-ca", self._authority.file)
        place = {"host": host.address, "prefix": host.prefix}
        flags += ("--link-secret", "shared")
        member = (
            self.add_router(*flags, **place) if role == "router" else self.add_shim(role, *flags, **place)
        )
        self.hosts[member.address] = host
        return member


class Load:
    """Clients that ask, check and ask again: streamed and whole, free and forced, one choice and two."""

    def __init__(self, cluster):
        self.answers, self.faults, self._numbers, self._running = 0, [], itertools.count(), True
        self._clients = asyncio.gather(*(self._ask(cluster) for _ in range(CLIENTS)))

    async def _ask(self, cluster):
        while self._running and (number := next(self._numbers)) < 20_000:
            fields = {
                "n": 1 + number % 3 // 2,
                "stream": number % 5 > 0,
                "tool_choice": ("auto", "required")[number % 7 % 2],
            }
            if fault := await cluster.fault_in_answer(
                cluster.routers[number % 2], number, 10 + number % 20, **fields
            ):
                self.faults.append((number, fault))
            self.answers += 1

    async def goes_on(self):
        wanted = self.answers + 2 * CLIENTS
        await until(lambda: self.answers >= wanted or self._clients.done(), 90)
        assert not self.faults and not self._clients.done(), (self.faults, self._clients)

    async def stop(self):
        self._running = False
        await self._clients
        assert not self.faults


@pytest.fixture
async def cluster(tmp_path):
    with namespaces.Network() as network, Processes() as processes:
        connector = aiohttp.TCPConnector(socket_factory=network.add_host().socket)
        async with aiohttp.ClientSession(connector=connector) as http:
            cluster = Cluster(processes, http, network, Authority(tmp_path))
            for role in ("prefill", "prefill", "decode", "decode", "router", "router"):
                cluster.add(role)
            await cluster.until(up)
            yield cluster


@pytest.mark.timeout(600)
async def test_every_answer_is_whole_while_workers_are_killed_frozen_cut_off_and_replaced(cluster):
    prefills, decodes = cluster.shims[:2], cluster.shims[2:]
    load = Load(cluster)
    await load.goes_on()

    async def outage(shims, begin, end):
        for shim in shims:
            begin(shim)
        await cluster.until(down, shims)
        await load.goes_on()
        for shim in shims:
            end(shim)
        await cluster.until(up)

    def signalled(number):
        return lambda shim: shim.process.send_signal(number)

    await outage([prefills[0], decodes[0]], signalled(signal.SIGKILL), cluster.start)
    await outage([prefills[1], decodes[1]], signalled(signal.SIGSTOP), signalled(signal.SIGCONT))
    hosts = cluster.hosts
    await outage(
        [prefills[0], decodes[0]],
        lambda s: hosts[s.address].cut_off(),
        lambda s: hosts[s.address].reconnect(),
    )

    for old in (prefills[1], decodes[1]):
        new = cluster.add(old.role)
        for router in cluster.routers:
            await cluster.admin(router, "POST", address=new.address, role=new.role)
        await cluster.until(up, [new])
        old.process.terminate()
        assert await asyncio.to_thread(old.process.wait, 60) == 0
        cluster.shims.remove(old)
        for router in cluster.routers:
            await cluster.admin(router, "DELETE", f"/{old.address}")
    await load.goes_on()
    await load.stop()
    await cluster.until(idle)

    # A router that is cut off sends no reset, and the other router sees its work end all the same.
    lost = cluster.routers.pop()
    async with cluster.post(lost, 0, 100_000):
        while all(map(idle, (await cluster.admin(cluster.routers[0]))["workers"])):
            await asyncio.sleep(0.1)
        hosts[lost.address].cut_off()
        await cluster.until(idle, seconds=30)
