"""A trained model's tool loops, as exported samples, against transformers. `make test-rollouts` runs this."""

import asyncio
import contextlib
import json

import aiohttp
import anthropic
import datasets
import openai
import pytest
import torch
from transformers import AutoModelForCausalLM

from support.processes import free_port, thinkrelay
from support.real_engines.fleet import Fleet
from support.real_engines.granite import granite_folder
from support.real_engines.vllm import Vllm
from support.rollouts import masked

pytestmark = pytest.mark.timeout(3600)

ADMIN_KEY = "an-admin-key-for-this-test"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "get_weather", "description": "The weather in one city."}
CITIES, MAX_TOKENS, MOST_TURNS = ("Oslo", "Lima"), 120, 6
TOLERANCE = 2e-3  # Both sides compute in float32, and differ only in the order of their sums.


class Episode:
    """Two questions, each with its tool loop. `on_text` is awaited for each piece of streamed text."""

    def __init__(self, url, session):
        self.session, self.messages, self.turns, self.calls = session, [], 0, 0
        headers = {"X-Session-ID": session}
        self.settings = {"api_key": "none", "timeout": None, "max_retries": 0, "default_headers": headers}
        self.url = url

    async def run(self, on_text=None):
        for city in CITIES:
            self.messages.append({"role": "user", "content": f"What is the weather in {city}?"})
            while self.turns < MOST_TURNS and await self.step(on_text):
                self.calls += 1

    @staticmethod
    def weather(arguments):
        return json.dumps({"asked": str(arguments), "celsius": -7, "sky": "snow", "wind": "strong"})


class OpenAiEpisode(Episode):
    async def step(self, on_text, temperature=1, **more):
        self.turns += 1
        async with (
            openai.AsyncOpenAI(base_url=f"{self.url}/v1", **self.settings) as client,
            client.chat.completions.stream(
                model="m",
                messages=self.messages,
                tools=[{"type": "function", "function": TOOL | {"parameters": CITY}}],
                temperature=temperature,
                max_tokens=MAX_TOKENS,
                **more,
            ) as stream,
        ):
            async for event in stream:
                if on_text and event.type == "content.delta" and event.delta:
                    await on_text()
            [choice] = stream.current_completion_snapshot.choices
        assert choice.logprobs is None
        calls = choice.message.tool_calls or ()
        self.messages.append(choice.message)
        self.messages += [
            {"role": "tool", "tool_call_id": one.id, "content": self.weather(one.function.arguments)}
            for one in calls
        ]
        return calls


class AnthropicEpisode(Episode):
    async def step(self, on_text):
        self.turns += 1
        async with anthropic.AsyncAnthropic(base_url=self.url, **self.settings) as client:
            message = await client.messages.create(
                model="m",
                messages=self.messages,
                tools=[TOOL | {"input_schema": CITY}],
                max_tokens=MAX_TOKENS,
                extra_body={"temperature": 1},
            )
        self.messages.append({"role": "assistant", "content": message.content})
        results = [
            {"type": "tool_result", "tool_use_id": one.id, "content": self.weather(one.input)}
            for one in message.content
            if one.type == "tool_use"
        ]
        self.messages += [{"role": "user", "content": results}] if results else []
        return results


def add_embedded(fleet, role, name):
    """Returns a function that kills it."""
    fleet.shims[name] = f"127.0.0.1:{(port := free_port())}"
    return fleet.processes.start(role, "--model", fleet.folder, "--port", port, "--dtype", "float32").kill


def add_vllm(fleet, role, name):
    kill = fleet.add_engine(role, name)
    fleet.add_shim(role, fleet.engines[name], name)
    return kill


async def workers(url):
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {ADMIN_KEY}"}) as http,
        http.get(f"{url}/admin/workers") as response,
    ):
        return (await response.json())["workers"]


@contextlib.asynccontextmanager
async def two_decodes(add, model, *flags):
    """Gives the URL, and a function that kills the busy decode worker once a third piece of text has come."""
    async with Fleet(Vllm("http", "--max-model-len 2048"), model) as fleet:
        add(fleet, "prefill", "prefill")
        kills = {name: add(fleet, "decode", name) for name in ("decode", "spare")}
        spare = fleet.shims.pop("spare")
        by_address = {spare: kills["spare"], fleet.shims["decode"]: kills["decode"]}
        url = await fleet.add_router("--admin-key", ADMIN_KEY, "--decode", spare, *flags, **fleet.shims)
        while any(one["state"] != "ready" for one in await workers(url)):
            await asyncio.sleep(1)
        pieces = 0

        async def kill_once():
            nonlocal pieces
            if (pieces := pieces + 1) == 3:
                [busy] = [one for one in await workers(url) if one["role"] == "decode" and one["active"]]
                by_address[busy["address"]]()

        yield url, kill_once


@pytest.fixture(scope="module")
def model():
    return granite_folder()


@pytest.fixture(scope="module", params=[add_embedded, add_vllm], ids=["embedded", "vllm"])
async def run(request, model, tmp_path_factory):
    """The folder of a run, and its episodes."""
    folder = tmp_path_factory.mktemp("run")
    flags = "--rollouts", folder / "turns", "--capture", folder / "captures", "--capture-keep", "all"
    async with two_decodes(request.param, model, *flags) as (url, kill_once):
        await (killed := OpenAiEpisode(url, "killed")).run(kill_once)
        kinds = [OpenAiEpisode, AnthropicEpisode] * 2
        others = [kind(url, f"{kind.__name__}-{number}") for number, kind in enumerate(kinds)]
        await asyncio.gather(*(one.run() for one in others))
        for session, more in {"cool": {"temperature": 0.6}, "forced": {"tool_choice": "required"}}.items():
            episode = OpenAiEpisode(url, session)
            episode.messages.append({"role": "user", "content": "Say hello to Oslo."})
            await episode.step(None, **more)
        done = await asyncio.to_thread(thinkrelay, "rollouts", folder / "turns", "-o", folder / "all.jsonl")
        assert done.returncode == 0, done.stderr
    return folder, [killed, *others]


@pytest.fixture(scope="module")
def samples(run):
    folder = run[0]
    return datasets.load_dataset("json", data_files=str(folder / "all.jsonl"), cache_dir=folder)["train"]


def test_each_episode_is_one_sample_of_all_its_turns(run, samples):
    for episode in run[1]:
        [sample] = [one for one in samples if one["session"] == episode.session]
        assert len(sample["turns"]) == episode.turns
        assert sample["status"] == "whole" or episode.turns == MOST_TURNS
    for kind in (OpenAiEpisode, AnthropicEpisode):
        assert any(one.calls for one in run[1] if isinstance(one, kind))


def test_a_killed_worker_s_answer_was_resumed_in_its_middle(run, samples):
    [sample] = [one for one in samples if one["session"] == "killed"]
    requests = [json.loads(file.read_text())["request"] for file in (run[0] / "captures").iterdir()]
    [resumed] = [one for one in requests if len(one["attempts"]) > 1]
    assert resumed["id"] in [one["request_id"] for one in sample["turns"]]
    assert resumed["attempts"][-1]["position"] >= 3


def test_one_forward_pass_gives_the_recorded_logprobs(model, samples):
    policy = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    for sample in samples:
        ids = torch.tensor(sample["input_ids"])
        with torch.inference_mode():
            logits = policy(ids[None], use_cache=False).logits[0, :-1]
        own = [0.0, *logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0].tolist()]
        excess = torch.tensor(masked(sample, "logprobs")) - torch.tensor(masked(sample | {"own": own}, "own"))
        print(f"{sample['session']}: {len(excess)} tokens, off by at most {excess.abs().max():.1e}")
        if sample["turns"][0]["grammar"] and "embedded" not in sample["turns"][0]["engine"]:
            assert excess.min() > -TOLERANCE and excess.max() > TOLERANCE  # It has left out the other tokens.
        else:
            assert excess.abs().max() < TOLERANCE
