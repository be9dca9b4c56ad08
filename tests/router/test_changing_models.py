"""Models come and go while the router runs."""

import asyncio
import collections
import contextlib
import signal

import aiohttp
import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support import echo
from support.deployment import Deployment, Reply, model_folder, until
from support.live_fleet import LiveFleet
from support.processes import Processes, free_port
from support.two_models import OSS_SAYS, OSS_TURN, QWEN_SAYS, QWEN_TURN, ask
from thinkrelay.router import live_models, reloading
from thinkrelay.router.live_models import ModelsFile


@contextlib.asynccontextmanager
async def changing(tmp_path, monkeypatch, **router):
    """A router of `qwen` alone, workers for `oss` too, and a function that changes its models."""
    monkeypatch.setattr(reloading, "POLL_SECONDS", 0.02)
    async with contextlib.AsyncExitStack() as stack:
        qwen, oss = Deployment("qwen3", stack), Deployment("gpt-oss", stack)
        for deployment, turn in ((qwen, QWEN_TURN), (oss, OSS_TURN)):
            deployment.write(turn)
            deployment.add_shim("plain")
        file, tables = tmp_path / "models", [qwen.model_config("qwen")]
        file.write_text("")

        def change(*configs):
            tables[:] = configs
            file.write_text(file.read_text() + "changed")

        models_file = ModelsFile(file, lambda: list(tables))
        await qwen.add_router(models=list(tables), models_file=models_file, **router)
        yield qwen, oss, tables[0], change


def names(d):
    return [name for served in d.router.models for name in served.names]


async def test_a_removed_model_drains_and_one_that_outlasts_the_timeout_is_ended(tmp_path, monkeypatch):
    settings = {"drain_timeout": 3, "inspector": True, "admin_key": "admin"}
    async with changing(tmp_path, monkeypatch, **settings) as (d, oss, _, change):
        gates, streams = [asyncio.Event(), asyncio.Event()], []
        for gate in gates:
            script = d.write(QWEN_TURN, before_step=lambda *_, gate=gate: gate.wait())
            streams.append(asyncio.create_task(d.chat(model="qwen", stream=True)))
            await until(lambda script=script: script.decodes)
        change(oss.model_config("oss"))
        await until(lambda: names(d) == ["oss"])
        gates[0].set()
        assert (await streams[0]).summary == QWEN_SAYS
        assert (await d.chat(model="qwen")).status == 404
        long = [{"role": "user", "content": "A helper prepares this. " * 500}]
        assert (await d.chat(model="oss", messages=long)).summary == OSS_SAYS
        assert (await ask(d, "/inspector/api/fleet"))[0] == 200
        async with grpc.aio.insecure_channel(d.grpc_address) as channel:
            health = await health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(service="oss")
            )
            assert health.status == health.SERVING
        assert (await streams[1]).error["code"] == "model_removed"
        await until(lambda: not d.fleet.workers and not d.busy("plain"))
        metrics = await (await d.http.get(f"{d.url}/metrics")).text()
        assert 'thinkrelay_ready{model="oss"} 1.0' in metrics and 'ready{model="qwen"}' not in metrics


async def test_a_table_that_would_lose_its_workers_changes_nothing(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(live_models, "LINKING_SECONDS", 1)
    async with changing(tmp_path, monkeypatch) as (d, oss, qwen, change):
        change(d.model_config("qwen", "alias", workers=oss.model_config().workers))
        await until(lambda: "qwen would have no usable worker" in caplog.text)
        assert names(d) == ["qwen"] and (await d.chat(model="qwen")).summary == QWEN_SAYS
        change(qwen, oss.model_config("early", workers=[]))
        await until(lambda: names(d) == ["qwen", "early"])
        assert d.router.models.find("qwen").fleet is d.fleet
        change(d.model_config("qwen", "alias"))
        await until(lambda: names(d) == ["qwen", "alias"])
        assert (await d.chat(model="alias")).summary == QWEN_SAYS


async def test_under_load_a_model_comes_and_goes_and_a_rate_changes_with_no_failure(tmp_path):
    models, tenants, port = tmp_path / "models.toml", tmp_path / "tenants.toml", free_port()
    url, usage, outcomes = f"http://127.0.0.1:{port}", tmp_path / "usage.jsonl", collections.Counter()

    def write_models(**shims):
        table = '[[models]]\nmodel = "{}"\nserved-model-name = "{}"\nworker = "{}"\n'
        tables = (table.format(model_folder("qwen3"), name, shim.address) for name, shim in shims.items())
        models.write_text("version = 1\n" + "".join(tables))

    def write_tenants(rate):
        table = '[[tenants]]\nname = "{0}"\nkeys = ["{0}"]\n'
        tenants.write_text(f"version = 1\n{table.format('free')}{table.format('metered')}{rate}")

    async def answer(model, key, length=10, began=None):
        body = echo.question(7, length, "Long enough for a helper. " * 300) | {"model": model, "stream": True}
        async with http.post(f"{url}/v1/chat/completions", json=body, headers={"x-api-key": key}) as response:
            if began:
                began.set()
            reply = Reply(response.status, response.headers, await response.read())
        assert reply.status != 200 or reply.summary == echo.answer(7, length, 0)
        outcomes[model, key, reply.status] += 1

    async def load(model, key):
        while not done.is_set():
            await answer(model, key)
            await asyncio.sleep(0.02)

    async def until_more(*outcome):
        before = outcomes[outcome]
        await until(lambda: outcomes[outcome] > before + 2, 120)

    with Processes() as processes:
        async with aiohttp.ClientSession() as http, asyncio.TaskGroup() as tasks:
            live, done, began = LiveFleet(processes, http, 0.01), asyncio.Event(), asyncio.Event()
            first, second = live.add_shim("worker"), live.add_shim("worker")
            write_models(stays=first)
            write_tenants("")
            flags = f"--config={models}", f"--tenants={tenants}", f"--usage-log={usage}", f"--port={port}"
            router = processes.start("router", *flags, "--no-separate-caches")
            await asyncio.to_thread(processes.wait_until_ready, url)
            loads = [("stays", "free"), ("stays", "free"), ("stays", "metered"), ("visits", "free")]
            loading = [tasks.create_task(load(*one)) for one in loads]

            write_models(stays=first, visits=second)
            await until_more("visits", "free", 200)
            write_tenants("requests-per-minute = 1")
            await until_more("stays", "metered", 429)
            write_tenants("requests-per-minute = 100000")
            await until_more("stays", "metered", 200)
            models.write_text("[[models")
            await until(lambda: "kept the models as before" in router.output())
            long = tasks.create_task(answer("visits", "free", 300, began))
            await began.wait()
            write_models(stays=first)
            router.send_signal(signal.SIGHUP)
            await until_more("visits", "free", 404)
            assert not long.done(), "the model must go while a stream of it is open"
            await until(lambda: "drained visits" in router.output(), 120)
            await until_more("stays", "free", 200)
            done.set()
            await asyncio.gather(long, *loading)
        answered = sum(count for (*_, status), count in outcomes.items() if status == 200)
        await until(lambda: usage.read_text().count("\n") == answered)
    failures = {outcome for outcome in outcomes if outcome[2] != 200}
    assert failures == {("stays", "metered", 429), ("visits", "free", 404)}
