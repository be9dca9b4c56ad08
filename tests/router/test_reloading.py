"""Keys, tenants and certificates change while the router runs."""

import asyncio
import json
import signal
import ssl

import aiohttp
import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support.certificates import Authority
from support.deployment import deploy, until
from support.live_fleet import API_KEY, LiveFleet, up
from support.processes import Processes, thinkrelay
from support.turns import END
from thinkrelay.cli.tenants import tenants_file
from thinkrelay.router import reloading


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(reloading, "POLL_SECONDS", 0.02)


def tenants(more="", **keys):
    tables = (f'[[tenants]]\nname = "{name}"\nkeys = [{json.dumps(key)}]\n' for name, key in keys.items())
    return "version = 1\n" + "".join(tables) + more


def mount(folder, **files):
    """Change a folder as the kubelet changes a Secret's: by swapping the link `..data`."""
    (version := folder / f"..{len(list(folder.iterdir()))}").mkdir()
    for name, text in files.items():
        (version / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")


def deploy_with(folder, text, **settings):
    mount(folder, tenants=text)
    file = tenants_file(folder / "tenants", (), None)
    return deploy(tenants=file.read(), tenants_file=file, **settings)


async def eventually(ask, expected):
    async with asyncio.timeout(20):
        while await ask() != expected:
            await asyncio.sleep(0.02)


async def status(d, key):
    return (await d.chat(headers={"x-api-key": key})).status


async def refused(d):
    async with d.http.get(f"{d.url}/metrics") as response:
        return "thinkrelay_reload_refused 1.0" in await response.text()


async def test_a_swapped_secret_changes_keys_and_limits_and_cuts_no_stream(tmp_path):
    async with deploy_with(tmp_path, tenants(gone="old")) as d:
        gate = asyncio.Event()
        d.write(f"Hi there{END}", before_step=lambda _, at: gate.wait() if at else asyncio.sleep(0))
        body, headers = {"input": "Hello", "stream": True}, {"x-api-key": "old"}
        async with d.http.post(f"{d.url}/v1/responses", json=body, headers=headers) as stream:
            await until(d.busy)
            script = d.write(f"Hi{END}")
            mount(tmp_path, tenants=tenants(first="one", second="two", more="max-open-bytes = 10"))
            await eventually(lambda: status(d, "one"), 200)
            assert [await status(d, key) for key in ("old", "two")] == [401, 429]
            assert script.prefills[-1].cache_salt, "a second tenant must separate the caches"
            gate.set()
            assert "response.completed" in await stream.text()
        await until(lambda: not d.router.admission.requests.total)


@pytest.mark.parametrize(
    "text", ["[[tenants", "", "version = 1\ntenants = []", tenants(a="new", b="new"), None]
)
async def test_a_broken_or_missing_file_changes_nothing_and_is_logged_once(tmp_path, caplog, text):
    async with deploy_with(tmp_path, tenants(a="old")) as d:
        d.write(f"Hi{END}")
        mount(tmp_path, **{} if text is None else {"tenants": text})
        await eventually(lambda: refused(d), True)
        assert [await status(d, key) for key in ("old", "new", "")] == [200, 401, 401]
        mount(tmp_path, tenants=tenants(a="new"))
        await eventually(lambda: status(d, "new"), 200)
        assert not await refused(d)
    assert caplog.text.count("kept the tenants as before") == 1


async def test_status_names_a_refused_file(tmp_path):
    async with deploy_with(tmp_path, tenants(a="old"), admin_key="admin") as d:
        mount(tmp_path, tenants=tenants(a="old", more="request-per-minute = 2"))
        await eventually(lambda: refused(d), True)
        shown = await asyncio.to_thread(thinkrelay, "status", d.url, "--admin-key", "admin")
    assert "kept the tenants as before" in shown.stdout and "request-per-minute" in shown.stdout


async def test_a_second_tenant_waits_until_some_worker_can_keep_caches_apart(tmp_path, caplog):
    async with deploy_with(
        tmp_path, tenants(a="one"), prefill=0, decode=0, plain=1, engine={"features": []}
    ) as d:
        gate, [unsalted] = asyncio.Event(), d.fleet.workers.values()
        d.write(f"Hi{END}", before_step=lambda *_: gate.wait())
        stream = asyncio.create_task(d.chat(headers={"x-api-key": "one"}, stream=True))
        await until(lambda: d.busy("plain"))
        d.write(f"Hi{END}")
        mount(tmp_path, tenants=tenants(a="one", b="two"))
        await eventually(lambda: refused(d), True)
        assert "--no-separate-caches" in caplog.text
        assert [await status(d, key) for key in ("one", "two")] == [200, 401]

        able = d.add_shim("plain")
        d.fleet.add(able.address, able.role.kind, "admin")
        await eventually(lambda: status(d, "two"), 200)
        await until(lambda: unsalted.state == "refused")
        gate.set()
        assert (await stream).summary[1] == "Hi"
        mount(tmp_path, tenants=tenants(b="two"))
        await until(lambda: unsalted.usable)


async def test_new_connections_get_a_new_certificate_once_its_key_fits(tmp_path, caplog):
    old, new = Authority(tmp_path / "old"), Authority(tmp_path / "new")
    pairs = {one: [file.read_text() for file in one.issue("127.0.0.1")] for one in (old, new)}
    (folder := tmp_path / "tls").mkdir()
    mount(folder, crt=pairs[old][0], key=pairs[old][1])

    async def trusted(authority):
        """Whether HTTP and gRPC each show a certificate of this authority."""
        context = ssl.create_default_context(cafile=authority.file)
        credentials = grpc.ssl_channel_credentials(authority.file.read_bytes())
        async with grpc.aio.secure_channel(d.grpc_address, credentials) as channel:
            results = await asyncio.gather(
                d.chat(ssl=context),
                health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()),
                return_exceptions=True,
            )
        return [not isinstance(result, Exception) for result in results]

    async with deploy(tls=(folder / "crt", folder / "key")) as d:
        gate = asyncio.Event()
        d.write(f"Hi{END}", before_step=lambda *_: gate.wait())
        stream = asyncio.create_task(d.chat(ssl=ssl.create_default_context(cafile=old.file), stream=True))
        await until(d.busy)
        d.write(f"Hi{END}")
        mount(folder, crt=pairs[new][0], key=pairs[old][1])
        await until(lambda: "kept the certificate as before" in caplog.text)
        assert await trusted(old) == [True, True]
        mount(folder, crt=pairs[new][0], key=pairs[new][1])
        await eventually(lambda: trusted(new), [True, True])
        assert await trusted(old) == [False, False]
        gate.set()
        assert (await stream).summary[1] == "Hi"


async def test_sighup_reloads_the_router_and_ends_no_process(tmp_path):
    (file := tmp_path / "tenants.toml").write_text(tenants(a="old"))
    with Processes() as processes:
        async with aiohttp.ClientSession() as http:
            live = LiveFleet(processes, http, 0.01)
            shim, router = live.add_shim("worker"), live.add_router("--tenants", file)
            await live.until(up)

            async def get(path, key):
                async with http.get(f"http://{router.address}{path}", headers={"x-api-key": key}) as reply:
                    return reply.status

            await eventually(lambda: get("/readyz", ""), 200)
            answer = asyncio.create_task(live.fault_in_answer(router, 1, 100))
            await live.until(lambda worker: worker["active"] or answer.done())
            family = [psutil.Process(member.process.pid) for member in (router, shim)]
            family += family[0].children(recursive=True)
            for process in family:
                process.send_signal(signal.SIGHUP)
            await until(lambda: "reloaded the tenants" in router.process.output())  # The file is as it was.
            file.write_text(tenants(a="new"))
            router.process.send_signal(signal.SIGHUP)
            await eventually(lambda: get("/v1/models", "new"), 200)
            assert [await get("/v1/models", key) for key in ("old", API_KEY)] == [401, 200]
            assert await answer is None
            assert len(family) > 2 and all(one.status() != psutil.STATUS_ZOMBIE for one in family)
