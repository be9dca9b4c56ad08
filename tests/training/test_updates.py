"""A trainer pauses, updates and aborts engines past the router. The engines are stand-ins."""

import asyncio
from dataclasses import replace

import pytest

from support.deployment import until
from support.stand_ins.fleet import Bench, PatientShim
from support.token_routes import ROUTES, generate
from support.turns import END
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.generation.versions import VersionLog, VersionSpan, spans_of
from thinkrelay.router.limits import Limits
from thinkrelay.worker import training

ANSWER = "One two three four five six seven eight nine ten"
PLAINLY = {"chat_template_kwargs": {"enable_thinking": False}, "explain": True}
KINDS = {"vllm-http": {"dev_mode": True}, "sglang-http": {}, "sglang-http-incremental": {}}
BRIEF = replace(Limits(), token_timeout=1, first_token_timeout=1, queue_timeout=0.5)


@pytest.fixture(params=KINDS)
async def bench(request, monkeypatch):
    monkeypatch.setattr(training, "POLL_SECONDS", 0.05)
    async with Bench(request.param, **KINDS[request.param]) as bench:
        yield bench


def spans(reply):
    return [tuple(span.values()) for span in reply.explain["choices"][0]["weight_versions"]]


def states(router):
    return {worker.state for worker in router.fleet.workers.values()}


async def stalled_chat(bench, router, **body):
    """Return once the router has the first four tokens."""
    bench.stage.write(ANSWER + END, stall_at=4)
    reply = asyncio.create_task(router.chat(**PLAINLY, **body))
    await until(lambda: bench.stage.stalled and any(w.on_training for w in router.fleet.workers.values()))
    await asyncio.sleep(0.1)
    return reply


async def update(bench, router, version, abort=False, seconds=0):
    for engine in reversed(bench.started):
        engine.pause(abort)
    await until(lambda: states(router) == {"paused"})
    await asyncio.sleep(seconds)
    for engine in bench.started:
        engine.resume(version)


async def test_a_pause_outlasts_every_timeout_and_gives_two_spans(bench, monkeypatch):
    monkeypatch.setattr(PatientShim, "engine_timeout", 1)
    router = await bench.deployment("prefill", "decode", limits=BRIEF)
    running = await stalled_chat(bench, router)
    updating = asyncio.create_task(update(bench, router, "v2", seconds=2.5))
    await until(lambda: states(router) == {"paused"})
    assert router.fleet.ready
    queued, length = await router.chat(**PLAINLY), len(bench.stage.ids)
    await updating
    assert queued.summary[1] == (await running).summary[1] == ANSWER
    assert spans(await running) == [("default", 0, 4), ("v2", 4, length)]
    assert spans(queued) == [("v2", 0, length)]
    assert len(bench.engines["decode"].seen) == 2
    assert not any(worker.outages for worker in router.fleet.workers.values())


async def test_chat_goes_on_after_an_abort_and_shows_the_seam(bench):
    router = await bench.deployment("prefill", "decode")
    reply = await stalled_chat(bench, router, stream=True)
    await update(bench, router, "v2", abort=True)
    assert (await reply).summary[1:] == (ANSWER, [], ["stop"])
    assert spans(await reply) == [("default", 0, 4), ("v2", 4, len(bench.stage.ids))]
    assert (await reply).explain["choices"][0]["attempts"][0]["outcome"] == "aborted"


@pytest.mark.parametrize("bench", ["vllm-http"], indirect=True)
@pytest.mark.parametrize("told_before_the_hand_off", [False, True])
async def test_a_paused_decode_engine_leaves_no_blocks_for_prefills_pause_to_wait_for(
    bench, told_before_the_hand_off
):
    router = await bench.deployment("prefill", "decode")
    prefill, decode = bench.started
    bench.stage.write(ANSWER + END, stall_at=0)
    reply = asyncio.create_task(router.chat(**PLAINLY))
    await until(lambda: bench.stage.stalled is prefill)
    decode.pause()
    if told_before_the_hand_off:
        await until(lambda: "paused" in states(router))
    prefill.resume()
    await until(lambda: not prefill.running and not bench.stage.held and "paused" in states(router))
    prefill.pause()
    for engine in bench.started:
        engine.resume("v2")
    assert (await reply).summary[1] == ANSWER
    assert (await reply).explain["choices"][0]["attempts"][0]["outcome"] == "outdated"
    assert not any(worker.outages for worker in router.fleet.workers.values())


async def test_versions_survive_a_dead_engine(bench):
    router = await bench.deployment("plain", "plain")
    reply = await stalled_chat(bench, router, stream=True)
    (other,) = (engine for engine in bench.started if engine is not bench.stage.stalled)
    other.weight_version = "v2"
    await bench.stage.stalled.crash()
    assert spans(await reply) == [("default", 0, 4), ("v2", 4, len(bench.stage.ids))]


async def test_an_engine_that_does_not_end_its_leg_still_has_both_spans(bench):
    router = await bench.deployment("plain")
    reply = await stalled_chat(bench, router, stop="nine")
    await update(bench, router, "v2")
    assert spans(await reply) == [("default", 0, 4), ("v2", 4, (await reply).usage["completion_tokens"])]


async def test_a_pair_has_one_version(bench):
    router = await bench.deployment("prefill", "prefill", "decode", "decode", limits=BRIEF)
    old_prefill, new_prefill, old_decode, new_decode = bench.started
    new_prefill.weight_version = new_decode.weight_version = "v2"
    workers = router.fleet.workers.values()
    await until(lambda: sum(worker.weight_version == "v2" for worker in workers) == 2)
    bench.stage.write(ANSWER + END)
    for _ in range(6):
        assert len((await router.chat(**PLAINLY)).explain["choices"][0]["attempts"]) == 1
    for prefill, decode in [(old_prefill, old_decode), (new_prefill, new_decode)]:
        assert [seen.id for seen in prefill.seen] == [seen.id for seen in decode.seen] != []

    old_decode.weight_version = new_decode.weight_version = "v3"
    reply = await router.chat(**PLAINLY)
    assert reply.status == 503 and "weight version" in reply.error["message"]


async def test_decode_refuses_a_hand_off_of_other_weights_before_any_poll_shows_them(bench, monkeypatch):
    monkeypatch.setattr(training, "POLL_SECONDS", 600)
    router = await bench.deployment("prefill", "decode", limits=BRIEF)
    bench.stage.write(ANSWER + END)
    bench.engines["decode"].weight_version = "v2"
    assert (await router.chat(**PLAINLY)).status == 503
    assert not bench.engines["decode"].seen


async def test_new_weights_have_nothing_cached(bench):
    router = await bench.deployment("plain")
    (worker,) = router.fleet.workers.values()
    bench.stage.write(ANSWER + END)
    await router.chat(messages=[{"role": "user", "content": "Count. " * 200}], **PLAINLY)
    assert list(worker.ranks[0].cache)
    bench.engines["plain"].weight_version = "v2"
    await until(lambda: worker.weight_version == "v2")
    assert not list(worker.ranks[0].cache)
    await router.add_router()  # It learns of cached prompts from the shim.
    assert not list(next(iter(router.fleet.workers.values())).ranks[0].cache)


@pytest.mark.parametrize("route", ROUTES)
async def test_a_token_route_has_both_spans_or_ends_at_an_abort(bench, route):
    router = await bench.deployment("prefill", "decode")
    for old, new, abort in [("default", "v2", False), ("v2", "v3", True)]:
        ids = bench.stage.write(ANSWER + END, stall_at=4)
        asked = asyncio.create_task(generate(router.http, router.url, route, [5, 6]))
        await until(lambda: bench.stage.stalled)
        await update(bench, router, new, abort)
        answer = await asked
        if abort:
            assert (answer.ids, answer.reason, answer.spans) == (ids[:4], "abort", [(old, 0, 4)])
        else:
            assert (answer.ids, answer.spans) == (ids, [(old, 0, 4), (new, 4, len(ids))])
        await until(lambda: states(router) == {"ready"})
    assert len(bench.engines["decode"].seen) == 2


def test_tokens_that_were_written_again_have_the_later_version():
    def attempt(first, *starts):
        log = VersionLog(first)
        log.settle([wire.WeightVersion(start=start, version=version) for start, version in starts])
        return log

    attempts = [attempt(0, (0, "a"), (6, "b")), attempt(9), attempt(4, (0, "c"), (20, "d"))]
    assert spans_of(attempts, 12) == (VersionSpan("a", 0, 4), VersionSpan("c", 4, 12))
