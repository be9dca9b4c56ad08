"""Stored responses, through the official SDK."""

import asyncio
import contextlib
import json
import logging
import re
import signal

import click
import openai
import pytest
from openai.types.responses import ResponseItemList

from support.agent_apis import last_prompt, post, respond
from support.deployment import MODEL, deploy, until
from support.scripted import fail_at
from support.seeing import RESPONSES, SEEING, picture
from support.seeing import body as showing
from support.turns import END, SCHEMA, turn
from support.valkey import PASSWORD, running_valkey
from thinkrelay.cli.store_flags import store_config
from thinkrelay.router.limits import Limits
from thinkrelay.router.store import valkey as backend
from thinkrelay.router.store.interface import StoreConfig
from thinkrelay.router.turns import valkey as shared_turns

TOOLS = [{"type": "function", "name": "note", "parameters": SCHEMA, "strict": False}]
ASK = {"role": "user", "content": "Hello"}


def client(url, key="none"):
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def result(call):
    return {"type": "function_call_output", "call_id": call["call_id"], "output": "saved"}


async def say(gpt, text, after=None, **body):
    return await gpt.responses.create(
        model=MODEL, input=text, previous_response_id=after and after.id, **body
    )


async def not_found(request):
    with pytest.raises(openai.NotFoundError) as refusal:
        await request
    return refusal.value


@pytest.mark.parametrize("in_helper", [False, True])
async def test_a_chain_and_references_make_the_prompt_that_the_whole_history_would(
    d, stream, in_helper, monkeypatch
):
    if in_helper:
        monkeypatch.setattr("thinkrelay.router.pipeline.SHORT_BYTES", 0)
    d.write(turn())
    first = await respond(d, instructions="Old orders.", tools=TOOLS, stream=stream)
    thought, call = first["output"]
    assert first["store"] is True
    references = [{"type": "item_reference", "id": thought["id"]}, {"id": call["id"], "type": None}]
    d.write(f"Done.{END}")
    prompts, counts = [], []
    for body in (
        {"input": [ASK, thought, call, result(call)]},
        {"input": [result(call)], "previous_response_id": first["id"]},
        {"input": [ASK, *references, result(call)]},
    ):
        second = await respond(d, tools=TOOLS, stream=stream, **body)
        assert second["previous_response_id"] == body.get("previous_response_id")
        counts.append((await post(d, "/v1/responses/input_tokens", tools=TOOLS, **body))[1]["input_tokens"])
        prompts.append(last_prompt(d))
        await respond(d, instructions="New orders.", input="Thanks", previous_response_id=second["id"])
        prompts.append(last_prompt(d))
    assert prompts == prompts[:2] * 3 and counts == [second["usage"]["input_tokens"]] * 3
    assert turn() in prompts[0] and "Old orders." not in prompts[0]
    assert all(text in prompts[1] for text in ("New orders.", "Hello", "saved", "Done.", "Thanks"))


@pytest.mark.parametrize("status", ["completed", "incomplete", "failed"])
async def test_a_response_is_retrieved_as_it_ended(status):
    async with deploy() as d, client(d.url) as gpt:
        d.write(turn("A."), before_step=fail_at(40, times=99) if status == "failed" else None)
        most = 40 if status == "incomplete" else None
        final = await respond(d, tools=TOOLS, stream=True, metadata={"a": "b"}, max_output_tokens=most)
        assert (final["status"], final["store"]) == (status, True)
        assert (await gpt.responses.retrieve(final["id"])).to_dict() == final
        d.write(f"Hi{END}")
        assert (await respond(d, input="Go on", previous_response_id=final["id"]))["status"] == "completed"


async def test_what_is_deleted_or_unstored_is_never_silently_left_out(d, gpt):
    d.write(f"Hi{END}")
    first = await say(gpt, "One")
    second = await say(gpt, "Two", first)
    unstored = await say(gpt, "Three", second, store=False)
    assert unstored.store is False and "One" in last_prompt(d)
    await gpt.responses.delete(first.id)
    for lost in (first, unstored):
        await not_found(gpt.responses.retrieve(lost.id))
        await not_found(gpt.responses.delete(lost.id))
        await not_found(gpt.responses.input_items.list(lost.id))
        assert (await not_found(say(gpt, "More", lost))).code == "previous_response_not_found"
        assert (await not_found(say(gpt, [ASK, {"id": lost.output[0].id}]))).param == "input[1]"
    assert first.id in (await not_found(say(gpt, "More", second, stream=True))).message
    assert first.id in (await not_found(gpt.responses.input_items.list(second.id))).message
    assert (await gpt.responses.retrieve(second.id)).output_text == "Hi"
    own = second.output[0].id
    for wrong in ("msg_1", own + "7", own.replace("msg", "rs"), "a b\n"):
        assert (await not_found(say(gpt, [{"id": wrong}]))).code == "item_not_found"


async def test_input_items_are_listed_in_pages_and_can_be_referred_to(d, gpt):
    d.write(turn("A."))
    image = {"type": "input_image", "image_url": "data:,", "detail": "low"}
    given = [
        *({"role": "user", "content": f"Note {n}.", "id": "twice" if n < 2 else None} for n in range(21)),
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"role": "assistant", "content": "Looking."},
        {"type": "function_call", "call_id": "c", "name": "note", "arguments": {"n": 2**70}},
        {"type": "function_call_output", "call_id": "c", "output": [image]},
    ]
    first = await respond(d, input=given, tools=TOOLS, instructions="Orders.")
    second = await respond(d, input=[result(first["output"][1])], previous_response_id=first["id"])

    async with d.http.get(f"{d.url}/v1/responses/{second['id']}/input_items?order=asc&limit=100") as reply:
        ResponseItemList.model_validate(whole := await reply.json(), strict=True)
    items, ids = whole["data"], [item["id"] for item in whole["data"]]
    assert items[2]["content"] == [{"type": "input_text", "text": "Note 2."}]
    assert (json.loads(items[23]["arguments"]), items[24]["output"]) == ({"n": 2**70}, [image])
    assert items[25:27] == first["output"] and items[27]["output"] == "saved"
    assert ids[0] == "twice" and len(set(ids)) == 28

    listing = gpt.responses.input_items.list
    newest = await listing(second["id"])
    assert ([item.id for item in newest.data], newest.has_more) == (ids[:-21:-1], True)
    assert [item.id async for item in listing(second["id"], order="asc", limit=7)] == ids
    assert [item.id async for item in listing(second["id"], after=ids[9], limit=4)] == ids[8::-1]
    before = await listing(second["id"], order="asc", limit=2, extra_query={"before": ids[9]})
    assert [item.id for item in before.data] == ids[7:9]
    for name, value in {"limit": 101, "order": "up", "after": "msg_1"}.items():
        with pytest.raises(openai.BadRequestError) as refusal:
            await listing(second["id"], **{name: value})
        assert refusal.value.param == name

    await respond(d, input=[{"id": ids[5]}])
    assert "Note 5." in last_prompt(d) and "Note 4." not in last_prompt(d)


async def test_a_stored_input_keeps_its_images():
    red, blue = picture("red"), picture("blue")
    async with deploy(SEEING) as d:
        script = d.write(f"</think>Hi{END}")
        first = await respond(d, **showing(RESPONSES, ["See", red], ["Shot", blue]))
        await respond(d, input="And now?", previous_response_id=first["id"])
    assert [image.data for image in script.prefills[-1].images] == [red, blue]


async def test_stored_items_count_toward_the_limits_of_a_request_and_of_the_store():
    limits, store = Limits(body_bytes=8000), StoreConfig(most_bytes=2**20)
    async with deploy(limits=limits, response_store=store) as d, client(d.url) as gpt:
        d.write("word " * 300 + END)
        first = await say(gpt, "x " * 2000)
        for body in (
            {"input": "x " * 2000, "previous_response_id": first.id},
            {"input": [ASK, *[{"id": first.output[0].id}] * 10]},
        ):
            status, refusal = await post(d, "/v1/responses", **body)
            assert (status, refusal["error"]["code"]) == (413, "request_too_large")
        await d.add_router(response_store=StoreConfig(most_bytes=1000))
        for text in ("x " * 2000, "The answer does not fit."):
            assert (await respond(d, input=text, stream=True))["store"] is False
        async with d.http.get(f"{d.url}/metrics") as metrics:
            assert "thinkrelay_unstored_responses_total 2" in await metrics.text()


async def test_with_the_store_off_nothing_is_kept():
    async with deploy(response_store=None) as d, client(d.url) as gpt:
        d.write(f"Hi{END}")
        first = await say(gpt, "One", store=True)
        assert first.store is False
        await not_found(gpt.responses.retrieve(first.id))
        for body, field in [
            ({"input": "Two", "previous_response_id": first.id}, "previous_response_id"),
            ({"input": [{"id": first.output[0].id}]}, "input[0]"),
        ]:
            status, refusal = await post(d, "/v1/responses", **body)
            assert (status, refusal["error"]["param"]) == (400, field)
            assert "stores no responses" in refusal["error"]["message"]


@pytest.fixture
def valkey():
    with running_valkey() as server:
        yield server


async def test_a_conversation_moves_between_routers_and_outlives_them(valkey, monkeypatch):
    for module in (backend, shared_turns):  # A busy test machine is no stalled store.
        monkeypatch.setattr(module, "BRIEF_SECONDS", 60)
    store, latest, said = StoreConfig(valkey.url), None, []
    for _ in range(2):
        async with deploy(response_store=store, api_keys=("mine", "theirs")) as d:
            urls = [d.url, await d.add_router(response_store=store, api_keys=("theirs", "mine"))]
            d.write(f"Hi{END}")
            async with contextlib.AsyncExitStack() as stack:
                mine = [await stack.enter_async_context(client(url, "mine")) for url in urls]
                for gpt in mine * 3:
                    said.append(f"Turn {len(said)}.")
                    events = await say(gpt, said[-1], latest, stream=True)
                    async for event in events:
                        if event.type == "response.completed":
                            latest = event.response
                            break  # The next request does not wait for this stream to close.
                    stack.push_async_callback(events.close)
                assert re.findall(r"Turn \d+\.", last_prompt(d)) == said
                assert last_prompt(d).count(f"Hi{END}") == len(said) - 1
                for url in urls:
                    other = await stack.enter_async_context(client(url, "theirs"))
                    await not_found(other.responses.retrieve(latest.id))
                    await not_found(other.responses.input_items.list(latest.id))
                    await not_found(other.responses.delete(latest.id))
                    await not_found(say(other, "More", latest))
                    await not_found(say(other, [{"id": latest.output[0].id}]))


@pytest.mark.parametrize("fault", ["frozen", "dead"])
async def test_a_failing_store_fails_only_the_requests_that_need_it(valkey, fault, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    async with deploy(response_store=StoreConfig(valkey.url)) as d:
        d.write(f"Hi{END}")
        first = await respond(d)
        valkey.process.send_signal(signal.SIGSTOP) if fault == "frozen" else valkey.stop()
        assert (await respond(d, stream=True))["store"] is False
        with monkeypatch.context() as patch:
            # From now on no request waits for the store, however long it would be allowed to.
            patch.setattr(backend, "BRIEF_SECONDS", 600)
            patch.setattr(backend, "SECONDS_PER_BYTE", 1)
            _, events = await asyncio.wait_for(post(d, "/v1/responses", input="Hi", stream=True), 60)
            assert [events[n]["response"]["store"] for n in (0, -1)] == [False, False]
            assert (await asyncio.wait_for(respond(d), 60))["store"] is False
            patch.setattr(backend, "PATIENT_SECONDS", 0.05)
            status, refusal = await post(d, "/v1/responses", input="Hi", previous_response_id=first["id"])
            assert (status, refusal["error"]["code"]) == (503, "store_unavailable")
        valkey.process.send_signal(signal.SIGCONT) if fault == "frozen" else valkey.start()
        await until(lambda: d.router.store.working)
        assert (await respond(d))["store"] is True
    assert caplog.text.count("the response store fails") == 1 and PASSWORD not in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        *(f"redis://user:{start}{sign}secret@127.0.0.1" for start in ("secret", "12") for sign in "/?#["),
        "redis://127.0.0.1:secret",
        "redis://127.0.0.1?secret=1",
        "http://:secret@127.0.0.1",
        "valkey+sentinel://:secret@127.0.0.1",
        "valkey+sentinel://:secret/x@127.0.0.1/main",
        "valkey+sentinel://127.0.0.1:secret/main",
        "valkey+sentinel://127.0.0.1/main?secret=1",
    ],
)
def test_a_wrong_url_is_refused_without_being_shown(url):
    with pytest.raises(click.UsageError) as refusal:
        store_config({"response_store": url})
    assert "secret" not in refusal.value.message + repr(StoreConfig(url))
