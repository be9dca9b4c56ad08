"""SmolLM2 through a router and both shims, each a process of its own, with the official client."""

import asyncio
import contextlib
import json
import re
from pathlib import Path
from types import SimpleNamespace

import openai
import pytest
import torch
import transformers
from embedded import tiny
from embedded.tamperer import Tamperer

from support.processes import Processes, free_port
from thinkrelay.cli import demo, models
from thinkrelay.cli.demo import SMALL_MODEL, SMALL_MODEL_TEMPLATE
from thinkrelay.proto import relay_pb2 as wire

END, CLOSER = 2, 4
QUESTIONS = [
    "What is the capital of Italy?",
    "Hi",
    "Name three colours, and say which of them you like best.",
]
# Its grammar leaves no room for free text.
VOTE = {
    "name": "vote",
    "parameters": {"type": "object", "properties": {"for": {"const": True}}, "required": ["for"]},
}


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A copy in which two spare tokens are the think markers."""
    folder = tmp_path_factory.mktemp("smollm2")
    for file in models.locate(SMALL_MODEL, weights=True).iterdir():
        if file.suffix == ".json":
            text = file.read_text().replace("<repo_name>", "<think>").replace("<reponame>", "</think>")
            Path(folder, file.name).write_text(text)
        else:
            Path(folder, file.name).symlink_to(file)
    Path(folder, "chat_template.jinja").write_text(SMALL_MODEL_TEMPLATE.read_text())
    return folder


@pytest.fixture(scope="module")
def fleet(weights):
    """Three routers: before a pair, before the same pair with a tampered link, and before a plain worker."""
    prefill, decode, worker, pair, tampered, plain = (free_port() for _ in range(6))
    with Processes() as processes, contextlib.closing(Tamperer(decode)) as tamperer:

        def start(command, port, *flags):
            return processes.start(command, "--model", weights, "--port", port, *flags)

        def start_shim(command, port):
            return start(command, port, "--dtype=float32")

        def start_router(port, **workers):
            flags = [f"--{role}=127.0.0.1:{number}" for role, number in workers.items()]
            start("router", port, "--served-model-name=small", "--queue-timeout=200", *flags)
            return openai.AsyncOpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)

        def replace_decode():
            fleet.decode.kill()
            fleet.decode.wait()
            fleet.decode = start_shim("decode", decode)

        start_shim("prefill", prefill)
        start_shim("worker", worker)
        fleet = SimpleNamespace(
            decode=start_shim("decode", decode),
            replace_decode=replace_decode,
            tamperer=tamperer,
            pair=start_router(pair, prefill=prefill, decode=decode),
            tampered=start_router(tampered, prefill=prefill, decode=tamperer.port),
            plain=start_router(plain, worker=worker),
        )
        for port in (pair, tampered, plain):
            processes.wait_until_ready(f"http://127.0.0.1:{port}")
        yield fleet


@pytest.fixture(scope="module")
def reference(weights):
    """For each question: the text, and each token's logprob, by transformers alone."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights)
    model = transformers.AutoModelForCausalLM.from_pretrained(weights, dtype=torch.float32)
    answers = {}
    for question in QUESTIONS:
        prompt = tokenizer.apply_chat_template(said(question), add_generation_prompt=True)["input_ids"]
        tokens = tiny.greedy(model, prompt, 12)
        with torch.no_grad():
            logits = model(torch.tensor([prompt + tokens[:-1]])).logits[0, -len(tokens) :]
        logprobs = logits.log_softmax(-1).max(-1).values.tolist()
        answers[question] = tokenizer.decode(tokens, skip_special_tokens=True), logprobs
    return answers


def said(question):
    return [{"role": "user", "content": question}]


async def ask(client, question, **settings):
    answer = await client.chat.completions.create(
        model="small", messages=said(question), **{"temperature": 0, "max_tokens": 12, **settings}
    )
    return answer.choices[0]


@pytest.mark.parametrize("way", ["pair", "plain"])
async def test_greedy_answers_in_one_batch_are_those_of_transformers(fleet, reference, way):
    choices = await asyncio.gather(
        *(ask(getattr(fleet, way), question, logprobs=True, top_logprobs=2) for question in QUESTIONS)
    )
    for choice, (text, logprobs) in zip(choices, reference.values(), strict=True):
        assert choice.message.content == text
        assert [entry.logprob for entry in choice.logprobs.content] == pytest.approx(logprobs, abs=1e-3)
        assert all(entry.top_logprobs[0].token == entry.token for entry in choice.logprobs.content)


async def test_a_stream_alone_is_too(fleet, reference):
    stream = await fleet.pair.chat.completions.create(
        model="small", messages=said(QUESTIONS[0]), temperature=0, max_tokens=12, stream=True
    )
    pieces = [chunk.choices[0].delta.content or "" async for chunk in stream]
    assert "".join(pieces) == reference[QUESTIONS[0]][0]
    assert len(pieces) > 4


async def test_decode_goes_by_the_transferred_cache_and_not_by_the_prompt(fleet, reference):
    def blank(start):
        start.job.prompt = bytes(len(start.job.prompt))

    fleet.tamperer.change = blank
    assert (await ask(fleet.tampered, QUESTIONS[0])).message.content == reference[QUESTIONS[0]][0]


def flip(start):
    record = start.hand_off
    if record.thinking == wire.THINKING_OPEN:
        record.thinking = wire.THINKING_CLOSED
    else:
        record.thinking, record.require_reasoning = wire.THINKING_OPEN, True


@pytest.mark.parametrize(
    ("thinks", "favourite", "relayed", "thought"),
    [
        (True, "hm", "open", "hmhmhm"),
        (False, "hm", "closed", ""),
        (True, "</think>", "closed", ""),
    ],
    ids=["an open thought waits", "a closed one binds the first token", "the first token ends the thought"],
)
async def test_the_relayed_state_decides_when_the_call_is_forced(
    fleet, weights, thinks, favourite, relayed, thought
):
    [token] = transformers.AutoTokenizer.from_pretrained(weights).encode(favourite)

    async def outcome(client):
        answer = await client.chat.completions.create(
            model="small",
            messages=said("Vote."),
            tools=[{"type": "function", "function": VOTE}],
            tool_choice="required",
            parallel_tool_calls=False,
            temperature=0,
            max_tokens=64,
            logit_bias={token: 100},
            extra_body={
                "explain": True,
                "thinking_token_budget": 3,
                "chat_template_kwargs": {"enable_thinking": thinks},
            },
        )
        message = answer.choices[0].message
        calls = [
            (call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()
        ]
        attempt = answer.explain["choices"][0]["attempts"][0]
        return (
            attempt["hand_off"]["thinking"],
            getattr(message, "reasoning_content", ""),
            message.content,
            calls,
        )

    fleet.tamperer.change = flip
    honest, flipped = await asyncio.gather(
        outcome(fleet.pair), outcome(fleet.tampered), return_exceptions=True
    )
    assert honest == (relayed, thought, None, [("vote", {"for": True})])
    if isinstance(flipped, Exception):
        assert flipped.code == "constraint_unmet"
    else:
        assert flipped[1:] != honest[1:]


async def weather(fleet, disturb=lambda thought, arguments: False):
    """Streams a thought and a forced call. The first time that `disturb` says so, decode is killed."""
    stream = await fleet.pair.chat.completions.create(
        model="small",
        messages=said(demo.QUESTION),
        tools=[{"type": "function", "function": demo.TOOL}],
        tool_choice="required",
        parallel_tool_calls=False,
        temperature=0,
        max_tokens=100,
        logit_bias={END: -100, CLOSER: -100},  # it thinks until its budget is spent
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"explain": True, "thinking_token_budget": 16},
    )
    thought, arguments, killed = "", "", False
    async for chunk in stream:
        for choice in chunk.choices:
            thought += getattr(choice.delta, "reasoning_content", "")
            arguments += "".join(call.function.arguments for call in choice.delta.tool_calls or ())
        if not killed and (killed := disturb(thought, arguments)):
            fleet.replace_decode()
    positions = [attempt["position"] for attempt in chunk.explain["choices"][0]["attempts"]]
    return (thought, json.loads(arguments), chunk.usage), positions


async def test_killing_decode_changes_no_answer(fleet):
    undisturbed, positions = await weather(fleet)
    usage = undisturbed[2]
    assert positions == [0, usage.completion_tokens_details.reasoning_tokens]  # resumed after the budget

    answer, (_, moved_at, _) = await weather(fleet, lambda thought, _: len(thought) > 3)
    assert 0 < moved_at < 16
    assert answer == undisturbed

    answer, (_, _, moved_at) = await weather(fleet, lambda _, arguments: "city" in arguments)
    assert usage.completion_tokens_details.reasoning_tokens < moved_at < usage.completion_tokens
    assert answer == undisturbed


@pytest.mark.parametrize("way", ["pair", "plain"])
@pytest.mark.filterwarnings("ignore:deprecated")  # says the SDK of Completions
async def test_log_likelihoods_in_lm_evals_shape_are_those_of_transformers(fleet, weights, way):
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights)
    model = transformers.AutoModelForCausalLM.from_pretrained(weights, dtype=torch.float32)
    # The last is read in more than one chunk.
    texts = [
        "The capital of France is Paris",
        "The capital of France is a banana",
        "Count: " + "one two " * 130,
    ]
    prompts = [tokenizer.encode(text) for text in texts]
    answer = await getattr(fleet, way).completions.create(
        model="small", prompt=prompts, temperature=0, max_tokens=1, logprobs=1, seed=1234, echo=True
    )
    for choice, prompt in zip(answer.choices, prompts, strict=True):
        with torch.no_grad():
            expected = model(torch.tensor([prompt])).logits[0].log_softmax(-1)
        own, best = expected[range(len(prompt) - 1), prompt[1:]], expected.max(-1).values
        given, tops = choice.logprobs.token_logprobs, choice.logprobs.top_logprobs
        assert given[0] is None and given[1:] == pytest.approx([*own.tolist(), best[-1].item()], abs=1e-3)
        greedy = [value == max(top.values()) for value, top in zip(given[1:-1], tops[1:-1], strict=True)]
        assert greedy == (own == best[:-1]).tolist()


@pytest.mark.parametrize("thinks", [False, True])
async def test_structured_outputs_hold_the_answer_exactly_also_after_a_thought(fleet, thinks):
    async def answer(**structure):
        extra = {"structured_outputs": structure, "enable_thinking": thinks, "thinking_token_budget": 3}
        bias = {END: -100, CLOSER: -100}  # it thinks until its budget is spent
        message = (
            await ask(fleet.pair, QUESTIONS[0], max_tokens=30, logit_bias=bias, extra_body=extra)
        ).message
        assert hasattr(message, "reasoning_content") == thinks
        return message.content

    chosen, matched, shaped, derived = await asyncio.gather(
        answer(choice=["Rome (é)", "Oslo?"]),
        answer(regex=r"\d{3}-[a-c]"),
        answer(json='{"enum": ["x"]}'),
        answer(grammar='root ::= "n=" [0-9]'),
    )
    assert re.fullmatch(r"n=\d", derived)
    assert (
        chosen in ("Rome (é)", "Oslo?")
        and re.fullmatch(r"\d{3}-[a-c]", matched)
        and json.loads(shaped) == "x"
    )


@pytest.mark.filterwarnings("ignore:deprecated")
async def test_a_raw_prompt_takes_a_choice_and_min_tokens_holds_the_end_back(fleet):
    async def complete(**fields):
        settings = {"model": "small", "prompt": "Hi", "temperature": 0, "max_tokens": 9}
        return await fleet.pair.completions.create(**settings, logit_bias={END: 100}, extra_body=fields)

    assert (await complete(min_tokens=4)).usage.completion_tokens == 5
    assert (await complete(min_tokens=8, structured_outputs={"choice": ["no"]})).choices[0].text == "no"
