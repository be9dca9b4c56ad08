"""Conversations go on while real Valkey servers fail over."""

import asyncio
import contextlib

import pytest
import redis

from support.agent_apis import post
from support.deployment import deploy, until
from support.turns import END
from support.valkey import PASSWORD, running_valkey
from thinkrelay.router.store.interface import StoreConfig


@pytest.fixture
async def servers():
    with running_valkey() as primary, running_valkey() as replica:
        replica.run("REPLICAOF", "127.0.0.1", primary.port)
        await until(lambda: replica.run("INFO")["master_link_status"] == "up")
        yield primary, replica


def is_primary(server):
    try:
        return server.run("ROLE")[0] == "master"
    except redis.ConnectionError:  # A sentinel drops a server's clients as it promotes that server.
        return False


@contextlib.asynccontextmanager
async def service_address(target):
    """Sends each new connection to `target()`, and leaves the old ones, as a Kubernetes Service does."""

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)

    async def forward(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target().port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    with contextlib.closing(await asyncio.start_server(forward, "127.0.0.1")) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


@contextlib.asynccontextmanager
async def conversations(url):
    """Four clients talk before, inside and after the block. Each turn must be answered and stored."""
    turns, last_turn = [0] * 4, float("inf")

    async def talk(client, previous):
        while turns[client] < last_turn:
            status, answer = await post(d, "/v1/responses", input="More", previous_response_id=previous)
            assert (status, answer.get("store")) == (200, True), answer
            previous = answer["id"]
            turns[client] += 1
            await asyncio.sleep(0.03)

    async with deploy(response_store=StoreConfig(url)) as d, asyncio.TaskGroup() as clients:
        d.write(f"Hi{END}")
        for client in range(len(turns)):
            clients.create_task(talk(client, (await post(d, "/v1/responses", input="Hello"))[1]["id"]))
        await until(lambda: min(turns) >= 3)
        yield
        last_turn = max(turns) + 5


async def test_a_demoted_primary_is_left_for_the_one_behind_the_same_address(servers):
    old, new = servers
    async with (
        service_address(lambda: new if is_primary(new) else old) as address,
        conversations(f"valkey://:{PASSWORD}@{address}"),
    ):
        old.run("FAILOVER")
        await until(lambda: is_primary(new) and not is_primary(old))


@pytest.mark.parametrize("cause", ["planned", "death"])
async def test_the_primary_that_the_sentinels_name_is_followed(servers, cause):
    old, new = servers
    with running_valkey("--sentinel") as gone, running_valkey("--sentinel") as sentinel:
        gone.stop()
        sentinel.run("SENTINEL", "MONITOR", "main", "127.0.0.1", old.port, 1)
        sentinel.run("SENTINEL", "SET", "main", "auth-pass", PASSWORD, "down-after-milliseconds", 300)
        await until(lambda: "'master-link-status', 'ok'" in str(sentinel.run("SENTINEL", "REPLICAS", "main")))
        hosts = f"127.0.0.1:{gone.port},127.0.0.1:{sentinel.port}"
        async with conversations(f"valkey+sentinel://:{PASSWORD}@{hosts}/main?sentinel_password={PASSWORD}"):
            if cause == "death":
                old.stop()
            else:
                sentinel.run("SENTINEL", "FAILOVER", "main", "COORDINATED")
            await until(lambda: is_primary(new))
