import asyncio
import dataclasses

import pytest
from embedded import tiny

from thinkrelay.engines.embedded import model as model_module
from thinkrelay.engines.embedded import transfer
from thinkrelay.engines.protocol import EngineError
from thinkrelay.proto import relay_pb2 as wire

TASK = tiny.task()


async def assert_fails(decode, prefilled, outcome, reason, task=TASK):
    answer = tiny.Answer()
    with pytest.raises(EngineError, match=reason) as failure:
        await decode.generate(task, prefilled, answer.emit)
    assert (failure.value.outcome, answer.tokens) == (outcome, [])


async def test_decode_reads_no_prompt(pair, model, monkeypatch):
    prefilled = await tiny.prefill(pair[0], TASK)
    monkeypatch.delattr(model_module.Model, "read")
    other = tiny.task(tiny.ids("World"))
    assert (await tiny.generate(pair[1], other, prefilled)).tokens == tiny.greedy(model, TASK.prompt, 16)


async def test_a_hand_off_has_one_consumer(pair):
    prefilled = await tiny.prefill(pair[0], TASK)
    await tiny.generate(pair[1], TASK, prefilled)
    await assert_fails(pair[1], prefilled, wire.OUTCOME_FAILED, "was taken")


async def test_release_frees_it(pair):
    prefilled = await tiny.prefill(pair[0], TASK)
    for engine in pair:
        await engine.release(prefilled)
    await assert_fails(pair[1], prefilled, wire.OUTCOME_FAILED, "released")


async def test_a_full_shelf_holds_prefill_until_a_lease_expires(folder, pair, monkeypatch):
    monkeypatch.setattr(transfer, "SHELF_BYTES", 1)
    async with tiny.running(folder, wire.ROLE_PREFILL, lease_seconds=0.2) as prefill:
        first = await tiny.prefill(prefill, TASK)
        await tiny.prefill(prefill, TASK)
        await assert_fails(pair[1], first, wire.OUTCOME_FAILED, "expired")


async def test_the_secret_is_required(folder, pair):
    async with (
        tiny.running(folder, wire.ROLE_PREFILL, secret="sésame") as prefill,
        tiny.running(folder, wire.ROLE_DECODE, secret="barley") as stranger,
        tiny.running(folder, wire.ROLE_DECODE, secret="sésame") as decode,
    ):
        prefilled = await tiny.prefill(prefill, TASK)
        await assert_fails(pair[1], prefilled, wire.OUTCOME_FAILED, "secrets differ")
        await assert_fails(stranger, prefilled, wire.OUTCOME_FAILED, "secrets differ")
        assert len((await tiny.generate(decode, TASK, prefilled)).tokens) == 16


async def test_closing_waits_for_the_pull_and_a_later_pull_fails(folder, pair):
    async with tiny.running(folder, wire.ROLE_PREFILL) as prefill:
        prefilled = await tiny.prefill(prefill, TASK)
        closing = asyncio.create_task(prefill.close())
        assert not (await asyncio.wait([closing], timeout=0.1))[0]
        assert len((await tiny.generate(pair[1], TASK, prefilled)).tokens) == 16
        await closing
        await assert_fails(pair[1], prefilled, wire.OUTCOME_FAILED, "out of reach")


async def test_a_cache_that_does_not_fit_is_a_mismatch(folder, pair):
    async with tiny.running(folder, wire.ROLE_PREFILL, dtype="bfloat16") as narrow:
        assert (await narrow.describe()).kv_protocol != (await pair[1].describe()).kv_protocol
        await assert_fails(pair[1], await tiny.prefill(narrow, TASK), wire.OUTCOME_MISMATCH, "another model")
    prefilled = await tiny.prefill(pair[0], TASK)
    await assert_fails(pair[1], prefilled, wire.OUTCOME_MISMATCH, "or prompt", tiny.task(tiny.ids("Hi")))
    foreign = dataclasses.replace(prefilled, kv_parameters=b'{"remote_block_ids": [1]}')
    await assert_fails(pair[1], foreign, wire.OUTCOME_MISMATCH, "not made by")
