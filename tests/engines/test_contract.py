"""What every adapter promises its shim."""

import asyncio
import contextlib
from dataclasses import replace

import pytest

from support.deployment import until
from support.stand_ins.core import CACHED_TOKENS, KV_TOKENS, KV_USAGE, Refusal
from support.stand_ins.fleet import KINDS, Bench
from support.stand_ins.pair import ANSWER, Pair
from support.turns import END
from thinkrelay.engines.protocol import Ending, EngineError
from thinkrelay.net.grpc_client import MOST_CALLS
from thinkrelay.proto import relay_pb2 as wire

SAMPLING = {
    "temperature": 0.5,
    "top_p": 0.75,
    "top_k": 7,
    "min_p": 0.125,
    "frequency_penalty": 0.25,
    "presence_penalty": -0.5,
    "repetition_penalty": 1.5,
}


@pytest.fixture(
    scope="module", params=[(kind, split) for kind in KINDS for split in ("split", "plain")], ids="-".join
)
async def shared_pair(request):
    kind, split = request.param
    async with Bench(kind) as bench:
        prefill = await bench.described("prefill") if split == "split" else None
        yield Pair(bench, prefill, await bench.described("decode" if prefill else "plain"))


@pytest.fixture
def pair(shared_pair):
    shared_pair.stage.write(ANSWER)
    return shared_pair


@contextlib.contextmanager
def ends_as(outcome):
    with pytest.raises(EngineError) as caught:
        yield caught
    assert wire.Outcome.Name(caught.value.outcome) == wire.Outcome.Name(outcome), caught.value


async def test_each_token_comes_once_with_the_end_token_last(pair):
    assert replace(await pair.run(pair.task()), weight_versions=()) == Ending(
        cut=False, cached_tokens=CACHED_TOKENS
    )
    assert (pair.ids, pair.logprobs) == (pair.stage.ids, [])


@pytest.mark.parametrize("limit", [1, 3])
async def test_the_token_limit_cuts(pair, limit):
    assert (await pair.run(pair.task(max_tokens=limit))).cut
    assert pair.ids == pair.stage.ids[:limit]


async def test_the_first_token_may_be_the_last(pair):
    ids = pair.stage.write(END)
    assert not (await pair.run(pair.task())).cut
    assert pair.ids == ids


async def test_sampling_and_trace_context_reach_the_engine(pair):
    traceparent = f"00-{'1' * 32}-{'2' * 16}-01"
    await pair.run(replace(pair.task(**SAMPLING), traceparent=traceparent))
    assert pair.engine.seen[-1].sampling == SAMPLING
    assert {engine.seen[-1].traceparent for engine in pair.bench.engines.values()} == {traceparent}


@pytest.mark.parametrize(
    ("name", "value", "cannot"), [("seed", 0, "sglang-grpc"), ("logit_bias", {5: -2.5}, "trtllm-grpc")]
)
async def test_a_parameter_is_carried_or_refused(pair, name, value, cannot):
    task = pair.task(temperature=1, **{name: value})
    if pair.bench.kind == cannot:
        with ends_as(wire.OUTCOME_REJECTED) as caught:
            await pair.run(task)
        assert name in str(caught.value)
    else:
        await pair.run(task)
        assert getattr(pair.engine.seen[-1], name) == value


@pytest.mark.parametrize("require_reasoning", [False, True])
async def test_an_engine_that_can_defer_is_told_whether_to(pair, require_reasoning):
    await pair.run(replace(pair.task(), require_reasoning=require_reasoning))
    can = pair.bench.kind.startswith("sglang")
    assert pair.engine.seen[-1].waits == (can and require_reasoning)


async def test_the_largest_seed_fits(pair):
    await pair.run(pair.task(seed=2**63 - 1))
    assert pair.ids == pair.stage.ids


@pytest.mark.parametrize("alternatives", [0, 2])
async def test_each_token_has_its_own_logprobs(pair, alternatives):
    await pair.run(pair.task(top_logprobs=alternatives))
    assert [entry.logprob for entry in pair.logprobs] == [-token / 64 for token in pair.stage.ids]
    for token, entry in zip(pair.ids, pair.logprobs, strict=True):
        assert entry.top_tokens[:] == [token, token + 1][:alternatives]
        assert entry.top_logprobs[:] == [-other / 64 for other in entry.top_tokens]


async def test_a_cancel_aborts_the_request(pair):
    task, running = await pair.stalled()
    assert (await pair.decode.load()).running_requests == 1
    running.cancel()
    await until(lambda: task.id in pair.engine.aborted and not pair.engine.running)
    assert (await pair.decode.load()).running_requests == 0


@pytest.mark.parametrize("kind", KINDS)
async def test_more_requests_at_once_than_one_connection_takes(kind):
    async def answer():
        own = []
        await pair.decode.generate(pair.task(), None, lambda ids, _: own.extend(ids))
        return own

    async with Bench(kind) as bench:
        pair, count = Pair(bench, None, await bench.described("plain")), 2 * MOST_CALLS + 1
        ids = pair.stage.write(ANSWER)
        assert await asyncio.gather(*(answer() for _ in range(count))) == [ids] * count


async def test_a_bad_grammar_is_a_rejection(pair):
    with ends_as(wire.OUTCOME_REJECTED):
        await pair.run(replace(pair.task(), grammar='{"type": "structural_tag", "format": {"type": "no"}}'))


@pytest.mark.parametrize(
    ("status", "outcome"),
    [(400, wire.OUTCOME_REJECTED), (500, wire.OUTCOME_FAILED), (503, wire.OUTCOME_REFUSED)],
)
async def test_the_engines_errors_become_ours(pair, status, outcome):
    pair.engine.refusal = Refusal(status, "no good")
    with ends_as(outcome) as caught:
        await pair.run(pair.task())
    assert "no good" in str(caught.value) and not pair.ids


async def test_a_rejection_names_no_address_and_quotes_no_prompt(pair):
    pair.engine.refusal = Refusal(
        400, "no 10.1.2.3:5600, gpu-7.fleet:8998 or tcp://gpu-8 for {'input': [4, 5]}"
    )
    with ends_as(wire.OUTCOME_REJECTED) as caught:
        await pair.run(pair.task())
    assert str(caught.value).endswith(": no (address), (address) or (address) for {...")


async def test_the_health_check_fails_with_the_engines_core(pair, monkeypatch):
    monkeypatch.setattr(pair.engine, "healthy", False)
    with pytest.raises(EngineError):
        await pair.decode.load()


@pytest.mark.parametrize("kind", KINDS)
async def test_an_engine_that_dies_has_crashed_and_then_refuses(kind):
    async with Bench(kind) as bench:
        pair = Pair(bench, None, await bench.described("plain"))
        _, running = await pair.stalled()
        await pair.engine.crash()
        with ends_as(wire.OUTCOME_CRASHED):
            await running
        with ends_as(wire.OUTCOME_REFUSED):
            await pair.run(pair.task())
        with ends_as(wire.OUTCOME_REFUSED):
            await pair.decode.describe()


@pytest.mark.parametrize(
    ("kind", "options", "freed"),
    [
        ("vllm-http", {}, True),
        ("vllm-grpc", {}, True),
        ("trtllm-grpc", {"frees_sessions": True}, True),
        ("trtllm-grpc", {}, False),
    ],
)
async def test_an_unused_hand_off_is_released_where_the_engine_can(kind, options, freed):
    async with Bench(kind, **options) as bench:
        pair, records = Pair(bench, await bench.described("prefill"), await bench.described("decode")), []
        bench.stage.write(ANSWER)
        await pair.prefill.prefill(pair.task(), records.append)
        assert bench.stage.held and records[0].lease_seconds == 30
        await asyncio.gather(pair.prefill.release(records[0]), pair.decode.release(records[0]))
        assert bool(bench.stage.held) != freed


async def test_an_end_token_that_trtllm_only_names_is_emitted():
    async with Bench("trtllm-grpc", streams_end_token=False) as bench:
        pair = Pair(bench, await bench.described("prefill"), await bench.described("decode"))
        for answer in (ANSWER, END):
            ids = bench.stage.write(answer)
            assert not (await pair.run(pair.task())).cut
            assert pair.ids == ids


@pytest.mark.parametrize("kind", KINDS)
async def test_each_leg_runs_on_the_rank_that_it_is_pinned_to(kind):
    async with Bench(kind, ranks=4) as bench:
        pair = Pair(bench, await bench.described("prefill"), await bench.described("decode"))
        ranks = [(await engine.load()).ranks for engine in (pair.prefill, pair.decode)]
        assert ranks == [4, 1 if kind == "sglang-grpc" else 4]
        bench.stage.write(ANSWER)
        for rank in (3, 0, 2):
            await pair.run(replace(pair.task(), rank=rank))
        assert [seen.rank for seen in bench.engines["prefill"].seen] == [3, 0, 2]
        if ranks[1] > 1:
            assert [seen.rank for seen in bench.engines["decode"].seen] == [3, 0, 2]


@pytest.mark.parametrize(
    ("options", "ranks"),
    [({"ranks": 4, "pins_ranks": False}, 1), ({"ranks": 2, "parallelism": {"data_parallel_size": 4}}, 2)],
)
async def test_only_ranks_that_the_engine_will_pin_are_offered(options, ranks):
    async with Bench("trtllm-grpc", **options) as bench:
        assert (await (await bench.described("plain")).load()).ranks == ranks


@pytest.mark.parametrize("kind", KINDS)
async def test_the_load_has_the_engines_queue_and_its_use_of_kv_memory(kind):
    async with Bench(kind, ranks=2, waiting=3) as bench:
        load = await (await bench.described("plain")).load()
        assert (load.running_requests, load.queued_requests, load.kv_usage) == (0, 3, KV_USAGE)
        assert load.cache_tokens == (0 if kind == "trtllm-grpc" else KV_TOKENS)


@pytest.mark.parametrize("kind", ["sglang-http", "sglang-grpc"])
async def test_sglangs_rooms_spread_prefills_over_its_ranks(kind):
    async with Bench(kind, ranks=4) as bench:
        pair = Pair(bench, await bench.described("prefill"), await bench.described("decode"))
        ids = bench.stage.write(ANSWER)
        await asyncio.gather(*(pair.run(pair.task()) for _ in range(8)))
        assert sorted(seen.room % 4 for seen in bench.engines["prefill"].seen) == [0, 0, 1, 1, 2, 2, 3, 3]
        assert len(pair.ids) == 8 * len(ids)
