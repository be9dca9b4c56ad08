"""A stream outlives its workers, with no token lost or repeated."""

import asyncio
import time

import pytest

from support.deployment import Reply, deploy, until
from support.scripted import fail_at
from support.turns import END, TOOLS, expected, turn
from thinkrelay.engines.protocol import EngineError
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.fleet import fleet
from thinkrelay.router.fleet.backoff import RetryBudget
from thinkrelay.router.generation.failure_policy import FRUITLESS_ATTEMPTS
from thinkrelay.router.limits import Limits

FORCED = {"tools": TOOLS, "tool_choice": "required"}
IN_THOUGHT, IN_CALL = 20, 110


@pytest.fixture
async def d():
    async with deploy(prefill=2, decode=2) as deployment:
        yield deployment


def hold_at(position, reached):
    """A `before_step` that keeps the first engine to get there from going on."""

    async def step(engine, at):
        if at == position and reached in ([], [engine]):
            reached[:] = [engine]
            await asyncio.Event().wait()

    return step


async def test_a_failure_at_any_token_changes_nothing(monkeypatch):
    monkeypatch.setattr(RetryBudget, "MOST", 1000)
    async with deploy(decode=2, engine={"advances_grammar": True}) as d:
        short = turn("Hm, é.", "a é")
        d.write(short)
        undisturbed = await d.chat(**FORCED, stream=True, logprobs=True)
        for position in range(len(d.encode(short))):
            script = d.write(short, before_step=fail_at(position, wire.OUTCOME_FAILED))
            reply = await d.chat(**FORCED, stream=True, logprobs=True)
            assert (reply.choices, reply.usage) == (undisturbed.choices, undisturbed.usage), position
            assert len(script.decodes) == 2


@pytest.mark.parametrize("position", [IN_THOUGHT, IN_CALL])
@pytest.mark.parametrize("stream", [False, True])
async def test_every_choice_moves_when_its_shim_dies(d, position, stream):
    outputs = [turn(note=f"note {n} " * 20) for n in range(3)]
    script = d.write(*outputs, before_step=hold_at(position, reached := []))
    answer = asyncio.create_task(d.chat(tools=TOOLS, n=3, max_tokens=500, stream=stream))
    await until(lambda: reached and len(reached[0].running) == 3)
    await d.busy()[0].kill()
    reply = await answer
    assert [reply.choices[n].summary for n in range(3)] == [
        expected(note=f"note {n} " * 20) for n in range(3)
    ]
    assert reply.usage["completion_tokens"] == sum(map(len, script.outputs))
    assert {len(task.prompt) + task.sampling.max_tokens for task in script.decodes} == {
        reply.usage["prompt_tokens"] + 500
    }


@pytest.mark.parametrize("defers", [True, False])
async def test_a_forced_request_moves_in_its_thought_with_an_open_tail(defers):
    async with deploy(decode=2, engine={"defers_grammar": defers}) as d:
        script = d.write(turn(), before_step=fail_at(IN_THOUGHT))
        assert (await d.chat(**FORCED, thinking_token_budget=100, stream=True)).summary == expected()
    first, moved = script.decodes
    assert (first.thinking, moved.thinking) == (wire.THINKING_UNDECIDED, wire.THINKING_OPEN)
    assert moved.require_reasoning == defers
    assert ("</think>" in first.grammar, "</think>" in moved.grammar) == (True, not defers)


async def test_a_request_that_kills_workers_reaches_two_of_them():
    async def kill(engine, position):
        engine.down = True
        raise EngineError(wire.OUTCOME_CRASHED, "gone")

    async with deploy(decode=5) as d:
        d.write(turn(), before_step=kill)
        reply = await d.chat(n=4)
        assert (reply.status, reply.error["code"]) == (502, "request_crashes_workers")
        assert sum(shim.engine.down for shim in d.pool("decode")) == 2


async def test_a_prefill_and_a_decode_worker_that_die_together_are_not_blamed_on_the_request(d):
    d.write(turn(), before_prefill=fail_at(0), before_step=fail_at(0))
    assert (await d.chat(tools=TOOLS)).summary == expected()


async def test_a_failed_prefill_is_retried_on_another_worker(d):
    d.write(turn(), before_prefill=fail_at(0, wire.OUTCOME_FAILED))
    assert (await d.chat(tools=TOOLS)).summary == expected()
    assert [len(shim.engine.served) for shim in d.pool("prefill")] == [1, 1]


async def test_retries_are_bounded_for_one_request_and_for_all(d):
    script = d.write(turn(), before_prefill=fail_at(0, wire.OUTCOME_FAILED, times=10**6))
    reply = await d.chat(stream=True)
    assert (reply.status, len(script.prefills)) == (502, FRUITLESS_ATTEMPTS)
    assert "127.0.0.1" not in reply.text
    await asyncio.gather(*(d.chat() for _ in range(200)))
    assert len(script.prefills) <= 201 * (1 + RetryBudget.SHARE) + RetryBudget.MOST


async def test_an_engines_rejection_is_a_400_and_is_not_retried(d):
    script = d.write(turn(), before_prefill=fail_at(0, wire.OUTCOME_REJECTED))
    assert ((await d.chat(stream=True)).status, len(script.prefills)) == (400, 1)


async def test_a_hand_off_past_its_lease_is_released_and_prefilled_again():
    async with deploy(engine={"lease_seconds": 0.5}) as d:

        async def late_the_first_time(engine, position):
            if len(script.decodes) == 1:
                await asyncio.sleep(30)

        script = d.write(turn(), before_step=late_the_first_time)
        reply = await d.chat(tools=TOOLS, explain=True)
        assert reply.summary == expected()
        assert reply.explain["choices"][0]["attempts"][0]["outcome"] == "lease"
        await until(lambda: script.prefills[0].id in d.pool("prefill")[0].engine.released)


async def test_a_stream_leaves_an_engine_that_hangs(d):
    d.write(turn(), before_step=hold_at(IN_THOUGHT, reached := []))
    answer = asyncio.create_task(d.chat(tools=TOOLS, stream=True))
    await until(lambda: reached)
    reached[0].hung = True
    assert (await answer).summary == expected()
    assert not reached[0].running


async def test_a_stream_that_stalls_on_a_healthy_engine_moves():
    async with deploy(decode=2, limits=Limits(token_timeout=0.5)) as d:
        d.write(turn(), before_step=hold_at(IN_THOUGHT, []))
        assert (await d.chat(tools=TOOLS, stream=True)).summary == expected()


async def test_a_stream_waits_for_its_only_worker_to_come_back():
    async with deploy() as d:
        script = d.write(turn(), before_step=hold_at(IN_THOUGHT, reached := []))
        answer = asyncio.create_task(d.chat(tools=TOOLS, stream=True))
        await until(lambda: reached and d.router.admission.open_requests)
        await asyncio.sleep(0.1)
        (shim,) = d.pool("decode")
        await shim.kill()
        started, refused = time.monotonic(), await d.chat()
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert time.monotonic() - started < d.router.limits.queue_timeout
        script.before_step = None
        shim.start()
        assert (await answer).summary == expected()


async def test_a_flapping_worker_rests_but_serves_when_no_other_is_left(d):
    flapping, steady = d.pool("decode")
    worker = d.fleet.workers[flapping.address]
    for _ in range(2):
        await flapping.kill()
        await until(lambda: not worker.usable)
        flapping.start()
        await d.all_ready()
    d.write(f"Hi{END}")
    await asyncio.gather(*(d.chat() for _ in range(4)))
    assert (worker.state, len(flapping.engine.served)) == ("resting", 0)
    await steady.kill()
    assert (await d.chat()).status == 200


async def test_one_failure_of_many_choices_rests_no_worker(d):
    d.write(turn(), before_step=fail_at(IN_THOUGHT, wire.OUTCOME_FAILED, times=4))
    assert (await d.chat(n=4)).status == 200
    assert {worker.state for worker in d.fleet.workers.values()} == {"ready"}


async def test_attempts_whose_tokens_are_thrown_away_are_bounded_too(d):
    script = d.write(turn(), before_step=fail_at(IN_THOUGHT, wire.OUTCOME_FAILED, times=10**6))
    reply = await d.chat(include_reasoning=False)
    assert (reply.error["code"], len(script.decodes)) == ("worker_failed", FRUITLESS_ATTEMPTS + 1)


async def test_a_forced_call_is_not_lost_because_its_start_shared_a_frame_with_the_thought(d):
    ids = d.encode(turn())
    opened = ids.index(d.encode("<tool_call>")[0]) + 1
    script = d.write(turn(), step_tokens=opened, before_step=fail_at(opened))
    assert (await d.chat(**FORCED, stream=True)).summary == expected()
    assert d.model.decode(script.decodes[1].prompt).endswith("holds.\n</think>")


async def test_a_stream_that_starts_over_also_waits_for_its_only_worker(monkeypatch):
    monkeypatch.setattr(fleet, "RECONNECT_GRACE_SECONDS", 0)
    async with deploy() as d:
        script = d.write(turn(), before_step=hold_at(IN_THOUGHT, []))
        async with d.post(tools=TOOLS, stream=True, include_reasoning=False) as response:
            (shim,) = d.pool("decode")
            await shim.kill()
            script.before_step = None
            await until(lambda: d.fleet.queued)
            shim.start()
            assert Reply(200, response.headers, await response.read()).summary == expected(thought="")


@pytest.mark.parametrize("max_tokens", [10, 11, 12])
async def test_closing_a_thought_at_its_budget_never_passes_max_tokens(d, max_tokens):
    d.write(turn())
    reply = await d.chat(thinking_token_budget=10, max_tokens=max_tokens)
    assert (reply.usage["completion_tokens"], reply.choices[0].finish_reasons) == (max_tokens, ["length"])


@pytest.mark.parametrize("fault", ["describe hangs", "load raises"])
async def test_a_shim_outlasts_an_odd_health_check(fault):
    async with deploy() as d:
        engine = d.pool("decode")[0].engine
        worker = d.fleet.workers[d.pool("decode")[0].address]

        async def hang_once():
            del engine.describe
            await asyncio.Event().wait()

        async def fail_once():
            del engine.load
            if fault == "load raises":
                raise ValueError
            engine.describe = hang_once
            raise EngineError(wire.OUTCOME_CRASHED, "gone")

        engine.load = fail_once
        await until(lambda: worker.outages and worker.usable)
