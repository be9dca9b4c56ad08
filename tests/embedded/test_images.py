"""Images on models of each kind, held against what transformers itself writes."""

import asyncio
import contextlib
import dataclasses
import random
from types import SimpleNamespace

import PIL.Image
import pytest
from embedded import tiny, tiny_vision

from support.vision import carried, filled
from thinkrelay.engines.embedded import vision
from thinkrelay.engines.embedded.vision import find_processor
from thinkrelay.engines.protocol import EngineError
from thinkrelay.proto import relay_pb2 as wire

COUNT = 8
ROLES = (wire.ROLE_PLAIN, wire.ROLE_PREFILL, wire.ROLE_DECODE)


def noise(seed, size):
    return PIL.Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))


WIDE, OTHER, TALL = noise(1, (160, 64)), noise(2, (160, 64)), noise(3, (64, 128))


@contextlib.asynccontextmanager
async def serving(folder, architecture):
    model, placeholder = tiny_vision.build(folder, architecture)
    processor = find_processor(folder)._processor

    def task(text, *images, **settings):
        prompt = processor.tokenizer.encode(text.replace("@", placeholder))
        return tiny.task(prompt, images=images, **{"max_tokens": COUNT, "ignore_eos": True} | settings)

    def expected(text, *pictures):
        """transformers is given the whole text and all the images at once."""
        inputs = processor(text=text.replace("@", placeholder), images=pictures or None, return_tensors="pt")
        length = inputs["input_ids"].shape[1]
        output = model.generate(
            **inputs.to(model.device), max_new_tokens=COUNT, do_sample=False, eos_token_id=None
        )
        return output[0, length:].tolist(), length

    async with contextlib.AsyncExitStack() as stack:
        plain, *pair = [await stack.enter_async_context(tiny.running(folder, role)) for role in ROLES]
        yield SimpleNamespace(plain=plain, pair=pair, task=task, expected=expected)


@pytest.fixture(scope="module")
async def seeing(tmp_path_factory):
    async with serving(tmp_path_factory.mktemp("idefics3"), "idefics3") as served:
        yield served


@pytest.mark.parametrize("architecture", tiny_vision.ARCHITECTURES)
async def test_greedy_output_is_transformers_own_alone_in_a_batch_and_across_a_pair(tmp_path, architecture):
    cases = [
        ("See @ here", WIDE),
        ("See @ here", OTHER),
        ("No picture",),
        (f"{'Long. ' * 41}@ and @,@{' tail' * 54}", TALL, WIDE, TALL),  # across the edges of chunks
    ]
    async with serving(tmp_path, architecture) as served:
        assert wire.FEATURE_IMAGES in (await served.plain.describe()).features
        answers, lengths = zip(*(served.expected(*case) for case in cases), strict=True)
        assert answers[0] != answers[1]
        for run in (
            lambda task: tiny.generate(served.plain, task),
            lambda task: tiny.relay(served.pair, task),
        ):
            measured = [[] for _ in cases]
            tasks = [
                served.task(text, *map(carried, pictures), measured=told.append)
                for (text, *pictures), told in zip(cases, measured, strict=True)
            ]
            assert tuple(answer.tokens for answer in await asyncio.gather(*map(run, tasks))) == answers
            assert measured == [[lengths[0]], [lengths[1]], [], [lengths[3]]]


async def test_a_text_model_takes_no_images_nor_does_one_without_its_processor(plain, tmp_path):
    model, _ = tiny_vision.build(tmp_path, "qwen3_5")
    (tmp_path / "preprocessor_config.json").unlink()
    async with tiny.running(tmp_path, wire.ROLE_PLAIN) as blind:
        assert (await tiny.generate(blind, tiny.task())).tokens == tiny.greedy(model, tiny.ids("Hello"), 16)
        for engine in (plain, blind):
            assert wire.FEATURE_IMAGES not in (await engine.describe()).features


async def test_an_image_is_read_as_a_viewer_shows_it(seeing):
    async def answer(image):
        return (await tiny.generate(seeing.plain, seeing.task("@?", image, top_logprobs=0))).logprobs

    exif = PIL.Image.Exif()
    exif[0x0112] = 3  # upside down
    assert await answer(carried(WIDE.rotate(180), exif=exif)) == await answer(carried(WIDE))
    white = await answer(filled("white"))
    assert await answer(carried(PIL.Image.new("RGBA", (64, 48)))) == white != await answer(filled("black"))
    for image in (filled("white", kind="GIF"), filled("white", kind="JPEG"), filled("white", kind="WEBP")):
        assert await answer(image) == white
    for size in ((1, 1), (3, 200)):
        assert len(await answer(filled("red", size))) == COUNT


async def test_an_image_is_encoded_once_for_each_salt_while_it_is_remembered(seeing, monkeypatch):
    network, calls = (await seeing.plain._stepper()).model._network, []
    image = carried(noise(4, (40, 40)))

    async def encodings(**settings):
        await tiny.generate(seeing.plain, seeing.task("@@", image, image, **settings))
        return len(calls)

    with network.model.vision_model.register_forward_hook(lambda *_: calls.append(None)):
        assert [await encodings(), await encodings(), await encodings(cache_salt="other")] == [1, 1, 2]
        monkeypatch.setattr(vision, "REMEMBERED_BYTES", 0)
        assert [await encodings(), await encodings()] == [2, 3]


async def test_images_use_up_the_context(seeing):
    image = carried(WIDE)
    text = "@" + "x" * (1024 - 3 - seeing.expected("@", WIDE)[1])
    task = seeing.task(text, image)
    for answer in (await tiny.generate(seeing.plain, task), await tiny.relay(seeing.pair, task)):
        assert (len(answer.tokens), answer.cut) == (3, True)
    for bad, reason in [
        (seeing.task(text + "xxx", image), "has 1024 tokens and fills the context"),
        (dataclasses.replace(task, images=[image, image]), "1 placeholders for 2 images"),
        (seeing.task("@@", image, wire.Image(data=image.data[:200])), "cannot take image 2"),
    ]:
        with pytest.raises(EngineError, match=reason) as failure:
            await tiny.generate(seeing.plain, bad)
        assert failure.value.outcome == wire.OUTCOME_REJECTED
        assert failure.value.prompt_length == (1024 if "context" in reason else 0)
