"""Named keys, and what keeps one of them from using up the router."""

import asyncio
import logging

import click
import grpc
import pytest

from support.deployment import deploy, until
from support.processes import free_port
from support.turns import END
from thinkrelay.cli.tenants import read_tenants
from thinkrelay.proto import api_pb2 as api
from thinkrelay.proto import api_pb2_grpc as rpc
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.admission.tenants import Tenant
from thinkrelay.router.errors import ApiError
from thinkrelay.router.fair_queue import FairQueue
from thinkrelay.router.shares import Pool

SMALL = Tenant("small", ("small-old", "small-new"), open_requests=1, open_bytes=2000)
TENANTS = (SMALL, Tenant("large", ("large-key",)))


def key(text):
    return {"x-api-key": text}


async def test_a_tenants_limits_hold_for_all_its_keys_and_for_no_one_else(caplog):
    caplog.set_level(logging.DEBUG, "thinkrelay")
    long = "word " * 500
    async with deploy(
        tenants=TENANTS, api_keys=("plain",), admin_key="admin", metrics_port=(port := free_port())
    ) as d:
        gate = asyncio.Event()
        d.write(f"Hi{END}", before_step=lambda *_: gate.wait())
        first = asyncio.create_task(d.chat(headers=key("small-old")))
        await until(d.busy)
        assert "may have 1 open requests" in (await d.chat(headers=key("small-new"))).error["message"]
        gate.set()
        assert (await first).status == 200
        for name, status in (("small-new", 429), ("large-key", 200), ("plain", 200)):
            reply = await d.chat(headers=key(name), messages=[{"role": "user", "content": long}])
            assert reply.status == status
        async with grpc.aio.insecure_channel(d.grpc_address) as channel:
            asked = api.ChatRequest(messages=[api.Message(role=api.ROLE_USER, content=long)])
            with pytest.raises(grpc.aio.AioRpcError, match="may have 2000 bytes"):
                await rpc.ChatServiceStub(channel).Chat(asked, metadata=[("x-api-key", "small-old")]).read()
        public, metrics, on_own_port = [
            await (await d.http.get(f"{url}/metrics", headers=key(name))).text()
            for url, name in ((d.url, "large-key"), (d.url, "admin"), (f"http://127.0.0.1:{port}", ""))
        ]
    assert "thinkrelay_requests_total" in public and "small" not in public
    for line in (
        'tenant_requests_total{ending="too_many_requests",model="",tenant="small"} 3.0',
        'tenant_requests_total{ending="ok",model="test-model",tenant="key-1"} 1.0',
        'tenant_tokens_total{kind="prompt",model="test-model",tenant="key-1"} '
        f"{reply.usage['prompt_tokens']}.0",
        'tenant_open_bytes{tenant="small"} 0.0',
    ):
        assert f"thinkrelay_{line}" in metrics and line in on_own_port
    logged = {record.fields.get("tenant") for record in caplog.records if record.msg == "request ended"}
    assert logged == {"small", "large", "key-1"}


def fill(pool, tenant):
    with pytest.raises(ApiError) as refusal:
        for _ in range(1000):
            pool.check(tenant, 0, 1)
            pool.add(tenant, 1)
    assert refusal.value.status == 429
    return pool.held[tenant]


def test_each_tenant_leaves_room_for_the_next_unless_it_is_the_only_one():
    shared, alone = Pool("things", 100), Pool("things", 100)
    shared.most_by_holder, alone.most_by_holder = dict.fromkeys("abcd"), {"a": None}
    assert [fill(shared, tenant) for tenant in "abcd"] == [80, 16, 3, 1]
    assert fill(alone, "a") == 100


async def test_tenants_take_turns_in_the_queue_for_workers():
    async with deploy(tenants=TENANTS, api_keys=("plain",), engine={"max_running": 1}) as d:
        gate, answers = asyncio.Event(), []
        script = d.write(f"Hi{END}", before_step=lambda *_: gate.wait())
        for seed, name in enumerate(["large-key"] * 4 + ["plain"] * 2):
            answers.append(asyncio.create_task(d.chat(seed=seed, headers=key(name))))
            await until(lambda seed=seed: d.busy() and d.fleet.queued == seed)
        gate.set()
        await asyncio.gather(*answers)
    assert [task.sampling.seed for task in script.decodes] == [0, 1, 4, 2, 5, 3]


async def test_tenants_take_turns_for_a_lane_and_one_that_leaves_passes_its_turn_on():
    queue, order = FairQueue(1), []

    async def use(name):
        async with queue.take(name[0], 60):
            order.append(name)

    async with queue.take("a", 60):
        waiting = [asyncio.create_task(use(name)) for name in ("c1", "a1", "a2", "a3", "b1")]
        with pytest.raises(ApiError, match="busy"):
            async with queue.take("d", 0.001):
                pass
    waiting[0].cancel()
    await asyncio.wait(waiting)
    assert order == ["a1", "b1", "a2", "a3"] and queue.free


async def test_separate_caches_give_each_tenant_salts_that_no_other_can_spell():
    salting = {"features": [wire.FEATURE_CACHE_SALT]}
    async with deploy(tenants=TENANTS, engine=salting) as d:
        script = d.write(f"Hi{END}")
        for name, salt in [
            ("small-old", None),
            ("small-new", None),
            ("large-key", None),
            ("large-key", "small:"),
        ]:
            assert (await d.chat(headers=key(name), cache_salt=salt)).status == 200
    old, new, *others = [task.cache_salt for task in script.prefills]
    assert old and old == new and len({old, *others}) == 3


async def test_a_worker_that_cannot_keep_caches_apart_is_refused_unless_they_are_shared():
    async with deploy(tenants=TENANTS, engine={"features": []}, wait=False) as d:
        d.write(f"Hi{END}")
        await until(lambda: [worker.state for worker in d.fleet.workers.values()] == ["refused"] * 2)
        reply = await d.chat(headers=key("large-key"))
        assert reply.status == 503 and "--no-separate-caches" in reply.error["message"]
        await d.add_router(tenants=TENANTS, separate_caches=False)
        assert (await d.chat(headers=key("large-key"))).status == 200


FILE = 'version = 1\n[[tenants]]\nname = "small"\nkeys = ["small-old", "small-new\\n"]\n'


def test_a_file_of_tenants_is_read(tmp_path):
    (file := tmp_path / "tenants.toml").write_text(f"{FILE}max-open-requests = 1\nmax-open-bytes = 2000\n")
    assert read_tenants(file, ["plain"], "admin") == (SMALL,)


def test_a_file_of_tenants_is_read_as_flags_are(tmp_path):
    text = 'Version = 1\n[[Tenants]]\nName = "a"\nkeys = "one long key"\nmax_open_bytes = "2 KiB"'
    (file := tmp_path / "tenants.toml").write_text(text)
    [tenant] = read_tenants(file, [], None)
    assert (tenant.name, tenant.keys, tenant.open_bytes) == ("a", ("one long key",), 2048)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (FILE + "models = []", r"tenants\[0\].models: is empty"),
        (FILE + "tokens-per-minute = 0", r"tenants\[0\].tokens-per-minute"),
        (FILE + "max-requests = 1", r"tenants\[0\].max-requests"),
        (FILE.replace("small-old", " "), r"tenants\[0\].keys: is empty"),
        (FILE.replace("small-old", "${small-key}"), r"tenants\[0\].keys: it is a placeholder"),
        (FILE.replace('["small-old", "small-new\\n"]', '"small-1,small-2"'), "one key or several"),
        (FILE.replace('"small"', '"small one"'), r"tenants\[0\].name"),
        (FILE.replace("version = 1", "version = 2"), "version"),
        (FILE.replace("small-old", "plain"), "small and key-1 have the same key"),
        (FILE + '[[tenants]]\nname = "small"\nkeys = ["other"]', "the name small is taken"),
        (FILE.replace('"small-old"', "small-old"), "cannot read"),
        ("version = 1\ntenants = []", "tenants"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_no_key_is_shown(tmp_path, text, words):
    (file := tmp_path / "tenants.toml").write_text(text)
    with pytest.raises(click.UsageError, match=words) as refusal:
        read_tenants(file, ["plain"], None)
    assert "small-" not in refusal.value.message
