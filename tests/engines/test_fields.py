"""vLLM's and SGLang's request fields, through a router and shims to each engine's stand-in."""

import re
from pathlib import Path

import pytest

from support.agent_apis import post
from support.stand_ins.core import prompt_logprobs_of
from support.stand_ins.fleet import KINDS, Bench
from support.turns import END

ANSWER = f"One two three four five.{END}"
COLUMNS = ("embedded", "vllm-http", "vllm-grpc", "sglang-http", "sglang-grpc", "trtllm-grpc")
WAYS = [(kind, roles) for kind in COLUMNS[1:] for roles in ("prefill decode", "plain")]


@pytest.fixture(scope="module", params=WAYS, ids="-".join)
async def served(request):
    kind, roles = request.param
    assert kind in KINDS
    async with Bench(kind, **({"serves_first": "high"} if kind == "sglang-http" else {})) as bench:
        yield bench, await bench.deployment(*roles.split())


def documented(field, kind):
    page = (Path(__file__).parents[2] / "docs/engines.md").read_text()
    row = re.search(rf"^\| `{field}`.*", page.partition("## What each engine can do")[2], re.MULTILINE)[0]
    return row.split("|")[2 + COLUMNS.index(kind)].strip() != "400"


@pytest.mark.parametrize(
    ("field", "value"), [("min_tokens", 3), ("priority", 5), ("cache_salt", "a/b=" * 40)]
)
async def test_a_field_reaches_the_engine_or_is_refused_as_the_docs_say(served, field, value):
    bench, d = served
    bench.stage.write(ANSWER)
    reply = await d.chat(**{field: value})
    if not documented(field, bench.kind):
        assert (reply.status, reply.error["param"]) == (400, field)
        return
    assert reply.summary[1] == ANSWER.removesuffix(END)
    *_, last = seen = [getattr(engine.seen[-1], field) for engine in bench.started]
    if field == "min_tokens":
        assert last == 3
    elif field == "priority":
        assert set(seen) == {-5 if bench.kind == "sglang-http" else 5}
    else:
        assert set(seen) == {last} and re.fullmatch("[0-9a-f]{64}", last)


async def test_the_prompts_logprobs_come_from_the_engine_that_computes_it(served):
    bench, d = served
    [first, *_], prompt = bench.stage.write(ANSWER), d.encode("Count to five.")
    _, answer = await post(d, "/v1/completions", prompt=[prompt], echo=True, logprobs=1, max_tokens=1)
    logprobs = answer["choices"][0]["logprobs"]
    scored = [prompt_logprobs_of(token, 1) for token in prompt[1:]]
    assert logprobs["token_logprobs"] == [None, *(own for own, _ in scored), -first / 64]
    assert [list(top.values()) for top in logprobs["top_logprobs"][1:-1]] == [
        [top[0][1]] for _, top in scored
    ]
    assert "decode" not in bench.engines or bench.engines["decode"].seen[-1].prompt_logprobs is None


@pytest.mark.parametrize(("serves_first", "sent"), [("high", [-5, 0]), ("low", [5, 0]), (None, [None])])
async def test_sglang_gets_priorities_in_its_own_direction_or_not_at_all(serves_first, sent):
    async with Bench("sglang-http", serves_first=serves_first) as bench:
        d = await bench.deployment("plain")
        bench.stage.write(ANSWER)
        assert (await d.chat(priority=5)).status == (200 if serves_first else 400)
        await d.chat()
        assert [seen.priority for seen in bench.engines["plain"].seen] == sent
