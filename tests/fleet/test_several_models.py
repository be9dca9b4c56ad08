"""Several models behind one router: each is found by its names, and none can harm another."""

import asyncio
import itertools
import logging

import aiohttp
import grpc
import pytest
from click.testing import CliRunner
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from prometheus_client.parser import text_string_to_metric_families

from support.deployment import HELLO, deploy, model_folder, until
from support.live_fleet import LiveFleet, Member, up
from support.processes import Processes, free_port
from support.two_models import OSS_SAYS, OSS_TURN, QWEN_SAYS, QWEN_TURN, ask, two_models
from thinkrelay.cli.status import status
from thinkrelay.client import AsyncClient
from thinkrelay.router.admission.tenants import Tenant
from thinkrelay.router.limits import Limits


@pytest.fixture(scope="module")
async def both():
    async with two_models() as deployments:
        yield deployments


async def run_status(d, *flags):
    return await asyncio.to_thread(CliRunner().invoke, status, ["--url", d.url, "--admin-key=admin", *flags])


async def scrape(d):
    async with d.http.get(f"{d.url}/metrics") as response:
        families = list(text_string_to_metric_families(await response.text()))
    assert len({family.name for family in families}) == len(families)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.mark.parametrize(("name", "says"), [("qwen", QWEN_SAYS), ("small", QWEN_SAYS), ("oss", OSS_SAYS)])
async def test_every_api_answers_from_the_model_that_is_named_and_under_that_name(both, name, says):
    d, _ = both
    assert (await d.chat(model=name, stream=True)).summary == says
    for path, body in {
        "/v1/chat/completions": {"messages": HELLO},
        "/v1/responses": {"input": "Hello"},
        "/v1/messages": {"messages": HELLO, "max_tokens": 99, "thinking": {"type": "adaptive"}},
        "/v1/completions": {"prompt": "Hello", "max_tokens": 99},
    }.items():
        code, answer = await ask(d, path, {"model": name, **body})
        assert (code, answer["model"]) == (200, name) and says[1] in str(answer), path
    async with AsyncClient(d.grpc_address) as client:
        assert (await client.chat(HELLO, model=name)).message.content.strip() == says[1]


async def test_tokens_and_parser_states_belong_to_their_own_model(both):
    d, _ = both
    async with AsyncClient(d.grpc_address) as client:
        for name, side, turn, says in zip(
            ("small", "oss"), both, (QWEN_TURN, OSS_TURN), (QWEN_SAYS, OSS_SAYS), strict=True
        ):
            ids = side.encode(turn)
            assert (await ask(d, "/tokenize", {"model": name, "prompt": turn}))[1]["tokens"][
                -len(ids) :
            ] == ids
            assert (await ask(d, "/detokenize", {"model": name, "tokens": ids}))[1]["prompt"] == turn
            parser = client.parser((await client.prepare(HELLO, model=name)).parser_state)
            await parser.feed(ids)
            await parser.finish()
            assert parser.answer().message.content.strip() == says[1]


async def test_a_helper_renders_with_the_model_that_is_named(both, monkeypatch):
    d, _ = both
    bodies = [{"model": name, "messages": HELLO, "max_tokens": 9} for name in ("qwen", "oss")]
    paths = ("/tokenize", "/v1/messages/count_tokens")
    inline = [await ask(d, path, body) for path in paths for body in bodies]
    monkeypatch.setattr("thinkrelay.router.pipeline.SHORT_BYTES", 0)
    assert [await ask(d, path, body) for path in paths for body in bodies] == inline
    assert inline[0] != inline[1] and {code for code, _ in inline} == {200}


async def test_the_names_are_listed_and_any_other_is_refused(both):
    d, _ = both
    assert [card["id"] for card in (await ask(d, "/v1/models"))[1]["data"]] == ["qwen", "small", "oss"]
    assert (await ask(d, "/v1/models/small"))[1]["id"] == "small"
    unknown, unnamed = await d.chat(model="large"), await d.chat(model=None)
    assert (unknown.status, unknown.error["code"]) == (404, "model_not_found")
    assert (unnamed.status, unnamed.error["param"]) == (400, "model")
    assert all("'qwen', 'oss'" in reply.error["message"] for reply in (unknown, unnamed))


async def test_metrics_name_the_model_and_never_what_a_client_wrote(both):
    d, _ = both
    before = await scrape(d)
    for name in ("small", "qwen", "oss", "made-up"):
        await d.chat(model=name)
    after = await scrape(d)
    grown = {
        key[1:]: value - before.get(key, 0)
        for key, value in after.items()
        if key[0] == "thinkrelay_requests_total"
    }
    assert {key: count for key, count in grown.items() if count} == {
        ("chat", "ok", "qwen"): 2,
        ("chat", "ok", "oss"): 1,
        ("chat", "model_not_found"): 1,
    }


async def test_the_admin_api_keeps_each_worker_with_its_model(both):
    d, oss = both
    workers = (await ask(d, "/admin/workers"))[1]["workers"]
    assert [worker["served_model"] for worker in workers] == ["qwen", "qwen", "oss", "oss"]
    assert (await ask(d, "/admin/workers?model=small"))[1]["workers"] == workers[:2]

    new = {"address": f"127.0.0.1:{free_port()}", "role": "decode"}
    assert (await ask(d, "/admin/workers", new))[1]["error"]["param"] == "model"
    assert (await ask(d, "/admin/workers", new | {"model": "oss"}))[0] == 201
    assert new["address"] in oss.fleet.workers
    assert (await ask(d, "/admin/workers", new | {"model": "qwen"}))[0] == 409
    assert (await ask(d, f"/admin/workers/{new['address']}", method="DELETE"))[1]["served_model"] == "oss"
    assert new["address"] not in oss.fleet.workers


async def test_a_model_that_is_down_shows_everywhere_and_leaves_the_router_ready():
    async with two_models() as (d, oss), grpc.aio.insecure_channel(d.grpc_address) as channel:
        await oss.shims[1].kill()
        await until(lambda: not oss.fleet.ready)
        queries = ("", "?model=small", "?model=oss", "?model=none")
        assert [(await ask(d, f"/readyz{query}"))[0] for query in queries] == [200, 200, 503, 404]
        checks = [
            await HealthStub(channel).Check(HealthCheckRequest(service=one)) for one in ("", "small", "oss")
        ]
        assert [check.status == HealthCheckResponse.SERVING for check in checks] == [True, True, False]
        metrics = await scrape(d)
        assert (metrics["thinkrelay_ready", "qwen"], metrics["thinkrelay_ready", "oss"]) == (1, 0)
        everything, one = await run_status(d), await run_status(d, "--model=qwen")
        assert (everything.exit_code, one.exit_code) == (1, 0)
        assert "qwen (qwen3): ready" in everything.output and "oss (gpt-oss): NOT READY" in everything.output
        assert "gpt-oss" not in one.output and "aliases: small" in one.output

        await d.shims[1].kill()
        await until(lambda: not d.fleet.ready)
        assert (await ask(d, "/readyz"))[0] == 503


@pytest.mark.parametrize(("own", "admitted"), [({}, 6), ({"open_requests": 3}, 2)])
async def test_a_key_that_crowds_a_model_leaves_room_for_other_models_and_for_other_keys(own, admitted):
    tenants, key = (Tenant("a", ("key-a",)), Tenant("b", ("key-b",))), {"x-api-key": "key-a"}
    async with two_models(own, limits=Limits(open_requests=12), tenants=tenants) as (d, _):
        go_on = asyncio.Event()
        d.write(QWEN_TURN, before_step=lambda *_: go_on.wait())
        crowd = [asyncio.create_task(d.chat(model="small", headers=key)) for _ in range(20)]
        await until(lambda: sum(task.done() for task in crowd) + len(d.script.decodes) == 20)
        assert (await d.chat(model="oss", headers=key)).summary == OSS_SAYS
        d.write(QWEN_TURN)
        assert (await d.chat(model="small", headers={"x-api-key": "key-b"})).summary == QWEN_SAYS
        go_on.set()
        statuses = [reply.status for reply in await asyncio.gather(*crowd)]
        assert sorted(statuses) == [200] * admitted + [429] * (20 - admitted)
        assert d.router.admission.model_requests.total == 0


async def test_requests_that_only_count_tokens_crowd_only_their_own_model(monkeypatch):
    async with two_models(limits=Limits(open_requests=12)) as (d, _):
        go_on, run, rendering = asyncio.Event(), d.router.scheduler.run, []

        async def slow_for_qwen(caller, job, on_loop, model, answerer):
            if model == "qwen":
                rendering.append(caller)
                await go_on.wait()
            return await run(caller, job, on_loop, model, answerer)

        monkeypatch.setattr(d.router.scheduler, "run", slow_for_qwen)
        crowd = [
            asyncio.create_task(ask(d, "/tokenize", {"model": "qwen", "prompt": "Hi"})) for _ in range(20)
        ]
        await until(lambda: sum(task.done() for task in crowd) + len(rendering) == 20)
        assert (await d.chat(model="oss")).summary == OSS_SAYS
        go_on.set()
        assert sorted(code for code, _ in await asyncio.gather(*crowd)) == [200] * 8 + [429] * 12


@pytest.mark.parametrize(("model", "key"), [("oss", "key-a"), ("qwen", "key-b")])
async def test_the_model_and_the_key_that_hold_the_most_answers_pay_for_them(monkeypatch, model, key):
    monkeypatch.setattr("thinkrelay.router.admission.admission.ANSWER_CHECK_SECONDS", 0.01)
    go_on = asyncio.Event()

    async def wait_at_100(engine, position):
        if position == 100:
            await go_on.wait()

    async with two_models(limits=Limits(answer_bytes=55_000), api_keys=("key-a", "key-b")) as (d, oss):
        for side in (d, oss):  # Even when whole, the largest answer holds less than half of the limit.
            side.write("word " * 120, step_tokens=50, before_step=wait_at_100)
        largest = asyncio.create_task(d.chat(model=model, n=2, headers={"x-api-key": key}))
        await until(lambda: d.busy() or oss.busy())
        crowd = [asyncio.create_task(d.chat(model="qwen", headers={"x-api-key": "key-a"})) for _ in range(4)]
        await until(lambda: any(task.done() for task in [largest, *crowd]))
        go_on.set()
        assert (await largest).status == 200
        assert 413 in [reply.status for reply in await asyncio.gather(*crowd)]


async def test_parse_tells_apart_two_models_with_one_tokenizer_and_format():
    async with deploy(prefill=0, decode=0) as d:
        await d.add_router(wait=False, models=[d.model_config("first"), d.model_config("second")])
        async with AsyncClient(d.grpc_address) as client:
            await client.parser((await client.prepare(HELLO, model="second")).parser_state).finish()
        await until(lambda: not d.router.admission.open_requests)
        assert (await scrape(d))["thinkrelay_requests_total", "grpc_parse", "ok", "second"] == 1


async def test_a_shim_that_names_another_model_is_refused():
    async with deploy(prefill=0, decode=0) as d:
        right, alias, wrong = (d.add_shim("plain", model_name=name) for name in ("chat", "talk", "code"))
        await d.add_router(wait=False, names=("chat", "talk"))
        workers = d.fleet.workers
        await until(lambda: [one.state for one in workers.values()] == ["ready", "ready", "refused"])
        assert "'code'" in workers[wrong.address].problem and "'chat'" in workers[wrong.address].problem
        d.write(QWEN_TURN)
        for number in range(8):
            await d.chat(model="chat", headers={"x-session-id": str(number)})
        assert (len(right.engine.served + alias.engine.served), wrong.engine.served) == (8, [])


async def test_engines_that_report_different_models_are_flagged_once_until_they_agree(caplog):
    async with deploy(prefill=0, decode=0) as d:
        for role, model in (("prefill", "org/base"), ("decode", "org/base"), ("decode", "org/tuned")):
            odd = d.add_shim(role, engine={"model": model})
        with caplog.at_level(logging.WARNING):
            await d.add_router(admin_key="admin")
            await d.fleet.remove(d.fleet.add(f"127.0.0.1:{free_port()}", d.shims[0].role.kind, "flag"))
        [line] = [line for line in caplog.messages if "different models" in line]
        assert f"{odd.address} has org/tuned" in line
        assert "different models: org/base, org/tuned" in (await run_status(d)).output
        assert (await scrape(d))["thinkrelay_mixed_models", "test-model"] == 1
        await ask(d, f"/admin/workers/{odd.address}", method="DELETE")
        assert "WARNING" not in (await run_status(d)).output


async def test_under_load_one_models_workers_are_killed_and_the_other_sees_no_error(tmp_path):
    """The router and the workers that die are real processes."""
    async with deploy("gpt-oss", prefill=0, decode=0) as oss, aiohttp.ClientSession() as http:
        oss.write(OSS_TURN, pause=0.002)
        with Processes() as processes:
            live, port = LiveFleet(processes, http, step_seconds=0.005), free_port()
            tables = {
                "qwen3": [live.add_shim(role, "--served-model-name=qwen3") for role in ("prefill", "decode")],
                "gpt-oss": [oss.add_shim(role) for role in ("prefill", "decode")],
            }
            (config := tmp_path / "fleet.toml").write_text(
                "version = 1\n"
                + "".join(
                    f'[[models]]\nmodel = "{model_folder(name)}"\nserved-model-name = "{name}"\n'
                    f'queue-timeout = 0.3\nprefill = ["{prefill.address}"]\ndecode = ["{decode.address}"]\n'
                    for name, (prefill, decode) in tables.items()
                )
            )
            flags = ("--config", config, "--port", port, "--admin-key=admin-key", "--max-open-requests=24")
            router = Member("router", f"127.0.0.1:{port}", [], processes.start("router", *flags))
            live.routers.append(router)
            await live.until(up, shims=[*live.shims, *oss.shims])
            faults, answers, numbers = [], [], itertools.count()

            async def ask_qwen():
                while True:
                    faults.append(await live.fault_in_answer(router, next(numbers), 10, model="qwen3"))
                    await asyncio.sleep(0.05)

            async def ask_oss():
                while True:
                    answers.append(
                        await oss.chat(url=f"http://{router.address}", model="gpt-oss", stream=True)
                    )

            async with asyncio.TaskGroup() as group:
                clients = [group.create_task(client()) for client in [ask_qwen] * 18 + [ask_oss] * 3]
                await until(lambda: faults.count(None) >= 10 and answers, 60)
                for shim in live.shims:
                    shim.process.kill()
                before = len(answers)
                await until(lambda: sum(bool(one) and one["code"] == "no_worker" for one in faults) >= 30, 60)
                await until(lambda: len(answers) >= before + 20, 60)
                async with http.get(f"http://{router.address}/readyz") as ready:
                    assert ready.status == 200
                for client in clients:
                    client.cancel()
            assert [answer.summary for answer in answers] == [OSS_SAYS] * len(answers)
