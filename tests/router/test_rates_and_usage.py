"""Tenants' rates and models, and the record of what they used."""

import asyncio
import json
from datetime import UTC, datetime

import anthropic
import grpc
import openai
import pytest

from support.deployment import HELLO, MODEL, deploy, until
from support.scripted import fail_at
from support.turns import END, turn
from support.two_models import ask, two_models
from thinkrelay.proto import api_pb2 as api
from thinkrelay.proto import api_pb2_grpc as rpc
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.admission import rates
from thinkrelay.router.admission.tenants import Tenant
from thinkrelay.router.records import usage_log

KEY, OTHER = {"x-api-key": "a"}, {"x-api-key": "b"}
BODIES = {
    "/v1/chat/completions": {"messages": HELLO},
    "/v1/responses": {"input": "Hello"},
    "/v1/messages": {"messages": HELLO, "max_tokens": 99},
    "/v1/completions": {"prompt": "Hello", "max_tokens": 99},
}


def tenants(**limits):
    return Tenant("a", ("a",), **limits), Tenant("b", ("b",))


def chat_by_grpc(channel, model=""):
    request = api.ChatRequest(model=model, messages=[api.Message(role=api.ROLE_USER, content="Hello")])
    return rpc.ChatServiceStub(channel).Chat(request, metadata=list(KEY.items()))


@pytest.fixture
def clock(monkeypatch):
    """The allowances' clock, which moves only when the test says so."""

    class Clock:
        now, time = 0.0, rates.time.time

        def monotonic(self):
            return self.now

    monkeypatch.setattr(rates, "time", clock := Clock())
    return clock


async def test_every_api_counts_against_one_rate_and_says_what_is_left(clock):
    async with (
        deploy(tenants=tenants(request_rate=9)) as d,
        grpc.aio.insecure_channel(d.grpc_address) as rpcs,
    ):
        d.write(f"Hi{END}")
        asked = [(path, body | {"stream": on}) for path, body in BODIES.items() for on in (False, True)]
        for left, (path, body) in zip(range(8, 0, -1), asked, strict=True):
            async with d.http.post(d.url + path, json=body, headers=KEY) as reply:
                assert reply.status == 200 and await reply.read()
            assert reply.headers["x-ratelimit-remaining-requests"] == str(left)
            assert reply.headers["anthropic-ratelimit-requests-remaining"] == str(left)
        call = chat_by_grpc(rpcs)
        assert [one async for one in call]
        assert (await call.initial_metadata())["x-ratelimit-reset-requests"] == "60s"

        for path, body in asked:
            async with d.http.post(d.url + path, json=body, headers=KEY) as reply:
                assert (reply.status, reply.headers["Retry-After"]) == (429, "7")
                assert (await reply.json())["error"]["type"] == "rate_limit_error"
        full_at = datetime.fromisoformat(reply.headers["anthropic-ratelimit-requests-reset"])
        assert 0 < (full_at - datetime.now(UTC)).total_seconds() <= 61
        with pytest.raises(grpc.aio.AioRpcError, match="requests-per-minute") as refusal:
            await chat_by_grpc(rpcs).read()
        assert refusal.value.trailing_metadata()["x-ratelimit-remaining-requests"] == "0"

        unlimited = await d.chat(headers=OTHER)
        assert unlimited.status == 200 and "x-ratelimit-limit-requests" not in unlimited.headers
        clock.now += 7
        assert [(await d.chat(headers=KEY)).status for _ in range(2)] == [200, 429]


async def test_the_sdks_wait_as_they_are_told_and_then_get_through(clock):
    async with deploy(tenants=tenants(request_rate=60)) as d:
        d.write(f"Hi{END}")
        options = {"api_key": "a", "max_retries": 1}
        async with (
            openai.AsyncOpenAI(base_url=f"{d.url}/v1", **options) as one,
            anthropic.AsyncAnthropic(base_url=d.url, **options) as other,
        ):
            for route in (one.chat.completions, other.messages):
                create = route.with_raw_response.create
                while (await ask(d, "/v1/models", headers=KEY))[0] == 200:
                    pass
                asyncio.get_running_loop().call_later(0.9, setattr, clock, "now", clock.now + 1)
                assert (await create(model=MODEL, messages=HELLO, max_tokens=9)).retries_taken == 1


async def test_tokens_count_from_the_prompt_on_and_a_long_answer_is_a_debt(clock, monkeypatch):
    monkeypatch.setattr(rates, "CHARGE_SECONDS", 0.01)
    async with deploy(tenants=tenants(token_rate=60)) as d:
        d.write(f"Hi{END}", before_step=fail_at(0, wire.OUTCOME_REJECTED))
        failed = await d.chat(headers=KEY)
        assert (failed.status, failed.headers["x-ratelimit-remaining-tokens"]) == (400, "60")

        gate = asyncio.Event()
        d.write("word " * 100 + END, before_step=lambda _, at: gate.wait() if at > 90 else asyncio.sleep(0))
        long = asyncio.create_task(d.chat(headers=KEY, stream=True))
        await until(lambda: d.router.admission.rates.headers("a")["x-ratelimit-remaining-tokens"] == "0")
        assert "tokens-per-minute" in (await d.chat(headers=KEY)).error["message"]
        gate.set()
        usage = (await long).usage
        assert (await long).choices[0].finish_reasons == ["stop"]
        await until(lambda: not d.router.admission.open_requests)
        assert (await d.chat(headers=KEY)).headers["x-ratelimit-reset-tokens"] == f"{usage['total_tokens']}s"

        script = d.write(f"Hi{END}")
        huge = [{"role": "user", "content": "word " * 100}]
        clock.now += usage["total_tokens"] - 5
        assert (await d.chat(headers=KEY, messages=huge)).headers[
            "Retry-After"
        ] == "5" and not script.prefills
        clock.now += 5
        assert (await d.chat(headers=KEY, messages=huge)).status == 200


async def test_a_tenant_neither_uses_nor_learns_of_the_models_that_it_lacks():
    limited = *tenants(models=frozenset({"small"})), Tenant("c", ("c",), models=frozenset({"gone"}))
    async with two_models(tenants=limited) as (d, oss), grpc.aio.insecure_channel(d.grpc_address) as channel:
        counting = {"/tokenize": {"prompt": "Hi"}, "/v1/messages/count_tokens": {"messages": HELLO}}
        for path, body in (BODIES | counting | {"/detokenize": {"tokens": [1]}}).items():
            assert (await ask(d, path, body | {"model": "qwen"}, headers=KEY))[0] == 200, path
            assert (await ask(d, path, body | {"model": "oss"}, headers=KEY))[0] == 404, path
            assert "oss" not in str(await ask(d, path, body | {"model": "typo"}, headers=KEY))
            assert (await ask(d, path, body | {"model": ""}, headers={"x-api-key": "c"}))[0] == 404, path
        with pytest.raises(grpc.aio.AioRpcError, match="NOT_FOUND"):
            await chat_by_grpc(channel, "oss").read()
        assert not oss.script.prefills
        for key, names in {"a": ["qwen", "small"], "b": ["qwen", "small", "oss"], "c": []}.items():
            _, listed = await ask(d, "/v1/models", headers={"x-api-key": key})
            assert [one["id"] for one in listed["data"]] == names


async def test_the_usage_log_waits_out_a_lost_folder_and_counts_what_it_cannot_hold(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(usage_log, "MOST_WAITING_LINES", 2)
    file = tmp_path / "later" / "usage.jsonl"
    async with deploy(tenants=tenants(), usage_log=file, admin_key="admin") as d:
        d.write(turn(), cached_tokens=5)
        assert (await d.chat()).status == 401
        replies = [await d.chat(headers=key, stream=True) for key in (KEY, OTHER, KEY)]
        await until(lambda: "usage log cannot be written" in caplog.text)
        file.parent.mkdir()
        await until(lambda: file.exists() and file.read_text().count("\n") == 2)
        rotated = file.rename(file.with_suffix(".1"))
        last = await d.chat(headers=KEY)
        metrics = await (await d.http.get(f"{d.url}/metrics", headers={"x-api-key": "admin"})).text()
    lines = [json.loads(line) for one in (rotated, file) for line in one.read_text().splitlines()]
    reasoning = last.usage["completion_tokens_details"]["reasoning_tokens"]
    for line, reply, tenant in zip(lines, [*replies[:2], last], "aba", strict=True):
        expected = {"version": 1, "request_id": reply.headers["X-Request-Id"], "tenant": tenant}
        expected |= {"model": MODEL, "ending": "ok", "cached_tokens": 5, "reasoning_tokens": reasoning}
        expected |= {name: reply.usage[name] for name in ("prompt_tokens", "completion_tokens")}
        assert line.items() >= expected.items()
    assert "unlogged_requests_total 1.0" in metrics
    for kind, count in {"cached": 15, "reasoning": 3 * reasoning}.items():
        assert f'tenant_tokens_total{{kind="{kind}",model="{MODEL}",tenant="a"}} {count}.0' in metrics


@pytest.mark.parametrize(("fleet", "first"), [({}, 5), ({"prefill": 0, "decode": 0, "plain": 1}, None)])
async def test_running_usage_has_the_cached_count_as_soon_as_an_engine_gives_it(fleet, first):
    async with deploy(**fleet) as d:
        d.write(turn(), cached_tokens=5, before_step=lambda *_: asyncio.sleep(0.002))
        reply = await d.chat(stream=True, stream_options={"continuous_usage_stats": True})
    chunks = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]
    cached = [chunk["usage"].get("prompt_tokens_details", {}).get("cached_tokens") for chunk in chunks]
    assert (cached[0], cached[-2]) == (first, 5) and set(cached) == {first, 5}
