"""Each thing that can happen to a request moves its own counter, by the right amount."""

import asyncio
import collections

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.deployment import deploy, until
from support.scripted import fail_at
from support.turns import END, THOUGHT, TOOLS, call, turn
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.limits import Limits
from thinkrelay.router.records import progress
from thinkrelay.schema.allowance import Allowance


@pytest.fixture(scope="module")
async def d():
    async with deploy(decode=2) as deployment:
        yield deployment


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr(progress, "Allowance", lambda: Allowance(1))


async def scrape(d):
    """By a sample's name without our prefix, and the values of its labels other than the model."""
    await until(lambda: not d.router.admission.open_requests or d.script.before_step)
    async with d.http.get(f"{d.url}/metrics") as response:
        families = text_string_to_metric_families(await response.text())
    samples = [sample for family in families for sample in family.samples]
    totals = collections.Counter()
    for sample in samples:
        labels = (value for name, value in sample.labels.items() if name != "model")
        totals[sample.name.removeprefix("thinkrelay_"), *labels] += sample.value
    return totals


async def moved_by(d, request):
    before = await scrape(d)
    reply = await request
    return reply, await scrape(d) - before


def named(samples, name):
    return {key[-1]: value for key, value in samples.items() if key[0] == name and value}


async def test_an_answer_counts_its_tokens_times_and_decisions(d):
    d.write(turn(), cached_tokens=5)
    reply, moved = await moved_by(d, d.chat(tools=TOOLS, n=2, stream=True))
    assert moved["requests_total", "chat", "ok"] == 1
    assert named(moved, "tokens_total") == {
        "prompt": reply.usage["prompt_tokens"],
        "cached": 5,
        "completion": reply.usage["completion_tokens"],
        "reasoning": reply.usage["completion_tokens_details"]["reasoning_tokens"],
    }
    rules = ["thought_opened", "thought_closed", "call_started", "call_ended", "turn_ended"]
    assert named(moved, "parser_decisions_total") == dict.fromkeys(rules, 2)
    assert not named(moved, "suspicious_endings_total")
    for name, count in {"request_duration": 1, "time_to_first_token": 1, "time_per_output_token": 2}.items():
        assert moved[f"gen_ai_server_{name}_seconds_count", "chat"] == count
    for name in ("queue_wait", "prefill", "hand_off"):
        assert moved[f"{name}_seconds_count",] == 2


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (f"<think>\nHm.\n</think>{END}", "empty_answer"),
        (turn().replace("\n</tool_call>", ""), "closer_recovered"),
        (turn().replace('"note"', '"other"'), "unknown_tool"),
        (turn(note=7), "schema_violation"),
        (turn(" ".join(map(str, range(3000))), note=7), "schema_violation"),
        (f"{call()}\n{call(None)}{END}", "schema_violation"),
    ],
    ids=range(6),
)
async def test_a_suspicious_ending_is_counted_once(d, output, reason):
    d.write(output, step_tokens=50)
    _, moved = await moved_by(d, d.chat(tools=TOOLS, stream=True))
    assert named(moved, "suspicious_endings_total") == {reason: 1}
    assert not moved["unchecked_requests_total",]


HARMONY = "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>commentary to=functions.note"


@pytest.mark.parametrize(
    ("family", "turn_around"),
    [
        ("gpt-oss", HARMONY.format(THOUGHT * 5) + ' <|constrain|>json<|message|>{"text": "@"}<|call|>'),
        (
            "qwen3.5",
            f"{THOUGHT * 5}</think><tool_call><function=note><parameter=text>@</parameter></function>",
        ),
    ],
    ids=["messages", "tagged"],
)
async def test_arguments_are_checked_in_other_syntaxes_after_a_long_thought(family, turn_around):
    schema = {"type": "object", "properties": {"text": {"type": "string", "pattern": "^🦉+$"}}}
    tools = [{"type": "function", "function": {"name": "note", "parameters": schema}}]
    async with deploy(family) as d:
        for value, violations in (("🦉" * 400, 0), ("🦉!", 1)):
            d.write(turn_around.replace("@", value), step_tokens=100)
            _, moved = await moved_by(d, d.chat(tools=tools))
            assert named(moved, "suspicious_endings_total").get("schema_violation", 0) == violations
            assert not moved["unchecked_requests_total",]


async def test_a_forced_call_that_never_came_is_counted_though_the_stream_had_begun(d):
    d.write(f"<think>\nHm.\n</think>\n\nNo.{END}")
    reply, moved = await moved_by(d, d.chat(tools=TOOLS, tool_choice="required", stream=True))
    assert reply.status == 200
    assert (
        named(moved, "requests_total") == named(moved, "suspicious_endings_total") == {"constraint_unmet": 1}
    )


async def test_a_call_that_there_is_no_time_for_is_left_unchecked(d, monkeypatch):
    monkeypatch.setattr(progress, "Allowance", lambda: Allowance(-1))
    d.write(turn(note=7))
    _, moved = await moved_by(d, d.chat(tools=TOOLS))
    assert (moved["unchecked_requests_total",], named(moved, "suspicious_endings_total")) == (1, {})


@pytest.mark.parametrize(("position", "counter"), [(0, "retries_total"), (20, "streams_moved_total")])
async def test_a_failover_is_counted_by_its_cause(d, position, counter):
    d.write(turn(), before_step=fail_at(position, wire.OUTCOME_FAILED))
    _, moved = await moved_by(d, d.chat(tools=TOOLS, stream=True))
    assert named(moved, counter) == {"failed": 1}
    assert sum(moved[name, "failed"] for name in ("retries_total", "streams_moved_total")) == 1


async def test_clients_cannot_add_series(d):
    d.write(turn())
    for attempt in range(2):
        before = await scrape(d)
        await d.chat(model=f"model{attempt}")
        await d.chat(tools=[{"type": "function", "function": {"name": f"tool{attempt}"}}])
        (await d.http.get(f"{d.url}/route{attempt}")).close()
    assert (await scrape(d)).keys() == before.keys()


async def test_refusals_waiting_and_leaving_are_counted():
    limits, key = Limits(open_requests=2), {"x-api-key": "k"}
    async with deploy(api_keys=("k",), limits=limits, engine={"max_running": 1}) as d:
        d.write(turn(), before_step=lambda *_: asyncio.Event().wait())
        await d.chat()
        await d.chat(headers=key, temperature="hot")
        waiting = [asyncio.create_task(d.chat(headers=key)) for _ in range(2)]
        await until(lambda: d.fleet.queued)
        await d.chat(headers=key)
        now = await scrape(d)
        assert (now["open_requests",], now["queue_length",]) == (2, 1)
        for task in waiting:
            task.cancel()
        await until(lambda: not d.router.admission.open_requests)
        endings = {"invalid_api_key": 1, "invalid_request": 1, "too_many_requests": 1, "cancelled": 2}
        assert named(await scrape(d), "requests_total") == endings


async def test_leases_and_outages_are_counted_even_for_a_worker_that_is_gone():
    async with deploy(decode=2) as d:

        async def late_once(engine, position):
            if len(d.script.decodes) == 1:
                d.pool("prefill")[0].engine.lease_seconds = 30
                await asyncio.Event().wait()

        d.pool("prefill")[0].engine.lease_seconds = 0.2
        d.write(turn(), before_step=late_once)
        _, moved = await moved_by(d, d.chat(tools=TOOLS))
        assert (moved["lease_expiries_total",], named(moved, "retries_total")) == (1, {"lease": 1})

        victim = d.pool("decode")[0]
        worker = d.fleet.workers[victim.address]
        await victim.kill()
        await until(lambda: worker.outages)
        assert [(await scrape(d))["workers", "decode", state] for state in ("ready", "down")] == [1, 1]
        await d.fleet.remove(worker)
        for _ in range(2):
            assert named(await scrape(d), "worker_outages_total") == {"decode": 1}
