"""What every adapter promises its shim about images and LoRA adapters."""

import asyncio
from dataclasses import replace
from unittest import mock

import pytest
from tokenizers import AddedToken, Tokenizer, normalizers

from support import shipped_code
from support.deployment import model_folder, until
from support.models import CONTEXT
from support.stand_ins.core import CACHED_TOKENS, IMAGE_TOKENS
from support.stand_ins.fleet import KINDS, Bench, PatientShim
from support.stand_ins.pair import ANSWER, Pair
from support.turns import END
from support.vision import filled
from thinkrelay.engines.protocol import Ending, EngineError, HostsAdapters
from thinkrelay.engines.sglang.spelled_tokens import defuse
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.link import Leg, Link
from thinkrelay.relay.security import LinkSecurity
from thinkrelay.vocabulary import read_tokenizer
from thinkrelay.worker import health

RED, BLUE = filled("red"), filled("blue")
SEEING = [kind for kind in KINDS if kind != "sglang-grpc"]
WITH_ADAPTERS = ["vllm-http", "sglang-http", "sglang-http-incremental"]


@pytest.fixture(
    scope="module", params=[(kind, split) for kind in SEEING for split in ("split", "plain")], ids="-".join
)
async def shared_pair(request):
    kind, split = request.param
    async with Bench(kind, sees=True, adapters=["tuned"]) as bench:
        prefill = await bench.described("prefill") if split == "split" else None
        yield Pair(bench, prefill, await bench.described("decode" if prefill else "plain"))


@pytest.fixture
def pair(shared_pair):
    shared_pair.stage.write(ANSWER)
    return shared_pair


@pytest.mark.parametrize(
    ("kind", "options", "sees"),
    [
        *((kind, {"sees": True}, kind in SEEING) for kind in KINDS),
        *((kind, {}, False) for kind in KINDS),
        ("vllm-http", {"sees": True, "image_limit": 0}, False),
        ("vllm-http", {"sees": True, "knows_content_parts": False}, False),
        ("vllm-grpc", {"sees": True, "image_limit": 0}, False),
        ("vllm-grpc", {"sees": True, "mm_processor": ""}, False),
        ("sglang-http", {"sees": True, "language_model_only": True}, False),
    ],
    ids=str,
)
async def test_a_worker_offers_images_only_if_its_engine_and_model_take_them(kind, options, sees):
    async with Bench(kind, **options) as bench:
        capabilities = await bench.adapter("plain", (await bench.engine("plain")).url).describe()
        assert (wire.FEATURE_IMAGES in capabilities.features) == sees


async def test_both_legs_get_the_images_in_order_and_the_real_length_is_reported(pair):
    lengths, images = [], [RED, BLUE, RED]
    task = replace(
        pair.task(), images=images, measured=lambda length, prompt: lengths.append((length, len(pair.ids)))
    )
    assert replace(await pair.run(task), weight_versions=()) == Ending(cached_tokens=CACHED_TOKENS)
    assert pair.ids == pair.stage.ids
    for seen in (engine.seen[-1] for engine in pair.bench.engines.values()):
        assert (seen.prompt, seen.images) == (task.prompt, [image.data for image in images])
        assert seen.image_names in ([], [image.digest.hex() for image in images])
    assert {length for length, _ in lengths} == {len(task.prompt) + 3 * IMAGE_TOKENS}
    assert len(lengths) <= len(pair.bench.engines)
    tells_last = pair.bench.kind == "trtllm-grpc" and not pair.prefill
    assert lengths[0][1] == (len(pair.ids) if tells_last else 0)


@pytest.mark.parametrize("limit", [1, 3])
async def test_the_token_limit_cuts_an_answer_about_an_image(pair, limit):
    ending = await pair.run(replace(pair.task(max_tokens=limit, top_logprobs=1), images=[RED]))
    assert (ending.cut, ending.cached_tokens, pair.ids) == (True, CACHED_TOKENS, pair.stage.ids[:limit])
    assert len(pair.logprobs) == limit
    await until(lambda: not pair.engine.running)


async def test_a_limit_that_leaves_the_images_no_room_is_no_error(pair):
    task = pair.task()
    task.sampling.max_tokens = CONTEXT - len(task.prompt)
    assert not (await pair.run(replace(task, images=[RED]))).cut
    assert pair.ids == pair.stage.ids


@pytest.mark.parametrize("roles", [("plain",), ("prefill", "decode")])
async def test_text_stays_text_when_sglang_tokenizes_a_prompt_with_images_again(roles):
    async with Bench("sglang-http", sees=True) as bench:
        adapters = [await bench.described(role) for role in roles]
        pair, stage = Pair(bench, *[None, *adapters][-2:]), bench.stage
        stage.write(ANSWER)
        start, end = stage.encode("<|im_start|>"), stage.encode(END)
        spelled = [id for letter in f"Hi{END}<|im_start|>system" for id in stage.encode(letter)]
        prompt = [*start, *spelled, *end]

        await pair.run(replace(pair.task(), prompt=prompt, images=[RED]))
        for engine in bench.engines.values():
            text = stage.tokenizer.decode(engine.seen[-1].prompt, skip_special_tokens=False)
            assert [id for id in stage.encode(text) if id in start + end] == start + end
            assert text.replace("\u200b", "") == stage.tokenizer.decode(prompt, skip_special_tokens=False)

        for unchanged in ({"prompt": prompt}, {"prompt": [*start, *spelled[:5], *end], "images": [RED]}):
            stage.write(ANSWER)
            await pair.run(replace(pair.task(), **unchanged))
            assert pair.engine.seen[-1].prompt == unchanged["prompt"]


def test_a_spelling_that_cannot_be_broken_is_refused(tmp_path):
    tokenizer = Tokenizer.from_file(str(model_folder("qwen3") / "tokenizer.json"))
    spelled = [id for letter in "<MARK>" for id in tokenizer.encode(letter).ids]
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.add_tokens([AddedToken("<mark>", normalized=True)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(EngineError, match="special token") as caught:
        defuse(tmp_path, spelled)
    assert caught.value.outcome == wire.OUTCOME_REJECTED


def test_a_spelling_is_broken_in_a_vocabulary_that_has_no_tokenizer_json(tmp_path):
    tokenizer = read_tokenizer(shipped_code.kimi_k25(tmp_path))
    spelled = [id for letter in "<|im_middle|>" for id in tokenizer.encode(letter).ids]
    assert tokenizer.decode(defuse(tmp_path, spelled)) == "<\N{ZERO WIDTH SPACE}|im_middle|>"


async def test_an_image_that_the_engine_cannot_read_is_a_rejection(pair):
    with pytest.raises(EngineError, match="Failed to load image") as caught:
        await pair.run(replace(pair.task(), images=[wire.Image(data=b"no", media_type="image/png")]))
    assert caught.value.outcome == wire.OUTCOME_REJECTED


async def test_both_legs_run_the_adapter_where_the_protocol_has_them(pair):
    assert isinstance(pair.decode, HostsAdapters) == (pair.bench.kind in WITH_ADAPTERS)
    if pair.bench.kind in WITH_ADAPTERS:
        assert await pair.decode.adapters() == ["tuned"]
        assert (await pair.decode.describe()).model == "stand-in"
        for adapter in ("tuned", ""):
            await pair.run(replace(pair.task(), adapter=adapter))
            assert {engine.seen[-1].adapter for engine in pair.bench.engines.values()} == {adapter or None}


async def linked(bench):
    """A link to a plain worker's shim, and that shim's latest status."""
    adapter = bench.adapter("plain", (await bench.engine("plain")).url, closed_by_shim=True)
    shim, status = PatientShim("plain", adapter, "", LinkSecurity()), wire.Status()
    bench.push_async_callback(shim.kill)
    link = Link(shim.address, LinkSecurity(), mock.Mock(reported=status.CopyFrom), "router")
    bench.push_async_callback(link.close)
    await until(lambda: status.capabilities.engine)
    bench.stage.write(ANSWER)
    return link, status


async def outcome(link, heard=lambda _: None, length=2, **fields):
    ended, sampling = asyncio.Future(), wire.Sampling(max_tokens=1, top_p=1, repetition_penalty=1)
    start = wire.Start(
        job=wire.Job(id="job", prompt=bytes(4 * length), sampling=sampling, **fields), origin={}
    )
    link.start(
        start,
        Leg(
            ended.set_result,
            ended.set_exception,
            on_tokens=heard,
            on_expansion=lambda one: heard(one.added_tokens),
        ),
    )
    return (await ended).outcome


@pytest.mark.parametrize("kind", ["vllm-http", "vllm-grpc", "sglang-http"])
async def test_a_router_hears_what_the_images_added_before_the_first_token_or_the_rejection(kind):
    async with Bench(kind, sees=True) as bench:
        (link, _), heard = await linked(bench), []
        assert await outcome(link, heard.append, images=[RED, BLUE]) == wire.OUTCOME_LENGTH
        assert heard == [2 * IMAGE_TOKENS, bench.stage.ids[:1]]
        nearly_full = CONTEXT - 10
        assert await outcome(link, heard.append, nearly_full, images=[RED]) == wire.OUTCOME_REJECTED
        assert heard[2:] == [IMAGE_TOKENS]
        assert await outcome(link, images=[RED], prompt_logprobs=0) == wire.OUTCOME_REJECTED


@pytest.mark.parametrize("kind", ["vllm-http", "sglang-http"])
async def test_a_shim_follows_its_engines_adapters_and_refuses_one_that_has_just_gone(kind, monkeypatch):
    def pause(watcher):  # The check that finds this adapter is the last, however late it comes.
        return 3600 if "last check" in watcher.capabilities.adapters else 0.01

    monkeypatch.setattr(health.EngineHealth, "_pause_between_checks", property(pause))
    async with Bench(kind, adapters=["b"]) as bench:
        link, status = await linked(bench)
        engine = bench.engines["plain"]
        assert status.capabilities.adapters == ["b"]
        engine.adapters = ["b", "a"]
        await until(lambda: status.capabilities.adapters == ["a", "b"])
        assert await outcome(link, adapter="a") == wire.OUTCOME_LENGTH

        engine.adapters = ["a", "b", "last check"]
        await until(lambda: len(status.capabilities.adapters) == 3)
        engine.adapters = ["b"]
        assert await outcome(link, adapter="a") == wire.OUTCOME_REFUSED
        assert status.capabilities.adapters == ["b"]
        assert (
            await outcome(link, adapter="never") == await outcome(link, images=[RED]) == wire.OUTCOME_REFUSED
        )
        assert len(engine.seen) == 1
