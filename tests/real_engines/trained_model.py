"""Models that were trained to think and call tools, served with no flags, through the official SDKs.

`make test-model` runs this. On a CPU a step costs little more for eight answers than for one, so all the
conversations are held at once, and each test then looks at one.
"""

import asyncio
import contextlib
import json
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anthropic
import openai
import pytest
from huggingface_hub import snapshot_download

from support.processes import Processes, free_port
from support.real_engines.fleet import Fleet
from support.real_engines.vllm import Vllm

pytestmark = pytest.mark.timeout(3600)


@dataclass(frozen=True)
class Trained:
    name: str
    system: str | None
    thinks_beside_tools: bool


# Without a system message, this template adds 200 tokens of its own.
SMOLLM3 = Trained(
    "HuggingFaceTB/SmolLM3-3B", "Think in one or two short sentences.", thinks_beside_tools=True
)
# This template asks for a thought only if it is given neither a system message nor tools.
GRANITE = Trained("ibm-granite/granite-3.3-2b-instruct", None, thinks_beside_tools=False)
VLLM_FLAGS = (
    "--dtype bfloat16 --reasoning-parser qwen3 --kv-cache-memory-bytes 600000000 "
    "--max-num-batched-tokens 512 --worker-extension-cls widened_products.Extension"
)
# Neither changes how the model is read: a CPU is slow, and the answers are kept.
ROUTER_FLAGS = ("--first-token-timeout", 1800, "--token-timeout", 900, "--capture-keep", "all")
MAX_TOKENS, BUDGET, MOST_TURNS = 400, 24, 3
MARKER = re.compile(r"</?(think|response|tool_call|tool_response)>|<\|")
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CAPITAL = {
    "type": "object",
    "properties": {"capital": {"type": "string"}},
    "required": ["capital"],
    "additionalProperties": False,
}
TOOL = {"name": "get_temperature", "description": "The temperature in one city."}
TEMPERATURES = {"Oslo": "-7", "Lima": "23"}


@dataclass
class Turn:
    thought: str
    text: str
    calls: list[tuple[str, str, dict]]  # id, name and arguments
    finish: str


class OpenAiChat:
    ANSWERED, CALLED = "stop", "tool_calls"

    def __init__(self, url, model, question):
        self._model = model
        self._client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", timeout=None, max_retries=0)
        self._messages = [{"role": "system", "content": model.system}] if model.system else []
        self._messages.append({"role": "user", "content": question})

    async def ask(self, *, tools=False, forced=False, schema=None, budget=None):
        body = {"extra_body": {"thinking_token_budget": budget}} if budget else {}
        if tools:
            body["tools"] = [{"type": "function", "function": TOOL | {"parameters": CITY}}]
            body["tool_choice"] = "required" if forced else "auto"
        if schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
        answer = await self._client.chat.completions.create(
            model=self._model.name,
            messages=self._messages,
            reasoning_effort="medium",
            temperature=0,
            max_tokens=MAX_TOKENS,
            **body,
        )
        message = answer.choices[0].message
        self._messages.append(message)
        calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
        thought = getattr(message, "reasoning_content", None) or ""
        return Turn(thought, message.content or "", calls, answer.choices[0].finish_reason)

    def give(self, results):
        self._messages += [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]


class AnthropicChat:
    ANSWERED, CALLED = "end_turn", "tool_use"

    def __init__(self, url, model, question):
        self._model = model
        self._client = anthropic.AsyncAnthropic(base_url=url, api_key="none", timeout=None, max_retries=0)
        self._messages = [{"role": "user", "content": question}]

    async def ask(self, *, tools=False, forced=False, schema=None, budget=None):
        body = {"thinking": {"type": "enabled", "budget_tokens": budget} if budget else {"type": "adaptive"}}
        if tools:
            body["tools"] = [TOOL | {"input_schema": CITY}]
            body["tool_choice"] = {"type": "any" if forced else "auto"}
        if schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        async with self._client.messages.stream(
            model=self._model.name,
            system=self._model.system or anthropic.omit,
            messages=self._messages,
            max_tokens=MAX_TOKENS,
            extra_body={"temperature": 0},
            **body,
        ) as stream:
            message = await stream.get_final_message()
        blocks = message.content
        self._messages.append({"role": "assistant", "content": blocks})
        return Turn(
            "".join(block.thinking for block in blocks if block.type == "thinking"),
            "".join(block.text for block in blocks if block.type == "text"),
            [(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"],
            message.stop_reason,
        )

    def give(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results]
        self._messages.append({"role": "user", "content": blocks})


async def tool_loop(chat):
    turns = [await chat.ask(tools=True)]
    while (calls := turns[-1].calls) and len(turns) < MOST_TURNS:
        chat.give((id, f"{given['city']}: {TEMPERATURES[given['city']]} C") for id, _, given in calls)
        turns.append(await chat.ask(tools=True))
    return turns


def conversations(chat):
    return {
        "thought": chat("What is 17 + 25?").ask(),
        "budget": chat("What is the capital of Kenya?").ask(budget=BUDGET),
        "loop": tool_loop(chat("Get the temperature in Oslo and in Lima, with one call for each.")),
        "forced": chat("Do I need a coat in Oslo?").ask(tools=True, forced=True, budget=BUDGET),
        "json": chat("What is the capital of Peru? Answer in JSON.").ask(schema=CAPITAL, budget=BUDGET),
    }


@contextlib.asynccontextmanager
async def embedded(model, *flags):
    with Processes() as processes:
        url = f"http://127.0.0.1:{(port := free_port())}"
        processes.start("serve", "--model", model.name, "--port", port, *flags)
        await asyncio.to_thread(processes.wait_until_ready, url, 1800)
        yield url


class WidenedVllm(Vllm):
    def environment(self):
        return super().environment() | {"PYTHONPATH": str(Path(__file__).with_name("vllm_extension"))}


@contextlib.asynccontextmanager
async def vllm(model, *flags):
    folder = snapshot_download(model.name, allow_patterns=["*.json", "*.jinja", "*.safetensors"])
    async with Fleet(WidenedVllm("http", VLLM_FLAGS), Path(folder)) as fleet:
        for role in ("prefill", "decode"):
            fleet.add_engine(role)
            fleet.add_shim(role, fleet.engines[role])
        yield await fleet.add_router("--served-model-name", model.name, *flags, **fleet.shims)


SET_UPS = {
    "embedded-smollm3": (embedded, SMOLLM3),
    "embedded-granite": (embedded, GRANITE),
    "vllm-smollm3": (vllm, SMOLLM3),
}


@pytest.fixture(scope="module", params=SET_UPS)
def set_up(request):
    return request.param


@pytest.fixture(scope="module")
async def outcomes(set_up, tmp_path_factory):
    serve, model = SET_UPS[set_up]
    async with serve(
        model, *ROUTER_FLAGS, "--capture", tmp_path_factory.mktemp(set_up, numbered=False)
    ) as url:
        held = {
            (sdk, name): conversation
            for sdk in (OpenAiChat, AnthropicChat)
            for name, conversation in conversations(partial(sdk, url, model)).items()
        }
        ended = await asyncio.gather(*held.values(), return_exceptions=True)
        await asyncio.sleep(1)  # the last capture is written after its answer
        yield dict(zip(held, ended, strict=True))


@pytest.fixture(params=[OpenAiChat, AnthropicChat])
def sdk(request):
    return request.param


@pytest.fixture
def outcome(outcomes, sdk):
    def outcome(name):
        if isinstance(result := outcomes[sdk, name], Exception):
            raise result
        return result

    return outcome


def test_a_thought_comes_apart_from_its_answer(outcome, sdk):
    turn = outcome("thought")
    assert turn.thought.strip() and "42" in turn.text and turn.finish == sdk.ANSWERED
    assert not MARKER.search(turn.thought + turn.text)


def test_a_plain_answer_follows_a_budget(outcome, sdk):
    turn = outcome("budget")
    assert turn.thought.strip() and "Nairobi" in turn.text and turn.finish == sdk.ANSWERED
    assert not MARKER.search(turn.text)


def test_calls_are_made_in_parallel(outcome, sdk):
    turn = outcome("loop")[0]
    assert [call[1:] for call in turn.calls] == [(TOOL["name"], {"city": city}) for city in TEMPERATURES]
    assert turn.finish == sdk.CALLED


def test_each_turn_of_a_tool_loop_calls_or_answers_from_the_results(outcome, sdk):
    turns = outcome("loop")
    assert len(turns) > 1
    for turn in turns:
        assert turn.calls or all(degrees in turn.text for degrees in TEMPERATURES.values())
        assert turn.finish == (sdk.CALLED if turn.calls else sdk.ANSWERED)
        assert not MARKER.search(turn.text)


def test_a_forced_call_follows_a_thought(outcome, sdk, set_up):
    turn, (_, model) = outcome("forced"), SET_UPS[set_up]
    assert turn.thought.strip() or not model.thinks_beside_tools
    assert (turn.text, turn.finish) == ("", sdk.CALLED)
    assert turn.calls[0][1:] == (TOOL["name"], {"city": "Oslo"})


def test_an_answer_is_json(outcome, sdk):
    turn = outcome("json")
    assert (json.loads(turn.text), turn.finish) == ({"capital": "Lima"}, sdk.ANSWERED)
