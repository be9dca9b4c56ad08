"""SmolVLM on a real vLLM pair: images over both transports, and a LoRA adapter over HTTP."""

import asyncio

import pytest

from support.deployment import Reply
from support.real_engines.fleet import serve_pair
from support.real_engines.lora import generate_adapter
from support.real_engines.vllm import Vllm
from support.token_routes import VLLM, send
from support.vision import QUESTION, chat_parts, data_url, filled, quick_smolvlm

pytestmark = pytest.mark.timeout(1200)

IMAGE_TOKENS = 67
_FLAGS = "--reasoning-parser= --limit-mm-per-prompt.image 2 --skip-mm-profiling"
ENGINES = [Vllm("http", f"{_FLAGS} --enable-lora"), Vllm("grpc", f"{_FLAGS} --mm-processor inprocess")]
# It fills a block on each side of the image, so that the prefix cache could mix two images up.
FILLER = [{"type": "text", "text": "Look closely at the picture. " * 25}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return quick_smolvlm(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module", params=ENGINES, ids=lambda engine: engine.scheme)
async def fleet(request, folder):
    async with serve_pair(request.param, folder) as fleet:
        yield fleet


def only_over_http(fleet, reason):
    if fleet.engine.scheme != "http":
        pytest.skip(reason)


async def test_red_or_blue(fleet):
    for colour, other in (("red", "blue"), ("blue", "red")):
        reply = await fleet.chat(chat_parts(filled(colour)), max_tokens=12)
        said = reply.summary[1].lower()
        assert colour in said and other not in said
    text_alone = await fleet.chat(QUESTION, max_tokens=1)
    assert reply.usage["prompt_tokens"] == text_alone.usage["prompt_tokens"] + IMAGE_TOKENS


async def test_the_cache_serves_an_image_again_and_never_in_the_place_of_another(fleet):
    cached = []
    for colour in ("red", "blue", "red"):
        image, question = chat_parts(filled(colour))
        reply = await fleet.chat([*FILLER, image, *FILLER, question], max_tokens=12)
        assert colour in reply.summary[1].lower()
        cached.append(reply.usage["prompt_tokens_details"]["cached_tokens"] // fleet.engine.block_tokens)
    assert cached == [0, 1, 2]


@pytest.mark.parametrize("stream", [False, True])
async def test_the_token_route_tells_of_an_image_as_one_engine_does(fleet, stream):
    only_over_http(fleet, "vLLM's gRPC protocol does not return a prompt")
    messages = [{"role": "user", "content": chat_parts(filled("red"))}]
    _, (rendered,) = await send(fleet.http, f"{fleet.url}/tokenize", messages=messages)
    body = {
        "token_ids": rendered["tokens"],
        "content_parts": [{"type": "image_url", "url": data_url(filled("red"))}],
        "sampling_params": {"temperature": 0, "max_tokens": 6},
        "return_token_ids": True,
    }
    _, (direct,) = await send(fleet.http, fleet.engines["prefill"] + VLLM, **body)
    _, ours = await send(fleet.http, fleet.url + VLLM, **body, stream=stream)
    assert len(direct["prompt_token_ids"]) > len(rendered["tokens"])
    assert all(ours[0][name] == direct[name] for name in ("prompt_token_ids", "mm_placeholders"))
    written = [token for chunk in ours for token in chunk["choices"][0]["token_ids"]]
    assert written == direct["choices"][0]["token_ids"]


async def test_a_prompt_that_its_images_make_too_long_exceeds_the_context(fleet):
    reply = await fleet.chat(chat_parts(filled("red"), "word " * 980))
    assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")


async def test_an_adapter_changes_its_own_answers_from_loading_to_unloading(fleet, tmp_path):
    only_over_http(fleet, "vLLM's gRPC protocol has no adapters")

    async def everywhere(action, listed):
        adapter = {"lora_name": "tuned", "lora_path": str(tmp_path)}
        for role in ("prefill", "decode"):
            async with fleet.http.post(
                f"{fleet.engines[role]}/v1/{action}_lora_adapter", json=adapter
            ) as done:
                assert done.status == 200, await done.text()
        async with asyncio.timeout(30):
            while (await fleet.chat("Hi", model="tuned", max_tokens=1)).status != (200 if listed else 404):
                await asyncio.sleep(0.2)

    async def answer(model):
        question = "Look closely at the sea. " * 25 + "What is the capital of Italy?"  # more than one block
        reply = await fleet.chat(question, model=model, max_tokens=8)
        return reply.summary[1], reply.usage["prompt_tokens_details"]["cached_tokens"]

    generate_adapter(fleet.folder, tmp_path)
    base, _ = await answer("m")
    await everywhere("load", listed=True)
    tuned, cached = await answer("tuned")
    assert tuned != base and not cached
    assert [(await answer(model))[0] for model in ("m", "tuned")] == [base, tuned]
    await everywhere("unload", listed=False)
    assert (await answer("m"))[0] == base


async def test_an_answer_about_an_image_goes_on_though_decode_is_killed(fleet):
    only_over_http(fleet, "a resume is the same request on either transport")
    kill = fleet.add_engine("decode", "doomed")
    fleet.add_shim("decode", fleet.engines["doomed"], "doomed")
    url = await fleet.add_router(
        "--admin-key", "k", prefill=fleet.shims["prefill"], decode=fleet.shims["doomed"]
    )
    # The answer comes to the colour only after several words.
    question = chat_parts(filled("blue"), "Describe the color of this image in a full sentence.")
    asked = {"max_tokens": 24}
    streamed = {"stream": True, "stream_options": {"include_usage": True}, "explain": True}
    async with fleet.post(question, url, **asked, **streamed) as response:
        read = b""
        while not any(one.content for one in Reply(200, response.headers, read).choices.values()):
            assert not response.content.at_eof(), read
            read += await response.content.readline()
        kill()
        survivor = {"address": fleet.shims["decode"], "role": "decode"}
        async with fleet.http.post(
            f"{url}/admin/workers", json=survivor, headers={"x-api-key": "k"}
        ) as added:
            assert added.status == 201
        reply = Reply(response.status, response.headers, read + await response.read())
    killed, *_ = reply.explain["choices"][0]["attempts"]
    assert killed["outcome"] == "crashed"
    undisturbed = await fleet.chat(question, **asked)
    assert reply.summary == undisturbed.summary
    assert "blue" in reply.summary[1] and b"blue" not in read
    assert reply.usage["prompt_tokens"] == undisturbed.usage["prompt_tokens"]
