"""A trainer before a real vLLM pair. `make test-trainers` runs this."""

import asyncio
import json

import openai
import pytest
import transformers
from renderers import create_renderer
from renderers.client import generate as trainers_generate

from support.real_engines.fleet import serve_pair
from support.real_engines.model import download
from support.real_engines.vllm import Vllm
from support.token_routes import ROUTES, VLLM, generate, send

pytestmark = pytest.mark.timeout(1200)

MESSAGES = [{"role": "user", "content": "Tell me a story about the sea."}]
LONG = {"max_tokens": 120, "ignore_eos": True}


class TrainedVllm(Vllm):
    def environment(self):
        return super().environment() | {"VLLM_SERVER_DEV_MODE": "1"}


@pytest.fixture(scope="module")
async def fleet():
    async with serve_pair(TrainedVllm("http", "--reasoning-parser="), download()) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def renderer(fleet):
    return create_renderer(transformers.AutoTokenizer.from_pretrained(fleet.folder))


@pytest.fixture(scope="module")
def prompt(renderer):
    return renderer.render_ids(MESSAGES, add_generation_prompt=True)


def close_to(logprobs):
    """A pair adds its floats in another order than one engine does."""
    return pytest.approx(logprobs, abs=1e-3)


async def test_a_trainers_client_gets_what_one_engine_gives(fleet, renderer):
    sent = []

    async def note(request):
        sent.append(request)

    http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [note]})
    async with openai.AsyncOpenAI(base_url=f"{fleet.url}/v1", api_key="none", http_client=http) as client:
        for seed in range(3):
            ours = await trainers_generate(
                client=client,
                renderer=renderer,
                messages=MESSAGES,
                model="m",
                sampling_params={"seed": seed, "max_tokens": 24},
                cache_salt=f"policy{seed}",
                extra_headers={"X-Session-ID": f"rollout{seed}"},
            )
            # The client needs a `token` in each logprob, which vLLM 0.32 lacks, so only its body goes there.
            body = json.loads(sent[-1].content) | {"model": None}
            _, (direct,) = await send(fleet.http, fleet.engines["prefill"] + VLLM, **body)
            (choice,) = direct["choices"]
            assert ours["completion_ids"] == choice["token_ids"] and len(choice["token_ids"]) > 8
            assert ours["completion_logprobs"] == close_to(
                [one["logprob"] for one in choice["logprobs"]["content"]]
            )
            assert ours["finish_reason"] == choice["finish_reason"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ROUTES)
async def test_each_route_gives_what_one_engine_gives(fleet, prompt, route, stream):
    sampling = {"seed": 7, "max_tokens": 16}
    direct = await generate(fleet.http, fleet.engines["prefill"], VLLM, prompt, **sampling)
    ours = await generate(fleet.http, fleet.url, route, prompt, stream, **sampling)
    assert (ours.ids, ours.reason, ours.spans) == (direct.ids, direct.reason, direct.spans)
    assert ours.logprobs == close_to(direct.logprobs)


async def test_the_prompts_logprobs_are_one_engines(fleet, prompt):
    async def scores(url):
        sampling = {"prompt_logprobs": 2, "max_tokens": 2}
        _, (body,) = await send(fleet.http, url + VLLM, token_ids=prompt, sampling_params=sampling)
        positions = enumerate(body["prompt_logprobs"][1:])
        return {(at, token): one["logprob"] for at, position in positions for token, one in position.items()}

    direct = await scores(fleet.engines["prefill"])
    assert await scores(fleet.url) == close_to(direct) and len(direct) >= 2 * (len(prompt) - 1)


async def test_a_bad_word_is_never_written(fleet):
    question, word = "What is the capital of France?", "Paris"
    assert word in (await fleet.chat(question, max_tokens=12)).summary[1]
    assert word not in (await fleet.chat(question, max_tokens=12, bad_words=[word])).summary[1]


async def tell_engines(fleet, path, **body):
    for role in ("decode", "prefill"):
        async with fleet.http.post(fleet.engines[role] + path, json=body) as response:
            assert response.status == 200, await response.text()


async def metric(fleet, url, name):
    async with fleet.http.get(f"{url}/metrics") as response:
        lines = (await response.text()).splitlines()
    return sum(
        float(line.rpartition(" ")[2]) for line in lines if line.startswith(name[0]) and name[1] in line
    )


async def until_metric(fleet, url, name, least):
    async with asyncio.timeout(120):
        while await metric(fleet, url, name) < least:
            await asyncio.sleep(0.05)


async def updated_under(fleet, answer, mode, version):
    """Once decode has written a little of the answer, update both engines as a trainer does."""
    decode, written = fleet.engines["decode"], ("vllm:generation_tokens_total", "")
    before = await metric(fleet, decode, written)
    running = asyncio.create_task(answer)
    await until_metric(fleet, decode, written, before + 5)
    await tell_engines(fleet, f"/pause?mode={mode}")
    await until_metric(fleet, fleet.url, ("thinkrelay_workers", 'state="paused"'), 2)
    await tell_engines(fleet, "/update_weight_version", new_version=version)
    await tell_engines(fleet, "/resume")
    return await running


@pytest.mark.parametrize("route", ROUTES)
async def test_a_pause_with_a_new_version_gives_two_spans(fleet, prompt, route):
    old = (await generate(fleet.http, fleet.url, route, prompt, max_tokens=1)).spans[0][0]
    answer = await updated_under(
        fleet, generate(fleet.http, fleet.url, route, prompt, **LONG), "keep", f"{old}+"
    )
    seam = answer.spans[0][2]
    assert answer.spans == [(old, 0, seam), (f"{old}+", seam, LONG["max_tokens"])] and seam >= 5
    assert (len(answer.ids), answer.reason) == (LONG["max_tokens"], "length")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ROUTES)
async def test_an_abort_gives_abort(fleet, prompt, route, stream):
    old = (await generate(fleet.http, fleet.url, route, prompt, max_tokens=1)).spans[0][0]
    asked = generate(fleet.http, fleet.url, route, prompt, stream, **LONG)
    answer = await updated_under(fleet, asked, "abort", f"{old}+")
    assert answer.reason == "abort" and 5 <= len(answer.ids) == len(answer.logprobs) < LONG["max_tokens"]
    assert answer.spans == [(old, 0, len(answer.ids))]


async def test_chat_goes_on_after_an_abort_and_shows_the_seam(fleet):
    asked = fleet.chat(MESSAGES[0]["content"], stream=True, explain=True, **LONG)
    reply = await updated_under(fleet, asked, "abort", "last")
    (choice,) = reply.explain["choices"]
    assert reply.summary[-1] == ["length"] and choice["attempts"][0]["outcome"] == "aborted"
    old, new = choice["weight_versions"]
    assert old["end"] == choice["attempts"][-1]["position"]
    assert new == {"version": "last", "start": old["end"], "end": LONG["max_tokens"]}
