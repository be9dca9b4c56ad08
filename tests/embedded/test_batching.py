import asyncio
import random

import pytest
import torch
from embedded import tiny

from thinkrelay.engines.embedded import model as model_module
from thinkrelay.engines.embedded import stepper
from thinkrelay.engines.embedded.engine import Turnstile
from thinkrelay.engines.protocol import EngineError
from thinkrelay.proto import relay_pb2 as wire


def prompts(*lengths):
    return [random.Random(length).choices(range(256), k=length) for length in lengths]


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, step = [], model_module.Batch.step
    monkeypatch.setattr(model_module.Batch, "step", lambda *call: sizes.append(len(call[1])) or step(*call))
    return sizes


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
async def test_sequences_that_join_and_leave_write_what_transformers_does(
    architecture, tmp_path, batch_sizes
):
    model = tiny.build(tmp_path, architecture)
    work = list(zip(prompts(1, 5, 300, 7, 30), (40, 12, 20, 3, 30), strict=True))
    expected = [tiny.greedy(model, prompt, count, eos_token_id=None) for prompt, count in work]
    tasks = [tiny.task(prompt, max_tokens=count, ignore_eos=True) for prompt, count in work]
    async with (
        tiny.running(tmp_path, wire.ROLE_PREFILL, dtype="float32") as prefill,
        tiny.running(tmp_path, wire.ROLE_DECODE, dtype="float32") as decode,
    ):
        hand_offs = [await tiny.prefill(prefill, task) for task in tasks]
        answers = await asyncio.gather(*map(tiny.generate, [decode] * len(tasks), tasks, hand_offs))
    assert [answer.tokens for answer in answers] == expected
    assert max(batch_sizes) > 2


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
async def test_a_padded_batch_runs_in_bfloat16(architecture, tmp_path):
    """Its rounding depends on the batch, so there are no tokens to expect."""
    tiny.build(tmp_path, architecture)
    tasks = [tiny.task(prompt, max_tokens=8, ignore_eos=True) for prompt in prompts(1, 300, 7)]
    async with (
        tiny.running(tmp_path, wire.ROLE_PREFILL, dtype="bfloat16") as prefill,
        tiny.running(tmp_path, wire.ROLE_DECODE, dtype="bfloat16") as decode,
    ):
        assert (await decode.describe()).engine == f"embedded ({tiny.DEVICE.type}, bfloat16)"
        hand_offs = [await tiny.prefill(prefill, task) for task in tasks]
        answers = await asyncio.gather(*map(tiny.generate, [decode] * len(tasks), tasks, hand_offs))
    assert [len(answer.tokens) for answer in answers] == [8] * 3


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("mamba", {}),
        ("recurrent_gemma", {"num_hidden_layers": 3}),
        ("llama4_text", {"num_local_experts": 2, "intermediate_size_mlp": 16}),
    ],
)
async def test_a_cache_that_cannot_move_is_refused_in_one_line(architecture, settings, tmp_path):
    tiny.build(tmp_path, architecture, **settings)
    with pytest.raises(EngineError, match=f"cache that {architecture} models keep$") as refusal:
        async with tiny.running(tmp_path, wire.ROLE_PLAIN):
            pass
    assert refusal.value.outcome == wire.OUTCOME_MISMATCH


async def test_attention_is_not_planned_anew_for_each_length(plain):
    assert not torch.backends.cuda.cudnn_sdp_enabled()


async def test_more_requests_than_slots_all_finish(answer, model):
    [prompt] = prompts(9)
    answers = await asyncio.gather(*(answer(tiny.task(prompt, max_tokens=4)) for _ in range(40)))
    assert [one.tokens for one in answers] == [tiny.greedy(model, prompt, 4)] * 40


async def test_sequences_wait_rather_than_overfill_the_batch(plain, model, monkeypatch, batch_sizes):
    monkeypatch.setattr(stepper, "BATCH_BYTES", 1)
    work = prompts(4, 9, 20)
    answers = await asyncio.gather(*(tiny.generate(plain, tiny.task(prompt)) for prompt in work))
    assert [one.tokens for one in answers] == [tiny.greedy(model, prompt, 16) for prompt in work]
    assert set(batch_sizes) == {1}


async def test_a_cancelled_sequence_leaves_the_batch(plain, model, batch_sizes):
    started = asyncio.Event()
    endless = tiny.task(max_tokens=8000, ignore_eos=True)
    running = asyncio.create_task(plain.generate(endless, None, lambda *_: started.set()))
    await started.wait()
    assert (await plain.load()).running_requests == 1
    running.cancel()
    await asyncio.wait([running])
    assert (await plain.load()).running_requests == 0
    assert (await tiny.generate(plain, tiny.task())).tokens == tiny.greedy(model, tiny.ids("Hello"), 16)
    assert set(batch_sizes) == {1}


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (tiny.task([1, tiny.SIZE]), "the prompt has token"),
        (tiny.task([]), "empty"),
        (tiny.task([1] * 8192), "fills the context"),
        (tiny.task(max_tokens=0), "max_tokens"),
        (tiny.task(logit_bias={tiny.SIZE: 1}), "logit_bias has token"),
        (tiny.task(stop_token_ids=[1 << 31]), "stop_token_ids has token"),
        (tiny.task(thought_closer=[tiny.SIZE]), "marker has token"),
        (tiny.task(grammar="{"), "does not compile"),
        (tiny.task(grammar=tiny.tag({"type": "regex", "pattern": "(("})), "does not compile"),
        (tiny.task(grammar=tiny.tag("yes"), grammar_consumed=2), "does not follow"),
    ],
)
async def test_a_bad_task_is_rejected_and_harms_no_other(plain, model, bad, reason):
    good = asyncio.create_task(tiny.generate(plain, tiny.task()))
    with pytest.raises(EngineError, match=reason) as refusal:
        await tiny.generate(plain, bad)
    assert refusal.value.outcome == wire.OUTCOME_REJECTED
    assert (await good).tokens == tiny.greedy(model, tiny.ids("Hello"), 16)


async def test_the_engine_outlives_a_failed_step(plain, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_module.Batch, "step", lambda *_: 1 / 0)
        with pytest.raises(EngineError) as failure:
            await tiny.generate(plain, tiny.task())
    assert failure.value.outcome == wire.OUTCOME_FAILED
    assert len((await tiny.generate(plain, tiny.task(max_tokens=3))).tokens) == 3


async def test_places_go_by_priority_and_none_is_lost_to_a_waiter_that_leaves():
    turnstile, order = Turnstile(1), []

    async def pass_through(priority):
        async with turnstile.place(priority):
            order.append(priority)

    async with turnstile.place(0):
        waiters = [asyncio.create_task(pass_through(priority)) for priority in (5, -2, -9, 1, 3)]
        await asyncio.sleep(0)
        waiters[1].cancel()
    waiters[2].cancel()  # It has just been given the place.
    await asyncio.wait(waiters, timeout=5)
    assert order == [1, 3, 5]
