"""Workers come and go, fill up, or do not belong."""

import asyncio
import socket

import pytest

from support.deployment import deploy, until
from support.processes import free_port, thinkrelay
from support.turns import END, TOOLS, expected, turn
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.limits import Limits
from thinkrelay.worker import health

ADMIN = {"Authorization": "Bearer admin"}


async def admin(d, method, path="", **body):
    async with d.http.request(
        method, f"{d.url}/admin/workers{path}", json=body or None, headers=ADMIN
    ) as response:
        return response.status, await response.json()


async def test_the_admin_api_adds_drains_and_removes_workers_under_a_stream():
    async with deploy(admin_key="admin") as d:
        old, new = d.pool("decode")[0], d.add_shim("decode")
        d.write(turn(), pause=0.02)
        answer = asyncio.create_task(d.chat(tools=TOOLS, stream=True))
        await until(d.busy)
        assert (await admin(d, "POST", address=new.address, role="decode"))[0] == 201
        await d.all_ready()
        status, drained = await admin(d, "POST", f"/{old.address}/drain")
        assert (status, drained["state"], drained["active"]) == (200, "draining", 1)
        await asyncio.gather(*(d.chat(max_tokens=1) for _ in range(3)))
        assert (len(old.engine.served), len(new.engine.served)) == (1, 3)
        await admin(d, "DELETE", f"/{old.address}")
        assert (await answer).summary == expected()
        assert old.address not in [worker["address"] for worker in (await admin(d, "GET"))[1]["workers"]]
        assert (await admin(d, "DELETE", f"/{old.address}"))[0] == 404
        assert (await admin(d, "POST", address="no port", role="decode"))[0] == 400
        assert (await admin(d, "POST", address=new.address, role="prefill"))[0] == 409


async def test_status_shows_the_fleet_and_fails_when_it_cannot_serve():
    async with deploy(admin_key="admin") as d:
        shown = await asyncio.to_thread(thinkrelay, "status", "--url", d.url, "--admin-key", "admin")
        assert shown.returncode == 0 and all(shim.address in shown.stdout for shim in d.shims)
        await d.shims[0].kill()
        shown = await asyncio.to_thread(thinkrelay, "status", d.url, "--admin-key", "admin")
        assert shown.returncode == 1 and "down" in shown.stdout
        refused = await asyncio.to_thread(thinkrelay, "status", "--url", d.url)
        assert "--admin-key" in refused.stderr


async def test_a_dns_name_is_all_the_workers_that_it_resolves_to(monkeypatch):
    port, hosts = free_port(), ["127.0.0.2"]

    async def resolve(host, port, **_):
        if not hosts:
            raise socket.gaierror("no such name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in hosts]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", resolve)
    async with deploy(prefill=0, decode=0) as d:
        first, second = (d.add_shim("plain", host=f"127.0.0.{n}", port=port) for n in (2, 3))
        await d.add_router(workers=[(f"workers.test:{port}", wire.ROLE_PLAIN)], dns_interval=0.02)
        workers = d.fleet.workers
        script = d.write(turn(), pause=0.01)
        answer = asyncio.create_task(d.chat(tools=TOOLS, stream=True))
        await until(lambda: first.engine.running)
        hosts[:] = ["127.0.0.3"]
        assert ((await answer).summary, len(script.decodes)) == (expected(), 1)
        await until(lambda: list(workers) == [second.address])
        hosts.clear()
        await asyncio.sleep(0.1)
        assert (await d.chat(max_tokens=1)).status == 200
        await second.kill()
        await until(lambda: not workers)


async def test_a_prefill_worker_is_not_idle_until_its_hand_offs_are_read(monkeypatch):
    hosts, look_ups = ["127.0.0.1"], []

    async def resolve(host, port):
        look_ups.append(host)
        return {f"{address}:{port}" for address in hosts}

    monkeypatch.setattr("thinkrelay.router.fleet.discovery._resolve", resolve)
    async with deploy(prefill=0, decode=0) as d:
        prefill, decode = d.add_shim("prefill"), d.add_shim("decode")
        port = prefill.address.partition(":")[2]
        d.add_shim("prefill", host="127.0.0.2", port=port)
        await d.add_router(
            workers=[(f"prefill.test:{port}", wire.ROLE_PREFILL), (decode.address, wire.ROLE_DECODE)],
            dns_interval=0.01,
        )
        may_read, may_end, worker = asyncio.Event(), asyncio.Event(), d.fleet.workers[prefill.address]
        d.write(turn(), before_step=lambda _, position: (may_end if position else may_read).wait())
        answer = asyncio.create_task(d.chat(tools=TOOLS))
        await until(lambda: d.busy() and not worker.active)
        hosts[:], look_ups[:] = ["127.0.0.2"], []
        await until(lambda: len(look_ups) > 2)
        # With its last router gone, a draining shim would exit, and its engine would be stopped.
        assert prefill.address in d.fleet.workers and worker.describe()["active"] == 1
        may_read.set()
        await until(lambda: prefill.address not in d.fleet.workers)
        may_end.set()
        assert (await answer).summary == expected()


@pytest.mark.parametrize(
    ("decode", "words"),
    [({"tokenizer": "other"}, "--model"), ({"engine": {"kv_protocol": "other"}}, "decode uses other")],
)
async def test_a_worker_that_does_not_belong_is_refused_with_the_reason(decode, words):
    async with deploy(prefill=0, decode=0) as d:
        d.add_shim("prefill")
        d.add_shim("decode", **decode)
        await d.add_router(wait=False)
        await until(
            lambda: (
                [worker.state for worker in d.fleet.workers.values()].count("down")
                == 0
                < len(d.fleet.workers)
            )
        )
        reply = await d.chat()
        assert reply.status == 503 and words in reply.error["message"]
        async with d.http.get(f"{d.url}/readyz") as ready, d.http.get(f"{d.url}/healthz") as alive:
            assert (ready.status, alive.status) == (503, 200)


async def test_requests_queue_in_order_for_a_full_decode_worker_before_any_prefill():
    async with deploy(engine={"max_running": 1}) as d:
        gate = asyncio.Event()
        script = d.write(f"Hi{END}", before_step=lambda engine, position: gate.wait())
        answers = []
        for seed in range(4):
            answers.append(asyncio.create_task(d.chat(seed=seed)))
            await until(lambda seed=seed: d.busy() and d.fleet.queued == seed)
        assert len(script.prefills) == 1
        gate.set()
        assert {reply.status for reply in await asyncio.gather(*answers)} == {200}
        assert [task.sampling.seed for task in script.decodes] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("limits", "status"), [(Limits(queue_timeout=0.2), 503), (Limits(open_requests=1), 429)]
)
async def test_past_a_limit_comes_a_refusal_with_retry_after(limits, status):
    async with deploy(engine={"max_running": 1}, limits=limits) as d:
        d.write(turn(), pause=60)
        holder = asyncio.create_task(d.chat())
        await until(d.busy)
        reply = await d.chat(stream=True)
        assert (reply.status, reply.headers["Retry-After"]) == (status, "1")
        holder.cancel()


async def test_requests_that_have_ended_are_no_load_though_the_engine_last_counted_them():
    async with deploy(engine={"max_running": 1}, limits=Limits(queue_timeout=0.2)) as d:
        shim, gate, checks = d.pool("decode")[0], asyncio.Event(), []
        worker = d.fleet.workers[shim.address]

        async def count_the_request():
            checks.append(len(shim.engine.running))
            return wire.EngineLoad(running_requests=checks[-1])

        d.write(f"Hi{END}", before_step=lambda engine, position: gate.wait())
        answer = asyncio.create_task(d.chat())
        await until(d.busy)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(health, "CHECK_SECONDS", 3600)  # the next check is the last
            shim.engine.load = count_the_request
            await until(lambda: checks)
        gate.set()
        await answer
        heard = worker.capabilities
        await until(lambda: worker.capabilities is not heard)  # a heartbeat
        assert (checks, worker.load, (await d.chat()).status) == ([1], 0, 200)


async def test_streams_move_though_the_removal_of_their_worker_is_cancelled():
    async with deploy(decode=2) as d:
        script = d.write(turn(), pause=60)
        answer = asyncio.create_task(d.chat(tools=TOOLS))
        await until(d.busy)
        script.pause, fleet = 0, d.fleet
        removal = asyncio.create_task(fleet.remove(fleet.workers[d.busy()[0].address]))
        await asyncio.sleep(0)
        removal.cancel()
        assert (await asyncio.wait_for(answer, 20)).summary == expected()
