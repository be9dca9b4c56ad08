import asyncio
from collections import Counter

import pytest
import torch
from embedded import tiny

from thinkrelay.engines.embedded.sampling import Sampler
from thinkrelay.proto import relay_pb2 as wire

PROMPT = tiny.ids("Hello")


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [10, 50, 30, 6, 4]),
        ({"temperature": 0.5}, [100, 2500, 900, 36, 16]),
        ({"top_k": 2}, [0, 50, 30, 0, 0]),
        ({"top_p": 0.85}, [10, 50, 30, 0, 0]),
        ({"top_p": 1e-9}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.85}, [0, 50, 30, 0, 0]),
        ({"min_p": 0.1}, [10, 50, 30, 6, 0]),
    ],
)
def test_draws_follow_the_distribution(settings, weights):
    sampler = Sampler(wire.Sampling(**{"temperature": 1, "seed": 1, **settings}), [0])
    logits = torch.tensor([10.0, 50, 30, 6, 4]).log()
    counts = Counter()
    for _ in range(1000):
        token = sampler.draw(sampler.scores(logits))
        sampler.record(token)
        counts[token] += 1
    assert set(counts) == {token for token, weight in enumerate(weights) if weight}
    assert [counts[token] / 1000 for token in range(5)] == pytest.approx(
        [weight / sum(weights) for weight in weights], abs=0.04
    )


def test_frequency_and_presence_count_only_the_answer():
    sampler = Sampler(wire.Sampling(frequency_penalty=0.5, presence_penalty=2, logit_bias={3: 7}), [0])
    for token in (1, 2, 2):
        sampler.record(token)
    assert sampler.scores(torch.zeros(4)).tolist() == [0, -2.5, -3, 7]


async def test_repetition_penalty_is_that_of_transformers(answer, model):
    expected = tiny.greedy(model, PROMPT, 40, repetition_penalty=1.8)
    assert expected != tiny.greedy(model, PROMPT, 40)
    assert (await answer(tiny.task(max_tokens=40, repetition_penalty=1.8))).tokens == expected


async def test_a_seed_gives_one_answer_whatever_the_batch_or_role(plain, pair):
    tasks = [tiny.task(temperature=1.5, seed=seed, ignore_eos=True) for seed in (-1, 0, 1)]
    alone = [(await tiny.generate(plain, task)).tokens for task in tasks]
    together = await asyncio.gather(*(tiny.relay(pair, task) for task in tasks))
    assert [one.tokens for one in together] == alone
    assert len(set(map(tuple, alone))) == 3
    unseeded = tiny.task(temperature=1.5, ignore_eos=True)
    assert (await tiny.generate(plain, unseeded)).tokens != (await tiny.generate(plain, unseeded)).tokens


async def test_logprobs_are_the_models_own(answer, model):
    result = await answer(tiny.task(max_tokens=5, top_logprobs=3, logit_bias={40: 100}))
    assert result.tokens == [40] * 5
    with torch.no_grad():
        ids = torch.tensor([PROMPT + result.tokens[:-1]], device=model.device)
        expected = model(ids).logits[0, -5:].log_softmax(-1)
    assert [entry.logprob for entry in result.logprobs] == pytest.approx(expected[:, 40].tolist(), abs=1e-3)
    assert [list(entry.top_tokens) for entry in result.logprobs] == expected.topk(3).indices.tolist()


@pytest.mark.parametrize(
    ("settings", "tokens", "cut"),
    [
        ({}, [tiny.END], False),
        ({"max_tokens": 1}, [tiny.END], False),
        ({"max_tokens": 1, "ignore_eos": True}, [tiny.END], True),
        ({"max_tokens": 3, "ignore_eos": True}, [tiny.END] * 3, True),
        ({"max_tokens": 2, "stop_token_ids": [5]}, [tiny.END] * 2, True),
    ],
)
async def test_the_first_token_counts_once(answer, settings, tokens, cut):
    result = await answer(tiny.task(logit_bias={tiny.END: 100}, **settings))
    assert (result.tokens, result.cut) == (tokens, cut)


async def test_the_context_cuts_an_answer(tmp_path):
    tiny.build(tmp_path, max_position_embeddings=8)
    async with tiny.running(tmp_path, wire.ROLE_PLAIN) as engine:
        result = await tiny.generate(engine, tiny.task(PROMPT, ignore_eos=True))
    assert (len(result.tokens), result.cut) == (3, True)
