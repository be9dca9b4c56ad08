"""The stores in a file, in memory and in a real Valkey keep the same promises."""

import asyncio
import contextlib
import random

import pytest
from redis import Redis

from support.valkey import running_valkey
from thinkrelay.router.errors import ApiError
from thinkrelay.router.store.interface import RECORD_BYTES, Missing, Owner, Record, StoreConfig, TooLarge
from thinkrelay.router.store.responses import backend_for

PLENTY = 2**30
A = Owner("a")


@pytest.fixture(scope="module")
def valkey():
    with running_valkey() as server:
        yield server


@pytest.fixture
def server(valkey):
    with Redis.from_url(valkey.url) as client:
        client.flushall()
        yield client


@contextlib.asynccontextmanager
async def opened(place, **limits):
    store = backend_for(StoreConfig(place, **limits))
    async with store.opened():
        yield store


@pytest.fixture(params=["file", "memory", "valkey"])
def place(request, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    if request.param != "valkey":
        return request.param
    request.getfixturevalue("server")
    return request.getfixturevalue("valkey").url


def put(store, owner, id, size=1000, previous=""):
    return store.put(
        Owner(owner), id, Record(previous, b"i" * (size - RECORD_BYTES - 2), b"o", b"r"), patient=True
    )


async def has(store, owner, id, aliases=()):
    with contextlib.suppress(Missing):
        return await store.parts(Owner(owner, aliases), [(id, "rest")], PLENTY) == [b"r"]
    return False


async def test_a_flood_from_one_owner_pushes_out_only_its_own_oldest(place):
    async with opened(place, most_bytes=10_000) as store:
        for owner, id in [("a", "1"), ("a", "2"), ("b", "1"), *(("flood", str(n)) for n in range(50))]:
            assert await put(store, owner, id)
        assert [n for n in range(50) if await has(store, "flood", str(n))] == list(range(43, 50))
        assert not await put(store, "flood", "larger than the store", 10_001)
        assert not await put(store, "flood", "larger than its share", 9_000)
        assert [await has(store, *key) for key in [("a", "1"), ("a", "2"), ("b", "1")]] == [True] * 3


async def test_a_chain_in_use_outlives_newer_records_that_are_not(place):
    async with opened(place, most_bytes=4000) as store:
        await put(store, "a", "root")
        await put(store, "a", "tip", previous="root")
        for n in range(10):
            await put(store, "a", str(n))
            assert [turn.id for turn in await store.chain(A, "tip", PLENTY)] == ["root", "tip"]
        with pytest.raises(TooLarge):
            await store.chain(A, "tip", 1900)
        with pytest.raises(TooLarge):
            await store.parts(A, [("root", "input"), ("tip", "input")], 900)


async def test_a_large_record_comes_back_whole(place):
    record = Record("", *(random.Random(size).randbytes(size) for size in (2**20 + 1, 2**18, 2**19)))
    async with opened(place) as store:
        assert await store.put(A, "1", record, patient=True)
        assert await store.chain(A, "1", PLENTY) == [("1", record.input, record.output)]
        assert await store.parts(A, [("1", "rest")], PLENTY) == [record.rest]


async def test_an_expired_link_is_named_and_its_room_is_given_back(place):
    async with opened(place, most_age=0.05, most_bytes=2000) as store:
        await put(store, "a", "root")
        await asyncio.sleep(0.1)
        object.__setattr__(store._config, "most_age", 600)
        assert await put(store, "a", "tip", previous="root") and await put(store, "b", "other")
        with pytest.raises(Missing) as missing:
            await store.chain(A, "tip", PLENTY)
        assert missing.value.id == "root" and await has(store, "b", "other")


async def test_what_a_key_stored_moves_to_its_tenant_with_its_share(place):
    async with opened(place, most_bytes=6000) as store:
        for id, previous in [("root", ""), ("tip", "root"), ("unwanted", "")]:
            await put(store, "key", id, previous=previous)
        tenant = Owner("tenant", ("other", "key"))
        assert not await has(store, "stranger", "tip", ("other",))
        await store.delete(tenant, "unwanted")
        assert [turn.id for turn in await store.chain(tenant, "tip", PLENTY)] == ["root", "tip"]
        assert not await has(store, "key", "tip") and not await has(store, "key", "unwanted")
        for owner, id in [("tenant", "1"), ("tenant", "2"), ("b", "1"), ("b", "2"), ("b", "3")]:
            assert await put(store, owner, id)
        assert await has(store, "tenant", "root") + await has(store, "tenant", "tip") == 1
        assert await has(store, "b", "1")


async def test_both_stores_keep_the_same_records_whatever_is_done(valkey, server):
    draw = random.Random(5)
    async with opened("memory", most_bytes=2**20) as one, opened(valkey.url, most_bytes=2**20) as other:
        made, sizes = [], {}
        for n in range(300):
            if made and draw.random() < 0.4:
                owner, id = draw.choice(made[-30:])
                found = await has(one, owner, id)
                assert found == await has(other, owner, id)
                if found and draw.random() < 0.3:
                    await one.delete(Owner(owner), id), await other.delete(Owner(owner), id)
            else:
                made.append((draw.choice("aaabc"), str(n)))
                size = sizes[made[-1]] = draw.randrange(1000, 100_000)
                assert await put(one, *made[-1], size) == await put(other, *made[-1], size)
        kept = [key for key in made if await has(one, *key)]
        assert kept == [key for key in made if await has(other, *key)] and 10 < len(kept) < 50
        assert server.zscore("thinkrelay:held", "*") == sum(map(sizes.get, kept)) <= 2**20
        assert all(server.ttl(key) > 0 for key in server.scan_iter())


async def test_a_long_chain_is_one_round_trip(valkey, server):
    async with opened(valkey.url) as store:
        for n in range(300):
            await put(store, "a", str(n), previous=str(n - 1) if n else "")
        server.config_resetstat()
        assert [turn.id for turn in await store.chain(A, "299", PLENTY)] == list(map(str, range(300)))
        assert server.info("commandstats")["cmdstat_evalsha"]["calls"] == 1


async def test_a_record_of_a_later_version_is_not_misread(valkey, server):
    async with opened(valkey.url) as store:
        await put(store, "a", "1")
        server.hset("thinkrelay:response:a:1", "version", 2)
        with pytest.raises(ApiError, match="newer router"):
            await store.chain(A, "1", PLENTY)


@pytest.mark.parametrize("lost", ["held", "sizes:a", "expiries:a", "response:a:0"])
async def test_the_server_may_evict_any_key_by_itself(valkey, server, lost):
    async with opened(valkey.url, most_bytes=5000) as store:
        for n in range(20):
            assert await put(store, "a", str(n))
            if n == 3:
                assert server.delete(f"thinkrelay:{lost}")
        assert await has(store, "a", "16") and not await has(store, "a", "10")
