"""Requests through a router and shims to stand-ins, which check each answer against its grammar."""

import pytest

from support.deployment import Reply, until
from support.stand_ins.core import CACHED_TOKENS, Refusal
from support.stand_ins.fleet import KINDS, Bench
from support.turns import END, TOOLS, call, expected, turn
from thinkrelay.router.fleet.worker import FAILURES_IN_A_ROW

NAMED = {"type": "function", "function": {"name": "note"}}
SPLIT = ("prefill", "decode")
LAUNCHES = [
    *((kind, SPLIT, {}) for kind in KINDS),
    *((kind, ("plain",), {}) for kind in KINDS if "incremental" not in kind),
    *((kind, SPLIT, {"reasoning_parser": False}) for kind in ("vllm-http", "sglang-http")),
]


@pytest.fixture(
    scope="module", params=LAUNCHES, ids=lambda launch: "-".join([launch[0], *launch[1], *launch[2]])
)
async def bench(request):
    kind, roles, options = request.param
    async with Bench(kind, **options) as bench:
        bench.router, bench.writer = await bench.deployment(*roles), bench.engines[roles[-1]]
        yield bench


@pytest.mark.parametrize("tool_choice", ["required", NAMED], ids=["required", "named"])
async def test_a_forced_call_after_a_thought(bench, tool_choice):
    bench.stage.write(turn())
    reply = await bench.router.chat(tools=TOOLS, tool_choice=tool_choice, stream=True)
    assert reply.summary == expected()
    assert reply.usage["completion_tokens"] == len(bench.stage.ids)
    assert reply.usage["prompt_tokens_details"]["cached_tokens"] == CACHED_TOKENS
    assert bench.writer.seen[-1].constrained.endswith(call())


async def test_a_forced_call_with_thinking_off(bench):
    bench.stage.write(call() + END)
    off = {"enable_thinking": False}
    reply = await bench.router.chat(tools=TOOLS, tool_choice="required", chat_template_kwargs=off)
    assert reply.summary == expected(thought="")
    assert bench.writer.seen[-1].constrained == call()


async def test_logprobs_reach_the_client(bench):
    ids = bench.stage.write(f"Hello there{END}")
    off = {"enable_thinking": False}
    reply = await bench.router.chat(logprobs=True, top_logprobs=1, chat_template_kwargs=off)
    assert [entry["logprob"] for entry in reply.choices[0].logprobs[:2]] == [-token / 64 for token in ids[:2]]


@pytest.mark.parametrize(
    ("kind", "status", "words"),
    [
        ("sglang-grpc", 412, "the engine could not continue the request under its constraint: token 7"),
        ("sglang-grpc", 500, "Grammar accept_token failed for req r with token 7"),
        ("sglang-http", 500, "Grammar accept_token failed: token 7"),
    ],
)
async def test_a_failed_grammar_is_the_requests_fault(kind, status, words):
    async with Bench(kind) as bench:
        router = await bench.deployment(*SPLIT)
        for _ in range(FAILURES_IN_A_ROW):
            bench.stage.write(turn())
            bench.engines["decode"].refusal = Refusal(status, words)  # a second try would succeed
            reply = await router.chat(tools=TOOLS, tool_choice="required")
            assert (reply.status, reply.error["code"]) == (400, "rejected_by_engine")
            assert words in reply.error["message"]
        assert {worker.state for worker in router.fleet.workers.values()} == {"ready"}


@pytest.mark.parametrize("parser_ends", ["<think>", "<tool_call>", "<|never|>"])
async def test_vllms_reasoning_parser_has_no_say_in_where_a_thought_ends(parser_ends):
    async with Bench("vllm-http", parser_ends=parser_ends) as bench:
        router = await bench.deployment(*SPLIT)
        bench.stage.write(turn())
        reply = await router.chat(tools=TOOLS, tool_choice="required", thinking_token_budget=500)
        assert reply.summary == expected()
        [seen] = bench.engines["decode"].seen
        assert (seen.constrained + END, seen.budget) == (turn(), None)


async def crash_after(bench, router, words, **body):
    """The reply to a forced request whose engine dies once the client has read the answer up to `words`."""
    written = bench.stage.encode(turn()[: turn().index(words) + len(words)])
    bench.stage.write(turn(), stall_at=len(written))
    async with router.post(tools=TOOLS, tool_choice="required", stream=True, **body) as response:
        read = b""
        while words not in str(Reply(200, response.headers, read).choices):
            read += await response.content.readline()
        await until(lambda: bench.stage.stalled)
        await bench.stage.stalled.crash()
        return Reply(response.status, response.headers, read + await response.read())


@pytest.mark.parametrize("kind", ["sglang-grpc", "vllm-http", "trtllm-grpc"])
async def test_a_forced_request_survives_a_crash_in_its_thought(kind):
    async with Bench(kind) as bench:
        router = await bench.deployment("prefill", "decode", "decode")
        reply = await crash_after(bench, router, "Step 5")
        assert reply.summary == expected()
        first, second = bench.engines["prefill"].seen
        assert len(second.prompt) > len(first.prompt)


@pytest.mark.parametrize("kind", ["sglang-grpc", "vllm-http", "trtllm-grpc"])
async def test_a_forced_request_survives_a_crash_in_its_call(kind):
    async with Bench(kind) as bench:
        router = await bench.deployment("prefill", "decode", "decode")
        reply = await crash_after(bench, router, "line 0 é")
        assert reply.summary == expected()
        assert not bench.engines["prefill"].seen[-1].grammar
